"""Runs a step's first command on a backend, under torchrun or in shards. This is not recorded."""

import logging
import os
import shlex
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slt_fairseq.files import add_path_to_errors, hash_lines, write_text
from slt_fairseq.files.ownership import remove_scratch_directory
from slt_fairseq.pipeline.steps.process import Job, run_jobs
from slt_fairseq.pipeline.steps.slurm import SlurmBackend
from slt_fairseq.workdir.step_record import StepRecord, parse_flags

logger = logging.getLogger(__name__)

SHARDS_DIRECTORY = "shards"
GENERATE_COMMAND = "fairseq-generate"
TORCHRUN_COMMAND = (sys.executable, "-m", "torch.distributed.run", "--no-python")
# torchrun's workers leave its process group and its locks, so they would survive a SIGKILL.
_PARENT_DEATH_WRAPPER = (sys.executable, "-m", "slt_fairseq.pipeline.steps.parent_death_signal")
_SHUTDOWN_TIMEOUT_ENVIRONMENT = {
    "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "600"
}  # seconds after SIGTERM, instead of 30
# Evaluated on each node of a job. The first node is the master, on a port derived from the job id.
_SLURM_RENDEZVOUS_OPTIONS = (
    '--node-rank "$SLURM_NODEID" --master-port $((20000 + SLURM_JOB_ID % 10000)) '
    '--master-addr "$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)"'
)
# For one node. torchrun's --standalone would listen on every interface, whatever its address.
FILE_RENDEZVOUS_OPTIONS = (
    "--rdzv-backend=c10d",
    "--rdzv-conf=store_type=file",
    "--local-addr=127.0.0.1",
)


@dataclass(frozen=True)
class StepLauncher:
    slurm: SlurmBackend | None = None  # None is this machine
    gpus: int = 0  # on each node; a shard takes one
    processes: int = 1  # on each node, under torchrun
    nodes: int = 1
    shards: int = 1

    def run(self, directory: Path, step: StepRecord, log_path: Path) -> None:
        command = step.commands[0]
        # Sampling draws from one stream of random numbers, which each shard would restart.
        if self.shards > 1 and "--sampling" not in command:
            self._run_in_shards(directory, step, log_path)
        elif self.processes * self.nodes > 1:
            self._run_jobs([self._build_torchrun_job(command, log_path)])
        else:
            self._run_jobs([self._build_job(command, log_path, gpus=min(self.gpus, 1))])

    def _run_jobs(self, jobs: list[Job]) -> None:
        run_jobs(jobs, self.slurm.cancel_jobs if self.slurm else None)

    def _build_job(self, command: Sequence[str], log_path: Path, gpus: int = 0) -> Job:
        if not self.slurm:
            return Job(command, log_path)
        srun = self.slurm.build_srun_command(gpus, self.processes, self.nodes)
        return Job(command, log_path, srun, self.slurm.build_environment())

    def _build_torchrun_job(self, command: Sequence[str], log_path: Path) -> Job:
        job = self._build_job(command, log_path, self.gpus)
        job = replace(job, environment={**_SHUTDOWN_TIMEOUT_ENVIRONMENT, **job.environment})
        if not self.gpus:  # fairseq would use a GPU to test the connection, even under --cpu
            job = replace(job, environment={**job.environment, "CUDA_VISIBLE_DEVICES": ""})
        torchrun = [
            *TORCHRUN_COMMAND,
            f"--nproc-per-node={self.processes}",
            f"--nnodes={self.nodes}",
        ]
        if self.nodes > 1:
            script = f'exec {shlex.join(torchrun)} {_SLURM_RENDEZVOUS_OPTIONS} "$@"'
            rendezvous = ("bash", "-c", script, "torchrun")
            return replace(job, launcher=[*job.launcher, *rendezvous, *_PARENT_DEATH_WRAPPER])
        loopback = {f"{name}_SOCKET_IFNAME": socket.if_indextoname(1) for name in ("GLOO", "NCCL")}
        return replace(
            job,
            launcher=[*job.launcher, *torchrun, *FILE_RENDEZVOUS_OPTIONS, *_PARENT_DEATH_WRAPPER],
            environment={**job.environment, **loopback, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        )

    def _run_in_shards(self, directory: Path, step: StepRecord, log_path: Path) -> None:
        """Run the missing shards, cached by the step's key and their count, and merge."""
        command = step.commands[0]
        shards_directory = (
            directory
            / SHARDS_DIRECTORY
            / hash_lines([repr(step.compute_cache_key(directory)), str(self.shards)])[:16]
        )
        shard_directories = [shards_directory / str(index) for index in range(self.shards)]
        jobs = [
            self._build_shard_job(command, index, shard_directory)
            for index, shard_directory in enumerate(shard_directories)
        ]
        missing = [job for job in jobs if not (job.done and job.done.exists())]
        if len(missing) < len(jobs):
            logger.info(f"    {len(jobs) - len(missing)} of {len(jobs)} shards are done already")
        self._run_jobs(missing)
        with add_path_to_errors(log_path), log_path.open("ab") as file:
            file.writelines(job.log.read_bytes() for job in jobs)

        if command[0] == GENERATE_COMMAND:
            _merge_generate_outputs(shard_directories, Path(parse_flags(command)["--results-path"]))
        else:  # slt's commands merge their shards when run without the shard flags
            self._run_jobs([self._build_job(command, log_path)])
        remove_scratch_directory(directory / SHARDS_DIRECTORY)

    def _build_shard_job(self, command: Sequence[str], index: int, shard_directory: Path) -> Job:
        shard_directory.mkdir(parents=True, exist_ok=True)
        command = [*command, f"--num-shards={self.shards}", f"--shard-id={index}"]
        if command[0] == GENERATE_COMMAND:
            command.append(f"--results-path={shard_directory}")
        job = self._build_job(command, (shard_directory / "log.txt").absolute(), min(self.gpus, 1))
        environment = dict(job.environment)
        if not self.slurm:
            # Fewer threads might change the rounding, so the count stays and idle threads sleep.
            environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
            if self.gpus > 1:
                environment["CUDA_VISIBLE_DEVICES"] = _get_gpu_id(index % self.gpus)
        name = f"shard {index + 1} of {self.shards}"
        return replace(job, environment=environment, name=name, done=shard_directory / "done")


def _get_gpu_id(index: int) -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index] if visible else str(index)


def _merge_generate_outputs(shard_directories: Sequence[Path], results_directory: Path) -> None:
    """Concatenate the shards' outputs without their scores. slt collect checks the ids."""
    outputs = [
        path
        for shard_directory in shard_directories
        for path in shard_directory.glob("generate-*.txt")
    ]
    texts = (path.read_text(encoding="utf-8", errors="replace") for path in outputs)
    lines = (line for text in texts for line in text.split("\n")[:-1])
    kept = (f"{line}\n" for line in lines if not line.startswith("Generate "))
    write_text(results_directory / outputs[0].name, "".join(kept))

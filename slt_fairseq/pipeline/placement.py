"""The flags of `slt step` that select a step's backend, devices and shards."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from typing import Self

from slt_fairseq.errors import SltError
from slt_fairseq.pipeline.configuration import Configuration


@dataclass(frozen=True)
class Placement:
    """Each field is a variable of the stage files."""

    for_extraction: list[str]
    for_one_device: list[str]
    for_shards: list[str]  # of inference
    for_training: list[str]
    extraction_workers: int  # processes in each extraction job
    device_flags: list[str]

    @classmethod
    def from_configuration(cls, configuration: Configuration) -> Self:
        _check_devices(configuration)
        options, cluster = configuration.options, configuration.cluster
        backend: list[str] = []
        if cluster.cmd_backend == "slurm":
            cpu = _format_srun_options(cluster.cpu_partition, cluster.cpu_time, cluster.cpu_options)
            gpu = _format_srun_options(cluster.gpu_partition, cluster.gpu_time, cluster.gpu_options)
            backend = ["--backend=slurm", f"--cpu-options={cpu}", f"--gpu-options={gpu}"]
        is_sharded = backend and options.feats != "imported"
        one_device = [*backend, f"--gpus={options.ngpu}"]
        process_count = options.ngpu or options.cpu_procs
        return cls(
            for_extraction=[*backend, f"--shards={options.nj}"] if is_sharded else backend,
            for_one_device=one_device,
            for_shards=[*one_device, f"--shards={options.inference_nj}"],
            for_training=[
                *one_device,
                f"--processes={process_count}",
                f"--nodes={options.num_nodes}",
            ],
            extraction_workers=1 if backend else options.nj,
            device_flags=[] if options.ngpu else ["--cpu"],
        )


def _format_srun_options(partition: str, time_limit: str, other_options: str) -> str:
    words = [partition and f"--partition={partition}", time_limit and f"--time={time_limit}"]
    return " ".join([*words, other_options])


def _check_devices(configuration: Configuration) -> None:
    options, environment = configuration.options, configuration.environment
    if options.ngpu and options.cpu_procs > 1:
        raise SltError("--cpu_procs is for training on the CPU; add --ngpu 0")
    if configuration.cluster.cmd_backend == "slurm":
        if not shutil.which("srun", path=environment.get("PATH")):
            raise SltError("cmd.sh chooses Slurm, but srun is not on PATH")
    elif options.num_nodes > 1:
        raise SltError(f"--num_nodes needs cmd_backend=slurm in {configuration.recipe}/cmd.sh")
    elif options.ngpu > 1:
        # In a child process, since the planner would keep torch in memory for the whole run.
        command = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
        gpu_count = int(subprocess.check_output(command, env=environment))
        if options.ngpu > gpu_count:
            raise SltError(f"--ngpu is {options.ngpu}, but this machine has {gpu_count} GPUs")

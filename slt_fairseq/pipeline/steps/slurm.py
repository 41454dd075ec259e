"""Slurm: each job is one srun, which queues it, relays its output and ends when it does."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from uuid import uuid4

from slt_fairseq.errors import SltError

# Defaults that users and sites export for srun. Slurm describes a running job by other names.
_USER_VARIABLES = frozenset(
    {"SLURM_ACCOUNT", "SLURM_QOS", "SLURM_RESERVATION", "SLURM_PARTITION", "SLURM_CONSTRAINT"}
    | {"SLURM_TIMELIMIT", "SLURM_CLUSTERS", "SLURM_WCKEY"}
    | {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"}
)


@dataclass(frozen=True)
class SlurmBackend:
    cpu_options: str = ""
    gpu_options: str = ""
    name: str = field(default_factory=lambda: f"slt-{uuid4().hex[:12]}")  # of all our jobs

    def build_srun_command(self, gpus: int = 0, processes: int = 1, nodes: int = 1) -> list[str]:
        """Return srun with one task per node and a CPU per process. User options come last."""
        if not shutil.which("srun"):
            raise SltError("srun is not on PATH; submit from a login node, or see cmd.sh")
        return [
            *("srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"),
            *(f"--cpus-per-task={processes}", "--kill-on-bad-exit", "--export=ALL"),
            *([f"--gres=gpu:{gpus}"] if gpus else []),
            *shlex.split(self.gpu_options if gpus else self.cpu_options),
            f"--job-name={self.name}",
        ]

    @staticmethod
    def build_environment() -> dict[str, str]:
        """Return the environment without the recipe's own allocation, if it is itself a job."""
        inherited = ("SLURM_", "CUDA_VISIBLE_DEVICES") if "SLURM_JOB_ID" in os.environ else ()
        return {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(inherited) or name in _USER_VARIABLES
        }

    def cancel_jobs(self) -> None:
        """Send the jobs SIGTERM through scancel. A signal to srun would kill them at once."""
        subprocess.run(["scancel", f"--name={self.name}"], capture_output=True, check=False)

"""Run commands that fill one directory, unless it is up to date. Call it from the workdir.

Usage: slt step --stage N --folder DIR [inputs] [outputs] -- COMMAND [--then COMMAND]...
"""

import argparse
import json
from pathlib import Path

from slt_fairseq.cli.arguments import add_commands_argument, parse_positive_int, split_commands
from slt_fairseq.cli.main import ArgumentParser
from slt_fairseq.pipeline.steps import runner
from slt_fairseq.pipeline.steps.launcher import StepLauncher
from slt_fairseq.pipeline.steps.parent_death_signal import set_parent_death_signal
from slt_fairseq.pipeline.steps.slurm import SlurmBackend
from slt_fairseq.workdir.step_inputs import INPUT_KINDS
from slt_fairseq.workdir.step_record import StepRecord


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--stage", type=int, required=True, help="the stage that it belongs to")
    add("--folder", dest="directory", type=Path, required=True, help="the directory that it fills")
    for kind, meaning in INPUT_KINDS.items():
        flag = "--plugin-source" if kind == "plugin" else f"--{kind}"
        add(
            flag,
            dest=f"{kind}_inputs",
            nargs="+",
            action="extend",
            default=[],
            help=f"inputs: {meaning}",
        )
    add("--outputs", nargs="+", action="extend", default=[], help="the files that it must write")
    add(
        "--experiment",
        nargs=2,
        metavar=("DIR", "JSON"),
        help="the experiment that it belongs to, and the content of its experiment.json",
    )
    add("--run-name", default="run", help="directory in exp/old for replaced steps")
    add("--keep", action="store_true", help="copy replaced outputs to exp/old")
    add("--require", action="store_true", help="run nothing; fail unless it is up to date")
    add("--parent", type=int, metavar="PID", help="stop if this parent is killed")
    add = parser.add_argument_group("where the first command runs").add_argument
    add("--backend", choices=["local", "slurm"], default="local")
    add("--cpu-options", default="", help="srun's options for jobs without a GPU")
    add("--gpu-options", default="", help="srun's options for jobs with a GPU")
    add("--gpus", type=int, default=0, help="GPUs on each node; a shard takes one")
    add("--processes", type=parse_positive_int, default=1, help="torchrun's processes on each node")
    add("--nodes", type=parse_positive_int, default=1, help="nodes, under Slurm and torchrun")
    add("--shards", type=parse_positive_int, default=1, help="parts that run in parallel")
    add_commands_argument(parser)


def create_parser() -> argparse.ArgumentParser:
    parser = ArgumentParser(prog="slt step", allow_abbrev=False)
    add_arguments(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    if args.parent:
        set_parent_death_signal(args.parent)
    expected = _plan_step(args)
    if runner.skip_step(args.directory, expected, require=args.require):
        return
    slurm = SlurmBackend(args.cpu_options, args.gpu_options) if args.backend == "slurm" else None
    launcher = StepLauncher(slurm, args.gpus, args.processes, args.nodes, args.shards)
    experiment = args.experiment and (Path(args.experiment[0]), json.loads(args.experiment[1]))
    runner.run_step(args.directory, expected, args.run_name, launcher, args.keep, experiment)


def skip_if_up_to_date(args: argparse.Namespace) -> bool:
    """Skip the step as `run` would, unless deciding that requires hashing a changed input."""
    record = StepRecord.load(args.directory)
    if not (record and all(entry.is_untouched() for entry in record.inputs)):
        return False
    return runner.skip_step(args.directory, _plan_step(args), require=args.require)


def _plan_step(args: argparse.Namespace) -> StepRecord:
    inputs = [(kind, path) for kind in INPUT_KINDS for path in getattr(args, f"{kind}_inputs")]
    return runner.plan_step(args.directory, args.stage, split_commands(args), inputs, args.outputs)

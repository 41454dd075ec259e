"""The files that each subcommand writes."""

import argparse
from pathlib import Path

from slt_fairseq.files.signatures import list_output_names


def list_outputs(command: str, args: argparse.Namespace) -> list[Path]:
    """Return the files that `command` writes, so that all are checked before it starts.

    Every write is checked again, so a file that is missing here is still protected.
    """
    match command:
        case "average" | "backtranslate" | "pose":
            return [path for path in (args.output, getattr(args, "overlay", None)) if path]
        case "simulate":  # its files depend on its options, and it checks them itself
            return []
        case "report":
            return [args.workdir / "exp" / name for name in list_output_names(command)]
        case "embed":
            return [args.output / f"{split}.h5" for split in args.splits]
        case "features":
            from slt_fairseq.corpus.data_directory import DataDirectory

            data = DataDirectory(args.data)
            return [*map(data.get_store_path, args.splits), data.features / "detection.tsv"]
    names = list_output_names(command)
    if not names or not args.output or getattr(args, "dry_run", False):
        return []
    return [args.output / name for name in names]

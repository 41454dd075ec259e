"""Run benchmarks, and give for each our speed as a multiple of a plain alternative's."""

import argparse
import pkgutil
import shutil
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from slt_fairseq.errors import SltError, format_error_line
from slt_fairseq.files import write_json


def main() -> None:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    benchmark_names = [module.name for module in modules if not module.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="tools/benchmark.sh", description=__doc__)
    parser.add_argument(
        "keys", nargs="*", metavar="KEY", help=f"{', '.join(benchmark_names)} (default: all)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write {key: ratio} here")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep corpora and models here")
    args = parser.parse_intermixed_args()
    if unknown := [key for key in args.keys if key not in benchmark_names]:
        raise SltError(
            f"there is no benchmark {unknown[0]}; choose from {', '.join(benchmark_names)}"
        )
    ratios = {}
    with TemporaryDirectory(prefix="slt-benchmark-") as temporary:
        for key in args.keys or benchmark_names:
            # What several benchmarks share lies beside their own directories.
            scratch_directory = (args.keep or Path(temporary)).absolute() / key
            scratch_directory.mkdir(parents=True)
            try:
                ratios[key] = round(import_module(f"benchmarks.{key}").run(scratch_directory), 3)
            finally:
                shutil.rmtree(scratch_directory)
            print(f"{key}: {ratios[key]:.2f}x", flush=True)
    if args.json:
        write_json(args.json, ratios)


if __name__ == "__main__":
    try:
        main()
    except (SltError, OSError) as error:
        sys.exit(format_error_line(error))

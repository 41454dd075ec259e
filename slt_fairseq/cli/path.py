"""Print the package's directory, for fairseq's --user-dir."""

import argparse

from slt_fairseq.installation import PACKAGE_DIRECTORY, get_resource_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--recipes", action="store_true", help="that of the shared recipe scripts")


def run(args: argparse.Namespace) -> None:
    print(get_resource_directory("recipes") if args.recipes else PACKAGE_DIRECTORY)

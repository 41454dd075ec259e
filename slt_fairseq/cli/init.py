"""Make a recipe directory of your own, to edit and run. The stage files stay in the package."""

import argparse
import shlex
from pathlib import Path

from slt_fairseq.installation import list_recipes
from slt_fairseq.pipeline.recipe_directory import create_recipe_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", choices=list_recipes())
    parser.add_argument("directory", type=Path, help="new, or without a recipe's files")


def run(args: argparse.Namespace) -> None:
    script = create_recipe_directory(args.recipe, args.directory)
    print(f"Made {args.directory}. Next: bash {shlex.quote(str(script))} --help")

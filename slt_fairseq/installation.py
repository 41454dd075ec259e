"""The locations of the package's own files, in a checkout or once installed."""

import os
from pathlib import Path

from slt_fairseq.errors import SltError

PACKAGE_DIRECTORY = Path(__file__).parent


def get_resource_directory(name: str) -> Path:
    """Return `recipes` or `egs`: inside an installed package, or beside it in a checkout."""
    installed = PACKAGE_DIRECTORY / name
    return installed if installed.is_dir() else PACKAGE_DIRECTORY.parent / name


def list_recipes() -> list[str]:
    return sorted(script.parent.name for script in get_resource_directory("egs").glob("*/run.sh"))


def find_recipe(recipe: str | os.PathLike[str]) -> Path:
    """Return the directory of one of our recipes by name, or else of the user's."""
    if isinstance(recipe, str) and recipe in list_recipes():
        return get_resource_directory("egs") / recipe
    if not Path(recipe, "run.sh").expanduser().is_file():
        raise SltError(
            f"recipe is '{recipe}'; choose from: {' '.join(list_recipes())}, or give a directory "
            "from slt init"
        )
    return Path(recipe).expanduser().absolute()

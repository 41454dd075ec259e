"""Copies one of the recipes to a user's directory."""

import shlex
import sysconfig
from pathlib import Path

from slt_fairseq.errors import SltError
from slt_fairseq.files import write_text
from slt_fairseq.installation import get_resource_directory

_CHECKOUT_LINES = '# shellcheck source=recipes/run.sh\nsource "$recipe/../../recipes/run.sh"'
_INSTALLED_LINES = """# The active environment's slt_fairseq, or else the one that ran slt init.
command -v slt >/dev/null || PATH={scripts}:$PATH
recipes=$(slt path --recipes) || exit
source "$recipes/run.sh\""""


def create_recipe_directory(recipe: str, directory: Path) -> Path:
    """Write run.sh, cmd.sh, conf/ and README.md to `directory`. Return the path of run.sh."""
    source = get_resource_directory("egs") / recipe
    recipe_files = [source / "README.md", *sorted(source.glob("conf/*.sh")), source / "run.sh"]
    files = {directory / "cmd.sh": get_resource_directory("recipes") / "cmd.sh"}
    files |= {directory / path.relative_to(source): path for path in recipe_files}
    if existing := next(filter(Path.exists, files), None):
        raise SltError(f"{existing} exists already; choose another directory")
    installed_lines = _INSTALLED_LINES.format(scripts=shlex.quote(sysconfig.get_path("scripts")))
    for target, path in files.items():
        text = path.read_text(encoding="utf-8")
        write_text(target, text.replace(_CHECKOUT_LINES, installed_lines))
    script = directory / "run.sh"
    script.chmod(script.stat().st_mode | 0o100)
    return script

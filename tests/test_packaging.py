import shutil
import sys
import zipfile

import pytest

from tests.helpers import REPOSITORY_ROOT, run_command


def test_the_wheel_contains_the_recipes_but_not_their_outputs(tmp_path):
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "build", "dump", "exp", "simulated")
    shutil.copytree(REPOSITORY_ROOT, source, ignore=ignored)
    (source / "egs/demo/exp").mkdir()
    (source / "egs/demo/exp/RESULTS.md").touch()
    run_command([sys.executable, "-m", "uv", "build", "--wheel"], source)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    package = tmp_path / "site/slt_fairseq"

    def list_relative_paths(root, pattern):
        return {path.relative_to(root) for path in root.glob(pattern)}

    for pattern in ("recipes/**/*.sh", "egs/*/*.*[dh]", "egs/*/conf/*"):
        assert (
            list_relative_paths(package, pattern)
            == list_relative_paths(REPOSITORY_ROOT, pattern)
            != set()
        )
    assert list_relative_paths(package, "**/*.py") == list_relative_paths(
        REPOSITORY_ROOT / "slt_fairseq", "**/*.py"
    )
    assert not (package / "egs/demo/exp").exists()

    env_prefix = ["env", f"PYTHONPATH={package.parent}"]
    assert run_command([*env_prefix, "slt", "path", "--recipes"]).stdout == f"{package}/recipes\n"
    run_command([*env_prefix, "slt", "init", "demo", tmp_path / "work"])
    run_command([*env_prefix, "bash", tmp_path / "work/run.sh", "--stop_stage", 1])
    assert (tmp_path / "work/data/train.tsv").exists()


def test_the_lock_file_matches_pyproject():
    run_command([sys.executable, "-m", "uv", "lock", "--check", "--offline"], REPOSITORY_ROOT)


def test_importing_a_subcommand_does_not_import_torch():
    code = """
import importlib, sys
from slt_fairseq.cli.main import COMMANDS
for name in COMMANDS:
    importlib.import_module(f"slt_fairseq.cli.{name.replace('-', '_')}")
print(sorted({"torch", "fairseq"} & set(sys.modules)))
"""
    assert run_command([sys.executable, "-c", code]).stdout == "[]\n"


@pytest.mark.parametrize("first_module", ["plugin", "tasks.translation", "models.transformer"])
def test_any_import_order_registers_the_plugin(first_module):
    code = f"""
import slt_fairseq.{first_module}, slt_fairseq.plugin
from fairseq.models import MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY
names = [*TASK_REGISTRY, *MODEL_REGISTRY]
print(sorted(name for name in names if name.startswith("slt_") and name.count("_") == 1))
"""
    expected = [
        "slt_gfslt",
        "slt_glossing",
        "slt_recognition",
        "slt_recognizer",
        "slt_signformer",
        "slt_transformer",
        "slt_translation",
        "slt_vlp",
    ]
    assert run_command([sys.executable, "-c", code]).stdout.splitlines()[-1] == str(expected)

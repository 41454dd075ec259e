"""slt init and slt doctor, and the package in a clean environment outside the checkout."""

import os
import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.helpers import (
    REPOSITORY_ROOT,
    SPLIT_SIZES,
    SUBPROCESS_ENV,
    TINY_MODEL_FLAGS,
    TRANSLATION_FLAGS,
    get_error_line,
    run_command,
    write_toy_corpus,
)


def test_a_recipe_directory_runs_with_its_own_settings_and_no_active_environment(tmp_path):
    directory = tmp_path / "my $recipe's directory"
    run_command(["slt", "init", "custom", directory])
    assert {path.name for path in directory.iterdir()} == {"README.md", "cmd.sh", "conf", "run.sh"}
    write_toy_corpus(tmp_path / "corpus")
    with (directory / "conf/defaults.sh").open("a") as file:
        file.write("lang=en\nstop_stage=2\n")
    command = [directory / "run.sh", "--corpus", "corpus/corpus.tsv"]
    subprocess.run(command, cwd=tmp_path, env={"PATH": os.defpath}, check=True)
    assert (directory / "dump/imported/train.h5").exists() and not (directory / "exp").exists()

    assert "exists already" in get_error_line(
        run_command(["slt", "init", "demo", directory], ok=False)
    )
    assert "stop_stage=2" in (directory / "conf/defaults.sh").read_text()


def run_doctor(directory, **variables):
    """Run `slt doctor`. Modules and distributions in `directory` shadow the installed ones."""
    env = (
        SUBPROCESS_ENV | variables | {"CUDA_VISIBLE_DEVICES": "", "XDG_CACHE_HOME": str(directory)}
    )
    env["PYTHONPATH"] = os.pathsep.join([str(directory), str(REPOSITORY_ROOT)])
    return subprocess.run(["slt", "doctor"], env=env, capture_output=True, text=True, check=False)


def test_doctor_reports_missing_dependencies_and_prints_no_key(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libz.so.1: cannot open shared object')")
    (tmp_path / "torch.py").write_text("import os; os.abort()")
    secrets = {"OPENAI_API_KEY": "sk-secret", "OPENAI_BASE_URL": "http://me:secret@127.0.0.1:9/v1"}
    result = run_doctor(tmp_path, **secrets)
    assert get_error_line(result) == "error: no recipe can run without fairseq"
    opencv = f"opencv-python-headless {version('opencv-python-headless')}"
    for line in (
        f"missing  fairseq: torch {version('torch')} crashes on import",
        f"{opencv} fails: ImportError: libz.so.1",
        "missing  tracker networks",
        "missing  GPU",
        "ok       library versions",
        "ok       LLM endpoint: http://127.0.0.1:9/v1",
    ):
        assert line in result.stdout
    assert "secret" not in result.stdout


def test_doctor_reports_the_incompatible_library_and_version(tmp_path):
    (tmp_path / "torch.py").touch()
    (tmp_path / "fairseq.py").write_text("import torch; torch.removed_function")
    (tmp_path / "torch-9.0.dist-info").mkdir()
    (tmp_path / "torch-9.0.dist-info/METADATA").write_text("Name: torch\nVersion: 9.0\n")
    report = run_doctor(tmp_path).stdout
    assert "missing  library versions: torch 9.0 is outside <2." in report
    assert "fairseq-fixed 0.12.3.1 with torch 9.0 fails: AttributeError" in report


def run_in_environment(directory, script):
    """Run with only `directory`/env and the system on PATH, and fail on any logged warning."""
    env = SUBPROCESS_ENV | {
        "PATH": f"{directory}/env/bin{os.pathsep}{os.defpath}",
        "PYTHONPATH": "",
    }
    env.pop("VIRTUAL_ENV", None)
    result = subprocess.run(
        ["bash", "-euc", script], cwd=directory, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    logs = [path.read_text() for path in directory.glob("*/exp/**/log.txt")]
    assert not re.findall(r".*(?:leaked|[Dd]eprecat|Warning).*", "".join([*logs, result.stderr]))


def check_installation(directory, name):
    """Train, translate and run fairseq's commands directly, with the package in `directory`/env."""
    write_toy_corpus(directory / name)
    data_flags = f'{name}/data --user-dir "$(slt path)" --task slt_translation'
    run_in_environment(
        directory,
        f"""
        [[ $(slt path) == "$PWD"/env/* ]]
        slt init custom {name}
        bash {name}/run.sh --corpus {name}/corpus.tsv --lang en --method baseline --beam 1 \
            --pretrain_updates 2 --finetune_updates 1 --train_args '{TINY_MODEL_FLAGS}'
        slt translate {name}/clips/clip0.npy --model {name}/exp/baseline/model
        fairseq-train {data_flags} {TRANSLATION_FLAGS} --max-update 8 --num-workers 1 \
            --save-dir {name}/own
        fairseq-validate {data_flags} --path {name}/own/checkpoint_last.pt --batch-size 8 \
            >{name}/dev
        fairseq-generate {data_flags} --path {name}/own/checkpoint_last.pt --beam 1 \
            >{name}/test
        """,
    )
    assert (directory / name / "exp/report.html").exists()
    assert "bleu" in (directory / name / "dev").read_text()
    assert (directory / name / "test").read_text().count("\nD-") == SPLIT_SIZES["test"]


def test_the_wheel_trains_in_a_clean_environment(tmp_path):
    """Install uv.lock's versions, except where only pyproject.toml's overrides allow them."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    locked_requirements = run_command(
        [*uv, "export", "--frozen", "--no-hashes", "--no-emit-project"], REPOSITORY_ROOT
    ).stdout
    constraints = re.sub(r"(?m)^(hydra-core|omegaconf)==.*", "", locked_requirements)
    (tmp_path / "constraints.txt").write_text(constraints)
    (tmp_path / "uv.toml").write_text('[extra-build-variables]\nfairseq-fixed.READTHEDOCS = "1"\n')
    run_command([*uv, "build", "--wheel", "--out-dir", tmp_path, REPOSITORY_ROOT])
    run_command([*uv, "venv", "--python", sys.executable, "env"], tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    constraint_flags = [
        "--constraints",
        "constraints.txt",
        "--build-constraints",
        "constraints.txt",
    ]
    run_command([*uv, "pip", "install", "--python", "env", *constraint_flags, wheel], tmp_path)
    check_installation(tmp_path, "wheel")


@pytest.mark.skipif(not os.environ.get("SLT_TEST_INSTALL"), reason="SLT_TEST_INSTALL is not set")
def test_pip_installs_from_a_git_url(tmp_path):
    """Installs the last commit with the newest allowed libraries, and compiles fairseq."""
    run_command([sys.executable, "-m", "venv", tmp_path / "env"])
    run_command(
        [tmp_path / "env/bin/pip", "install", "--quiet", f"git+{REPOSITORY_ROOT.as_uri()}"],
        tmp_path,
    )
    run_in_environment(tmp_path, "slt doctor")
    check_installation(tmp_path, "git")

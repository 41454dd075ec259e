"""slt step: skipping, resuming, rerunning and archiving."""

import os
import sys
from pathlib import Path

import pytest

from slt_fairseq.workdir.step_record import is_up_to_date
from tests.helpers import get_error_line, run_command

# Appends its first input to OUTPUT, and counts its runs in ./runs. Fails if ./fail exists.
COPY_SCRIPT = """
import os, sys
open("runs", "a").write("x")
open(sys.argv[2], "a").write(open(sys.argv[1]).read())
sys.exit("error: it broke" if os.path.exists("fail") else 0)
"""


@pytest.fixture(autouse=True)
def current_workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("source").mkdir()
    Path("source/in").write_text("1")
    Path("runs").touch()


def run_step(directory="exp/m/train", source="source/in", *arguments, flags=(), ok=True):
    step_flags = ["--stage", 9, "--folder", directory, "--file", source, "--outputs", "out", *flags]
    command = [sys.executable, "-c", COPY_SCRIPT, source, f"{directory}/out", *arguments]
    return run_command(["slt", "step", *step_flags, "--", *command], ok=ok)


def count_runs():
    return len(Path("runs").read_text())


def test_only_content_and_non_runtime_options_invalidate_a_step():
    run_step()
    os.utime("source/in", (1, 1))
    run_step("exp/m/train", "source/in", "--nj", "7", "--cpu")
    assert count_runs() == 1
    Path("source/in").write_text("2")
    os.utime("source/in", (1, 1))
    assert "source/in changed" in run_step().stdout
    assert "options changed" in run_step("exp/m/train", "source/in", "--lr", "1").stdout
    Path("exp/m/train/out").unlink()
    assert "out is missing" in run_step("exp/m/train", "source/in", "--lr", "1").stdout
    assert count_runs() == 4


def test_checkpoints_named_in_flags_are_inputs():
    for content, expected in (("1", 1), ("1", 1), ("2", 2)):
        Path("mean.pt").write_text(content)
        run_step("exp/m/test", "source/in", "--path", "gone.pt", "--path=source/in:mean.pt")
        assert count_runs() == expected
        assert is_up_to_date(Path(), Path("exp/m/test"))


def test_a_failed_step_resumes_in_place():
    Path("fail").touch()
    assert get_error_line(run_step(ok=False)) == "error: it broke"
    assert not is_up_to_date(Path(), Path("exp/m/train"))
    Path("fail").unlink()
    run_step()
    assert Path("exp/m/train/out").read_text() == "11"
    assert not Path("exp/old").exists()


def test_a_replaced_step_is_archived_with_its_dependents():
    for content in "12":
        Path("source/in").write_text(content)
        run_step()
        run_step("exp/m/tuned", "exp/m/train/out")
        run_step("exp/m/test", "exp/m/tuned/out")
    Path("source/in").write_text("3")
    run_step()
    outputs = {str(path.parent): path.read_text() for path in Path("exp").rglob("out")}
    assert outputs == {
        "exp/m/train": "3",
        **{f"exp/old/run/m/{name}": "1" for name in ("train", "tuned", "test")},
        **{f"exp/old/run.1/m/{name}": "2" for name in ("train", "tuned", "test")},
    }


def test_a_step_is_up_to_date_only_if_all_its_dependencies_are():
    run_step("data", "source/in")
    run_step("exp/m/train", "data/out")
    run_step("exp/m/test", "exp/m/train/out")
    Path("source/in").write_text("2")
    assert not is_up_to_date(Path(), Path("exp/m/test"))


def test_a_removed_input_invalidates_a_step():
    Path("source/prompt").write_text("p")
    run_step(flags=["--file", "source/prompt"])
    assert "source/prompt is no longer read" in run_step().stdout and count_runs() == 2


def test_a_missing_or_stale_required_step_reports_its_stage():
    failure = run_step(flags=["--require"], ok=False)
    assert get_error_line(failure) == "error: exp/m/train is missing; run from --stage 9"
    run_step()
    run_step(flags=["--require"])
    Path("source/in").write_text("2")
    assert "source/in changed; run from --stage 9" in get_error_line(
        run_step(flags=["--require"], ok=False)
    )
    assert count_runs() == 1


def test_user_files_are_never_overwritten():
    Path("data").mkdir()
    Path("data/out").write_text("mine")
    assert "was not written by a recipe" in get_error_line(run_step("data", ok=False))
    assert Path("data/out").read_text() == "mine"


def run_chain(learning_rate, ok=True):
    output = run_step("exp/m/train", "source/in", "--lr", learning_rate, ok=ok).stdout
    return output + (run_step("exp/m/test", "exp/m/train/out").stdout if ok else "")


def test_a_changed_option_is_reported_and_the_original_command_restores_its_steps():
    run_chain("2e-3")
    Path("fail").touch()
    output = run_chain("2e3", ok=False)
    assert "(--lr was 2e-3 and is now 2e3)" in output
    for name in ("train", "test"):
        assert f"exp/m/{name}: moved to exp/old/run/m/{name}\n" in output
    output = run_chain("2e-3")
    for name in ("train", "test"):
        assert f"exp/m/{name}: restored from exp/old/run/m/{name}\n" in output
    assert count_runs() == 3 and is_up_to_date(Path(), Path("exp/m/test"))
    assert [path.name for path in Path("exp/old").iterdir()] == ["run.1"]


def test_an_archived_unfinished_step_resumes():
    Path("fail").touch()
    run_chain("2e-3", ok=False)
    run_chain("2e3", ok=False)
    Path("fail").unlink()
    run_chain("2e-3")
    assert Path("exp/m/train/out").read_text() == "11"


def test_an_archived_step_with_other_inputs_is_not_restored():
    run_chain("2e-3")
    run_chain("2e3")
    Path("source/in").write_text("2")
    assert "restored" not in run_chain("2e-3")
    assert Path("exp/m/test/out").read_text() == "2"


def test_the_backup_path_of_replaced_outputs_is_printed():
    Path("exp").mkdir()
    run_step("data", flags=["--keep"])
    Path("source/in").write_text("2")
    assert "copied to exp/old/run/data" in run_step("data", flags=["--keep"]).stdout
    assert Path("exp/old/run/data/out").read_text() == "1"


def test_an_edited_output_is_kept_with_its_step_record():
    run_step("data")
    Path("data/out").write_text("corrected")
    record = Path("data/step.json").read_text()
    Path("source/in").write_text("2")
    assert "data/out, which was modified" in get_error_line(run_step("data", ok=False))
    assert Path("data/out").read_text() == "corrected"
    assert Path("data/step.json").read_text() == record

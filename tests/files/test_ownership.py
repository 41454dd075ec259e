"""No command replaces or deletes a file that the product did not write, or that was edited."""

import errno
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.errors import SltError
from slt_fairseq.files import write_text
from slt_fairseq.files.ownership import (
    INDEX_NAME,
    is_replaceable,
    remove_output,
    remove_scratch_directory,
)
from tests.helpers import REPOSITORY_ROOT, get_error_line, run_command, run_slt
from tests.in_process import LAST_CHECKPOINT_PATH, SAMPLES_DIRECTORY, extract_sample_workdir

CORPUS = """id\tsplit\tgloss\ttext
1\ttrain\tA B\tit rains
2\ttrain\tB C\tsun shines
3\tdev\tA C\tit shines
4\ttest\tC B\tsun rains
"""
PREPARE = "prepare --corpus corpus.tsv --lang en --feats gloss --output data"
LLM = "--llm-model m --cache answers"
KILL_BEFORE_RENAME = """
import os, pathlib, signal, sys
from slt_fairseq.files import write_text
pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
write_text(pathlib.Path(sys.argv[1]), "second")
"""


@pytest.fixture(autouse=True)
def enter_directory_with_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus.tsv").write_text(CORPUS)


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def write_user_file(name, text="mine\n"):
    """Save as editors do, by renaming a new file, which drops extended attributes."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path("draft").write_text(text)
    Path("draft").replace(name)


def assert_refused(command, name, capsys):
    before = read_tree()
    assert main(command.split()) == 1
    assert f"would overwrite {Path(name).absolute()}," in capsys.readouterr().err
    assert read_tree() == before


def copy_without_metadata(source, destination):
    shutil.copytree(source, destination, copy_function=shutil.copyfile)


@pytest.mark.parametrize("name", ["train.tsv", "config.yaml", "gloss.txt", "corpus.json"])
def test_prepare_refuses_a_user_file_before_it_writes_anything(name, capsys):
    write_user_file(f"data/{name}")
    assert_refused(PREPARE, f"data/{name}", capsys)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("align data --path missing.pt --output out", "out/bank.tsv"),
        ("embed data --path missing.pt --output out", "out/dev.h5"),
        ("features data", "dump/gloss/test.h5"),
        ("backtranslate data --path missing.pt --sentences in --output out.tsv", "out.tsv"),
        ("average missing.pt --output mean.pt", "mean.pt"),
        ("pack --data data --path missing.pt --output out", "out/README.md"),
        ("pairs data --pairs corpus.tsv --output out", "out/pairs.json"),
        ("paraphrases data --paraphrases corpus.tsv --output out", "out/rejected.tsv"),
        ("select data --monolingual corpus.tsv --output out", "out/sentences.txt"),
        ("recombine data --output out", "out/recombined.tsv"),
        ("audit data --output out", "out/closest.tsv"),
        (f"generate data --output out {LLM}", "out/pairs.tsv"),
        (f"rephrase data --output out {LLM}", "out/paraphrases.tsv"),
        (f"judge --hyp h --ref r --lang en --output out {LLM}", "out/judge.tsv"),
        ("report --workdir .", "exp/RESULTS.md"),
        ("report --workdir .", "exp/report.html"),
        ("pose missing.mp4 --output B.pose", "B.pose"),
        ("translate B.mp4 --model missing --output B.srt", "B.srt"),
    ],
)
def test_commands_refuse_before_they_read_their_inputs(command, name, capsys):
    run_slt(*PREPARE.split())
    write_user_file(name)
    assert_refused(command, name, capsys)


def test_a_recipe_refuses_a_user_report_before_training():
    write_user_file("exp/RESULTS.md", "# Results\n\nMy notes.\n")
    options = "--corpus corpus.tsv --lang en --feats gloss --method baseline --ngpu 0 --workdir ."
    process = run_command(
        ["bash", REPOSITORY_ROOT / "egs/custom/run.sh", *options.split()], ok=False
    )
    assert "exp/RESULTS.md, which was not written by slt" in get_error_line(process)
    assert [path.name for path in Path("exp").iterdir()] == ["RESULTS.md"]
    assert Path("exp/RESULTS.md").read_text() == "# Results\n\nMy notes.\n"


def test_a_copied_directory_keeps_both_its_outputs_and_its_edits(capsys, monkeypatch):
    run_slt(*PREPARE.split())
    copy_without_metadata("data", "copy/data")
    monkeypatch.chdir("copy")
    Path("corpus.tsv").write_text(CORPUS.replace("it rains", "it pours"))
    run_slt(*PREPARE.split())
    assert "it pours" in Path("data/train.tsv").read_text()
    write_user_file("data/dev.tsv", Path("data/dev.tsv").read_text().replace("shines", "shone"))
    assert_refused(PREPARE, "data/dev.tsv", capsys)


@pytest.mark.parametrize("version", sorted(path.name for path in SAMPLES_DIRECTORY.glob("v*")))
def test_outputs_of_the_released_version_are_replaceable(version, tmp_path, capsys):
    extract_sample_workdir(tmp_path, version)
    directories = ("data", "dump", "bank", "pairs", "paraphrases", "model", "checkpoints")
    paths = [path for path in read_tree() if path.parts[0] in directories]
    assert len(paths) > 20 and all(map(is_replaceable, paths))
    run_slt("pack", "--data", "data", "--path", LAST_CHECKPOINT_PATH, "--output", "model")
    run_slt(*PREPARE.split())
    assert all(map(is_replaceable, paths))
    write_user_file("model/README.md")
    assert_refused(
        f"pack --data data --path {LAST_CHECKPOINT_PATH} --output model", "model/README.md", capsys
    )


def test_a_new_metadata_file_does_not_declare_the_user_files_beside_it():
    write_user_file("out/bank.tsv")
    write_text(Path("out/bank.json"), '{"format": "slt_fairseq.bank", "version": 1}')
    assert not is_replaceable(Path("out/bank.tsv"))


@pytest.mark.parametrize("has_attributes", [True, False])
@pytest.mark.parametrize("edit", [Path.write_text, write_user_file])
def test_a_single_output_is_replaced_until_it_is_edited(has_attributes, edit, monkeypatch):
    def reject_attribute(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    if not has_attributes:
        monkeypatch.setattr(os, "setxattr", reject_attribute)
    path = Path("videos/B.srt")
    write_user_file("videos/B.srt.tmp")
    write_text(path, "first")
    write_text(path, "second")
    assert path.read_text() == "second"
    edit(path, "corrected")
    with pytest.raises(SltError, match=r"B\.srt"):
        write_text(path, "third")
    remove_output(path)
    assert path.read_text() == "corrected" and Path("videos/B.srt.tmp").read_text() == "mine\n"
    extra_names = {each.name for each in path.parent.iterdir()} - {"B.srt", "B.srt.tmp"}
    assert extra_names <= {INDEX_NAME}


def test_a_single_output_adds_no_other_file():
    try:
        os.setxattr("corpus.tsv", "user.probe", b"1")
    except OSError:
        pytest.skip("the temporary directory has no extended attributes")
    write_text(Path("B.srt"), "first")
    assert {path.name for path in Path().iterdir()} == {"corpus.tsv", "B.srt"}


def test_an_identical_or_empty_file_is_replaceable_and_a_link_is_not():
    write_user_file("same.ctm", "text")
    write_text(Path("same.ctm"), "text")
    assert not is_replaceable(Path("same.ctm"))
    Path("empty.srt").touch()
    write_text(Path("empty.srt"), "text")
    assert Path("empty.srt").read_text() == "text"
    Path("link.srt").symlink_to("empty.srt")
    with pytest.raises(SltError, match="symbolic link"):
        write_text(Path("link.srt"), "other")


@pytest.mark.parametrize("name", ["out/B.srt", "out/train.tsv"])
def test_a_kill_between_record_and_rename_leaves_the_output_replaceable(name):
    write_text(Path(name), "first")
    before = set(read_tree())
    killed = run_command([sys.executable, "-c", KILL_BEFORE_RENAME, name], ok=False)
    assert killed.returncode == -signal.SIGKILL and Path(name).read_text() == "first"
    write_text(Path(name), "third")
    assert Path(name).read_text() == "third" and set(read_tree()) == before


def test_parallel_writers_and_a_truncated_index_lose_no_record():
    write_text(Path("out/train.tsv"), "text")
    with Path("out", INDEX_NAME).open("a") as index:
        index.write("0123")
    paths = [Path(f"out/{number}.txt") for number in range(64)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_text, paths, map(str, paths)))
    copy_without_metadata("out", "copy")
    assert all(is_replaceable(Path("copy", path.name)) for path in paths)


def test_scratch_removal_keeps_user_files():
    write_text(Path("parts", "a" * 64, "0of2.h5"), "shard")
    write_user_file("parts/notes.txt")
    remove_scratch_directory(Path("parts"))
    assert [path.name for path in Path("parts").iterdir()] == ["notes.txt"]
    Path("parts/notes.txt").unlink()
    remove_scratch_directory(Path("parts"))
    assert not Path("parts").exists()


def test_simulate_keeps_edited_boundaries(capsys):
    command = "simulate --output out --train 2 --dev 1 --test 1 --pairs 2 --monolingual 2"
    run_slt(*command.split())
    write_user_file("out/boundaries.tsv")
    assert_refused(command, "out/boundaries.tsv", capsys)


def test_another_program_s_checkpoint_is_not_replaced_under_any_name(tmp_path, capsys):
    path = tmp_path / "checkpoint_last.pt"
    path.write_bytes(b"PK\x03\x04 another toolkit's weights")
    assert main(["average", "a.pt", "b.pt", "--output", str(path)]) == 1
    assert "was not written by slt" in capsys.readouterr().err

"""A workdir of an earlier release keeps its finished steps, unless they leak."""

import shutil
from pathlib import Path

import pytest

from slt_fairseq.pipeline.leak_recheck import recheck_media, recheck_text
from slt_fairseq.pipeline.pose_recheck import recheck_poses
from slt_fairseq.sentences.pairs import FROM_TRAIN_FILE, read_sentences_from_train
from slt_fairseq.text.table import write_table
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import StepRecord
from tests.helpers import run_slt

CORPUS_ROWS = [
    ("a", "train", "NORTH RAIN", "it will rain in the north", "a.npy"),
    ("b", "dev", "NORTH SUN", "it is sunny in the north", "b.npy"),
    ("c", "test", "SOUTH RAIN", "it will rain in the south", "c.npy"),
]
NEW_SENTENCE, LEAKED_SENTENCE = "it will rain in the rain", "anna it will rain in the south"
STEPS = {
    "dump/selected": ("select --monolingual text.txt", "sentences.txt"),
    "dump/synthetic/stitch": ("pairs --pairs new.tsv", "pairs.tsv"),
    "dump/paraphrases/best": ("paraphrases --paraphrases new.tsv", "paraphrases.tsv"),
    "dump/synthetic/best": ("pairs --recombined recombined.tsv", "pairs.tsv"),
}


def run_step(directory, arguments, outputs, inputs=()):
    run_slt(*arguments, "--output", directory)
    StepRecord(1, [["slt", *arguments]], list(inputs), outputs, finished=True).save(Path(directory))


@pytest.fixture(autouse=True)
def legacy_workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        Path(f"{name}.npy").write_text(name)
    write_table(Path("corpus.tsv"), ["id", "split", "gloss", "text", "media"], CORPUS_ROWS)
    write_table(Path("new.tsv"), ["id", "gloss", "text"], [("a", "RAIN RAIN", NEW_SENTENCE)])
    write_table(Path("recombined.tsv"), ["gloss", "text"], [("RAIN RAIN", LEAKED_SENTENCE)])
    Path("text.txt").write_text(NEW_SENTENCE)
    inputs = [StepInput.from_path("file", "corpus.tsv", Path())]
    run_step("data", ["prepare", "--corpus", "corpus.tsv", "--lang=en"], ["train.tsv"], inputs)
    for directory, (command, output) in STEPS.items():
        run_step(directory, [*command.split(), "data"], [output])
        Path(directory, FROM_TRAIN_FILE).unlink(missing_ok=True)
    Path("data/copies.tsv").unlink()


def find_invalidated_steps():
    previous_records = {name: StepRecord.load(Path(name)) for name in ("data", *STEPS)}
    messages = [*recheck_media(Path()), *recheck_text(Path())]
    changed = [
        name for name, record in previous_records.items() if StepRecord.load(Path(name)) != record
    ]
    assert [message.partition(":")[0] for message in messages] == changed
    assert Path("data/copies.tsv").exists()
    return changed


def test_nothing_is_invalidated_without_a_leak():
    assert find_invalidated_steps() == []
    assert read_sentences_from_train(Path("dump/synthetic/best")) == {LEAKED_SENTENCE}


@pytest.mark.parametrize("directory", list(STEPS)[:3])
def test_a_pool_with_a_near_copy_is_invalidated(directory):
    path = Path(directory, STEPS[directory][1])
    path.write_text(path.read_text().replace(NEW_SENTENCE, LEAKED_SENTENCE))
    assert find_invalidated_steps() == [directory]
    assert not StepRecord.load(Path(directory)).finished


def test_a_table_with_copied_media_is_prepared_again():
    shutil.copy("a.npy", "c.npy")
    record = StepRecord.load(Path("data"))
    assert find_invalidated_steps() == ["data"]
    assert StepRecord.load(Path("data")).describe_difference(record, Path("data"))


def test_a_model_card_that_lacks_the_copies_is_archived_and_not_overwritten(monkeypatch):
    monkeypatch.setattr("slt_fairseq.pipeline.leak_recheck.find_duplicate_clips", lambda *_: ["c"])
    directory = Path("exp/best/model")
    record = StepRecord(
        13, [["slt", "pack"]], [StepInput.from_path("file", "text.txt", Path())], [], True
    )
    record.save(directory)
    assert [message.partition(":")[0] for message in recheck_media(Path())] == [str(directory)]
    stored = StepRecord.load(directory)
    assert stored.finished and stored.describe_difference(record, directory)


@pytest.mark.parametrize(
    ("suffix", "has_cache", "expected_count"),
    [("npy", False, 2), ("mp4", True, 2), ("mp4", False, 0)],
)
def test_poses_are_read_again_once_unless_that_would_track_again(suffix, has_cache, expected_count):
    manifest, features = Path("data/train.tsv"), Path("dump/pose")
    manifest.write_text(manifest.read_text().replace(".npy", f".{suffix}"))
    record = StepRecord.load(Path("data"))
    record.save(features)
    (features / "detection.tsv").touch()
    if has_cache:
        (features / "landmarks").mkdir()
    assert len(list(recheck_poses(Path()))) == expected_count
    assert (StepRecord.load(features) != record) == bool(expected_count)
    assert not list(recheck_poses(Path()))

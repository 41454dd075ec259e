"""Files of earlier releases still load, and those of later releases are rejected by name."""

import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from slt_fairseq import Translator
from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.summary import read_summary
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.llm.answer_store import AnswerStore
from slt_fairseq.models.checkpoint import read_checkpoint
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.sentences.pairs import read_pairs
from slt_fairseq.sentences.paraphrases import read_paraphrases
from slt_fairseq.signs.bank import SignInstance, read_signs
from tests.helpers import REPOSITORY_ROOT, USER_DIR, load_checkpoint_state, read_update_count
from tests.in_process import (
    LAST_CHECKPOINT_PATH,
    SAMPLES_DIRECTORY,
    decode_in_process,
    extract_sample_workdir,
    train_in_process,
)

TEST_TEXTS = ["rain then fog", "sun then fog", "wind then fog"]


@pytest.fixture(autouse=True, params=sorted(path.name for path in SAMPLES_DIRECTORY.glob("v*")))
def sample(request, tmp_path, monkeypatch):
    monkeypatch.chdir(extract_sample_workdir(tmp_path, request.param))
    shutil.copytree(SAMPLES_DIRECTORY / request.param / "llm_answers", "llm_answers")


def test_stores_banks_pairs_and_answers_read_as_they_were_written():
    store = FeatureStore(DataDirectory("data").get_store_path("test"))
    assert store.ids == ["test0", "test1", "test2"]
    np.testing.assert_array_equal(store.read_spans(np.array([[0, 0, 8]])), np.load("clips/new.npy"))
    signs = read_signs(Path("bank"))
    assert len(signs) == 22 and signs[1] == SignInstance("train0", "a", "SUN", 4, 8, 1.0)
    (pair,), sampling_mode = read_pairs(Path("pairs"))
    assert (pair.gloss, pair.text, sampling_mode) == ("FOG WIND", "fog then wind", "one_signer")
    assert read_paraphrases(Path("paraphrases")) == {"train0": ["rain and then sun"]}
    answers = [record.content for record in AnswerStore(Path("llm_answers")).records.values()]
    assert answers == [{"text": "雾 0"}, {"text": "雾 1"}, None]


def test_the_checkpoint_resumes_on_the_bank_and_pairs_and_decodes(capsys):
    before = load_checkpoint_state(LAST_CHECKPOINT_PATH)
    train_in_process("--max-update 403")
    after = load_checkpoint_state(LAST_CHECKPOINT_PATH)
    assert (
        read_update_count(LAST_CHECKPOINT_PATH)
        == after["last_optimizer_state"]["state"][0]["step"]
        == 403
    )
    torch.testing.assert_close(after["model"], before["model"], atol=1e-3, rtol=0)
    assert not torch.equal(*(state["model"]["encoder.norm.bias"] for state in (before, after)))

    torch.save(before, LAST_CHECKPOINT_PATH)
    decode_in_process()
    hypotheses = sorted(re.findall(r"^D-(\d)\t.*\t(.*)$", capsys.readouterr().out, re.M))
    assert [text for _, text in hypotheses] == TEST_TEXTS


def test_the_packed_model_translates_and_the_checkpoint_packs():
    assert (
        main(["pack", "--data", "data", "--path", LAST_CHECKPOINT_PATH, "--output", "again"]) == 0
    )
    for directory in ("model", "again"):
        translation = Translator(directory, cpu=True).translate("clips/new.npy")
        assert translation.text == TEST_TEXTS[0]
        assert translation.confidence is None and translation.unfamiliar is None


def set_future_version(path):
    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["version"] = 99
    elif path.suffix == ".pt":  # a later release may have changed everything but the header
        torch.save({"task_state": {"format": "slt_fairseq.checkpoint", "version": 99}}, path)
    else:
        path.write_text(re.sub(r'(\bversion"?: )\d+', r"\g<1>99", path.read_text()))


@pytest.mark.parametrize(
    ("name", "path", "read"),
    [
        ("data", "data/config.yaml", lambda path: DataDirectory(path.parent)),
        ("corpus", "data/corpus.json", lambda path: read_summary(path.parent)),
        ("store", "dump/imported/dev.h5", FeatureStore),
        ("bank", "bank/bank.json", lambda path: read_signs(path.parent)),
        ("pairs", "pairs/pairs.json", lambda path: read_pairs(path.parent)),
        ("paraphrases", "paraphrases/paraphrases.json", lambda path: read_paraphrases(path.parent)),
        ("llm_answers", "llm_answers/answers-sample.jsonl", lambda path: AnswerStore(path.parent)),
        ("checkpoint", LAST_CHECKPOINT_PATH, read_checkpoint),
        ("model", "model/model.json", lambda path: PackedModel(path.parent)),
    ],
)
def test_a_newer_version_is_refused_by_name(name, path, read):
    set_future_version(Path(path))
    with pytest.raises(SltError, match=f"{path} has {name} format version 99, .* upgrade"):
        read(Path(path))


def test_a_newer_checkpoint_is_not_taken_for_a_damaged_one_and_replaced():
    shutil.copy(LAST_CHECKPOINT_PATH, "checkpoints/checkpoint_best.pt")
    set_future_version(Path(LAST_CHECKPOINT_PATH))
    with pytest.raises(SltError, match="checkpoint format version 99"):
        train_in_process("--max-update 401")


def test_the_docs_give_every_format_and_its_version():
    source = "".join(path.read_text() for path in Path(USER_DIR).rglob("*.py"))
    rows = re.findall(
        r"^\| (`.*?`) \| (\d+) \|", (REPOSITORY_ROOT / "docs/formats.md").read_text(), re.M
    )
    documented = {(name, version) for names, version in rows for name in re.findall(r"\w+", names)}
    assert documented == set(re.findall(r'\bFileFormat\("(\w+)", (\d+)\)', source))

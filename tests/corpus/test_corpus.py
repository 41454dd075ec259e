import random
import shutil

import numpy as np
import pytest

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import read_table
from slt_fairseq.text.vocabulary import TEXT_VOCABULARY_KINDS, UNK, TextVocabulary, Vocabulary
from slt_fairseq.workdir.step_inputs import StepInput
from tests import miniatures
from tests.helpers import SPLIT_SIZES, run_slt, write_toy_corpus

TRAIN = ["morgen regnet es im Süden.", "今天下雨，明天呢？", "εγώ είμαι καλά"]


@pytest.fixture
def table(tmp_path):
    write_toy_corpus(tmp_path)
    return tmp_path / "corpus.tsv"


@pytest.mark.parametrize("kind", TEXT_VOCABULARY_KINDS)
@pytest.mark.parametrize("size", [1, 2000])
def test_vocabularies_round_trip_any_sentence(tmp_path, kind, size):
    TextVocabulary.train(TRAIN, kind, size).save(tmp_path / "model")
    vocabulary = TextVocabulary.load(tmp_path / "model")
    rng = random.Random(0)
    parts = [*"ab ，？！：ﬁ½²İß▁🙂é\"'", "<unk>", "</s>", "<0x41>", " ⁇ ", "regnet"]
    unseen = [clean_text("".join(rng.choices(parts, k=9))) for _ in range(300)]
    for sentence in TRAIN + unseen:
        ids = vocabulary.encode(sentence)
        assert all(i > UNK for i in ids)
        assert vocabulary.decode(ids) == sentence


def test_character_vocabulary_has_one_symbol_per_character():
    assert len(TextVocabulary.train(TRAIN, "char", 1).encode("明天下雨？")) == 1 + 5


def test_vocabulary_of_real_sentences_encodes_the_unseen_ones(real_data):
    def read_sentences(split):
        path = real_data / f"phoenix14t/annotations/PHOENIX-2014-T.{split}.corpus.csv"
        return [clean_text(row["translation"]) for row in read_table(path, ["translation"])]

    vocabulary = TextVocabulary.train(read_sentences("train"), "bpe", 2000)
    unseen = read_sentences("dev") + read_sentences("test")
    assert [vocabulary.decode(vocabulary.encode(sentence)) for sentence in unseen] == unseen


def test_gloss_vocabulary(tmp_path):
    Vocabulary.from_glosses(["B <unk>", "ΕΓΩ(1) B"]).save(tmp_path / "glosses")
    vocabulary = Vocabulary.load(tmp_path / "glosses")
    assert vocabulary.encode("<unk> B NEW ΕΓΩ(1)") == [4, 5, UNK, 6]
    assert vocabulary.fingerprint != Vocabulary(["B", "<unk>", "ΕΓΩ(1)"]).fingerprint


def test_dev_and_test_never_reach_a_vocabulary(table):
    lines = table.read_text().splitlines()
    cells = lines[-1].split("\t")
    cells[3:5] = "HAIL", "zzz zzz zzz"
    table.write_text("\n".join([*lines[:-1], "\t".join(cells)]))
    run_slt("prepare", "--corpus", table, "--lang", "en", "--output", table.parent / "data")
    data = DataDirectory(table.parent / "data")
    assert {split: len(data.read_clips(split)) for split in SPLIT_SIZES} == SPLIT_SIZES
    assert data.read_clips("test")[-1].gloss == "HAIL"
    assert "HAIL" not in data.gloss_vocabulary.symbols
    assert not any("z" in symbol for symbol in data.text_vocabulary.symbols)


def run_prepare(workdir, corpus, *flags):
    """Run stage 1, and return a function that checks whether a recipe would rerun it."""

    def compute_digest():
        return StepInput.from_path("listed", "data/sources.txt", workdir).digest

    run_slt("prepare", "--corpus", corpus, "--lang", "en", "--output", workdir / "data", *flags)
    before = compute_digest()
    return lambda: compute_digest() != before


@pytest.mark.parametrize("media", [False, True])
@pytest.mark.parametrize(
    "relative_path", ["lost.npy", "i3d/lost.npy", "empty/lost.npy", "i3d/new/lost.npy"]
)
def test_a_new_media_file_changes_the_digest_and_outputs_do_not(tmp_path, relative_path, media):
    for directory in "i3d", "empty", "data", "dump/imported", "exp/baseline":
        (tmp_path / directory).mkdir(parents=True)
    for split in SPLIT_SIZES:
        rows = [f"{name}\t/publisher/{name}.npy\thi" for name in (split, "lost")]
        rows = ["id\tsigns_file\ttranslation", *rows[: 1 + (split == "test")]]
        miniatures.write_lines(tmp_path / f"{split}.tsv", rows)
        np.save(tmp_path / f"i3d/{split}.npy", np.ones((2, 2)))
    is_stale = run_prepare(tmp_path, tmp_path, *(["--media", tmp_path] if media else []))
    for output in "run.log", "data/step.json", "dump/imported/train.h5", "exp/RESULTS.md":
        (tmp_path / output).touch()
    assert not is_stale()
    miniatures.write_lines(tmp_path / relative_path, [])
    assert is_stale()


def test_preferred_annotations_and_more_complete_media_change_the_digest(tmp_path, capsys):
    root = miniatures.write_csl_daily(tmp_path / "csl", lambda n: np.zeros((1, 2, 2, 3), np.uint8))
    labels, frames = root / "sentence_label", root / "sentence/frames_512x512"
    (labels / "csl2020ct_v2.pkl").rename(labels / "csl2020ct_v1.pkl")
    is_stale = run_prepare(root, root, "--name", "csl_daily")
    assert f"  {labels}/csl2020ct_v1.pkl\n" in capsys.readouterr().out
    assert str(tmp_path) not in (root / "data/corpus.json").read_text() and not is_stale()
    shutil.copy(labels / "csl2020ct_v1.pkl", labels / "csl2020ct_v2.pkl")
    assert is_stale()

    shutil.copytree(frames, tmp_path / "whole")
    shutil.rmtree(frames / "S000012_P0000_T00")
    is_stale = run_prepare(root, root, "--name", "csl_daily")
    (tmp_path / "whole").rename(root / "frames_512x512")
    assert is_stale()


def test_a_newer_data_directory_is_rejected(workdir):
    config = workdir / "data/config.yaml"
    config.write_text(config.read_text().replace("version: 1", "version: 2"))
    with pytest.raises(SltError, match="data format version 2"):
        DataDirectory(workdir / "data")

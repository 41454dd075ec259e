"""Seeded properties that span several parts. Those of one part are in its own file."""

import random
from itertools import groupby

import numpy as np
import pytest

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip, read_manifest, write_manifest
from slt_fairseq.features.spans import compute_offsets
from slt_fairseq.features.store import Store
from slt_fairseq.sentences.pairs import GlossTextPair, read_pairs, select_pairs
from slt_fairseq.sentences.paraphrases import ParaphraseFilter, select_paraphrases
from slt_fairseq.sentences.synthetic_samples import BankSpanSampler, SyntheticSource
from slt_fairseq.signs.alignment import align_glosses
from slt_fairseq.signs.bank import SignBank, SignInstance
from slt_fairseq.text.table import write_table
from tests.helpers import run_slt

WORDS = ["regen", "süd", "wind", "kalt", "früh"]


@pytest.mark.parametrize("seed", range(20))
def test_manifests_keep_times_and_parts_exactly(tmp_path, seed):
    rng = random.Random(seed)
    edge_cases = ["", "id", "text", "```", '"', '""', "NA", "None", "0", "../x", "a b", "3:9"]

    def draw_time():
        return rng.choice([None, None, 0.0, 1e-7, rng.random(), 1e5 * rng.random()])

    clips = [
        Clip(
            name,
            *rng.choices(edge_cases, k=4),
            draw_time(),
            draw_time(),
            rng.choice(["", *edge_cases]),
        )
        for name in rng.sample(edge_cases[1:], rng.randint(1, 5))
    ]
    write_manifest(tmp_path / "train.tsv", clips)
    assert read_manifest(tmp_path / "train.tsv") == clips


@pytest.mark.parametrize("blanks", [False, True])
@pytest.mark.parametrize("draw", ["any_signer", "one_signer", "nearest"])
@pytest.mark.parametrize("seed", range(5))
def test_each_stitched_frame_is_a_training_frame_of_the_right_gloss(seed, draw, blanks):
    """From a noisy recogniser's output through aligner, bank and assembler to the store's rows."""
    rng, stride = np.random.default_rng(seed), 1 + seed % 4
    rows, signs, ids = [], [], [f"c{n}" for n in rng.permutation(8)]
    for clip, name in enumerate(ids):
        glosses, signer = (1 + rng.permutation(4)).tolist(), clip % 2
        labels = []  # of each step; 0 is a transition
        for gloss in glosses:
            labels += [0] * rng.integers(3) * blanks * bool(labels) + [gloss] * rng.integers(1, 5)
        rows.append(np.array([(label, signer, clip, step) for step, label in enumerate(labels)]))
        scores = rng.random((len(labels), 6)) + 9 * np.eye(6)[labels]
        scores[:, 5] += 2  # in a transition, the runner-up is none of the clip's glosses
        for gloss, edges in zip(glosses, align_glosses(scores - 12, glosses, blanks), strict=True):
            signs.append(
                SignInstance(name, f"s{signer}", str(gloss), *(stride * edges).tolist(), 1)
            )
    store = Store(None, ids, compute_offsets([len(clip) for clip in rows]), {"stride": stride})
    store.rows = np.concatenate(rows).astype(np.float32)
    banked = [sign for sign in signs if sign.id != ids[3]]
    banked.sort(key=lambda sign: (sign.id, sign.start))  # another order than the store's

    sequences = [1 + rng.permutation(4)[: rng.integers(1, 5)] for _ in range(10)]
    pairs = [GlossTextPair(" ".join(map(str, sequence)), "t") for sequence in sequences]
    source = SyntheticSource(pairs, BankSpanSampler(pairs, SignBank(banked), draw, store))
    pair_indices, spans = source.sample_epoch(40, seed, 1)
    assert len(pair_indices) == 40
    for n, pair in enumerate(pair_indices):
        frames = store.read_spans(spans[n]).astype(int)
        labels, signers, clips, _ = frames.T
        assert [label for label, _ in groupby(labels) if label] == sequences[pair].tolist()
        assert 3 not in clips and (draw == "any_signer" or len(set(signers)) == 1)
        for (label, clip), run in groupby(frames.tolist(), lambda row: (row[0], row[2])):
            whole = [row for row in rows[clip].tolist() if row[0] == label]
            assert not label or list(run) == whole


def perturb_sentence(rng, sentence):
    """Return the same words with another case, punctuation, spacing or Unicode form."""
    forms = [str, str.upper, str.title, lambda word: word.replace("ü", "u\u0308")]
    marks = ["", "", ",", "!", " .", "\u200b", "\u00a0"]
    return " ".join(rng.choice(forms)(word) + rng.choice(marks) for word in sentence.split())


@pytest.fixture(params=range(5))
def corpus(request, tmp_path):
    """A generator, a data directory, all possible sentences, and those that are only held out."""
    rng = random.Random(request.param)
    sentences = [f"{a} {b} {c}" for a in WORDS for b in WORDS for c in WORDS]
    sizes = {"train": 40, "dev": 20, "test": 20}
    splits = {split: rng.sample(sentences, size) for split, size in sizes.items()}
    rows = [(split, text.upper(), text) for split, texts in splits.items() for text in texts]
    rows = [(n, *row) for n, row in enumerate(rows)]
    write_table(tmp_path / "corpus", ["id", "split", "gloss", "text"], rows)
    options = ["--lang=de", "--feats=gloss", "--output", tmp_path]
    run_slt("prepare", "--corpus", tmp_path / "corpus", *options)
    held_out = {*splits["dev"], *splits["test"]} - set(splits["train"])
    return rng, DataDirectory(tmp_path), sentences, held_out


def test_pairs_never_leak_and_filtering_twice_changes_nothing(corpus, tmp_path):
    rng, data, sentences, held_out = corpus
    samples = [rng.choices(sentences, k=2) for _ in range(400)]
    rows = [(gloss.upper(), perturb_sentence(rng, text)) for gloss, text in samples]
    write_table(tmp_path / "given", GlossTextPair._fields, rows)
    summary = select_pairs([tmp_path / "given"], data).write(tmp_path / "out", "any_signer")
    kept, _ = read_pairs(tmp_path / "out")

    unusable = held_out | {clip.text for clip in data.read_clips("train")}
    usable = [
        GlossTextPair(g.upper(), t) for g, t in samples if g not in unusable and t not in held_out
    ]
    assert kept == list(dict.fromkeys(usable))
    assert len(kept) + sum(summary["dropped"].values()) == len(rows)
    assert not select_pairs([tmp_path / "out/pairs.tsv"], data).rejected


def test_paraphrases_never_leak(corpus, tmp_path):
    rng, data, sentences, held_out = corpus
    references = {clip.id: clip.text for clip in data.read_clips("train")}
    samples = [(str(rng.randrange(80)), rng.choice(sentences)) for _ in range(400)]
    write_table(
        tmp_path / "given", ["id", "text"], [(c, perturb_sentence(rng, t)) for c, t in samples]
    )
    selected = select_paraphrases(tmp_path / "given", ParaphraseFilter(data, (0, 1)))
    usable = [(c, t) for c, t in samples if t not in {*held_out, references.get(c, t)}]
    assert selected.kept == list(dict.fromkeys(usable))
    assert len(selected.kept) + len(selected.rejected) == len(samples)


def test_monolingual_text_never_leaks(corpus, tmp_path):
    rng, data, sentences, held_out = corpus
    samples = rng.choices(sentences, k=400)
    (tmp_path / "given").write_text("".join(f"{perturb_sentence(rng, text)}\n" for text in samples))
    run_slt("select", data.path, "--monolingual", tmp_path / "given", "--output", tmp_path / "out")
    usable = set(samples) - held_out - {clip.text for clip in data.read_clips("train")}
    assert sorted((tmp_path / "out/sentences.txt").read_text().splitlines()) == sorted(usable)

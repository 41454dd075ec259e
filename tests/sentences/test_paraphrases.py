"""Paraphrases: their similarity, their filters, and training on several targets at once."""

import json
import random

import pytest
import torch

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.errors import SltError
from slt_fairseq.sentences.paraphrases import ParaphraseFilter, read_paraphrases
from slt_fairseq.sentences.similarity import compute_similarity
from slt_fairseq.text.table import read_table, write_table
from tests.helpers import TRANSLATION_FLAGS, build_task_and_model, run_slt


def test_the_four_similarities():
    # Trigrams: aba, bab, aba, "ba ", "a c" against aba, "ba ", "a d".
    assert compute_similarity("Ababa  c", "aba d") == pytest.approx((3 / 5, 0, 1 - 3 / 7, 2 / 6))
    assert compute_similarity("a b", "b a") == pytest.approx((1, 1, 1 / 3, 0))
    assert compute_similarity("ab", "ab") == (1, 1, 1, 0)
    assert compute_similarity("今天下雨", "今天 有雨", unspaced=True) == pytest.approx(
        (0.6, 0.6, 0.75, 0)
    )


def test_similarity_is_symmetric_and_bounded():
    rng = random.Random(0)
    for _ in range(300):
        a, b = ("".join(rng.choices("abß 雨", k=rng.randrange(12))) for _ in range(2))
        assert compute_similarity(a, b) == compute_similarity(b, a)
        assert all(0 <= value <= 1 for value in compute_similarity(a, b))


def prepare_corpus(directory, lang, train, dev, test):
    texts = [("train", text) for text in train] + [("dev", dev), ("test", test)]
    rows = [(f"c{index}", split, "G", text) for index, (split, text) in enumerate(texts)]
    write_table(directory / "corpus.tsv", ["id", "split", "gloss", "text"], rows)
    corpus = ["--corpus", directory / "corpus.tsv", "--feats", "gloss", "--lang", lang]
    run_slt("prepare", *corpus, "--output", directory / "data")
    return directory / "data"


def filter_paraphrases(data, rows, *flags):
    write_table(data.parent / "given.tsv", ["id", "text"], rows)
    output = data.parent / "kept"
    run_slt(
        "paraphrases", data, "--paraphrases", data.parent / "given.tsv", "--output", output, *flags
    )
    reasons = [row["reason"] for row in read_table(output / "rejected.tsv", ["reason"], ours=True)]
    return read_paraphrases(output), reasons


def test_each_rejection_reason(tmp_path):
    long_text = (
        "am tag gibt es zwölf grad und in der nacht wird es im norden und im süden kalt und nass"
    )
    data = prepare_corpus(
        tmp_path, "de", ["morgen regnet es", long_text], "es regnet morgen", "sonne"
    )
    rows = {
        ("c0", "Morgen gibt es Regen, 12 Grad."): None,
        ("c2", "morgen regnet es"): "not_in_train",
        ("c0", "..."): "empty",
        ("c0", "Morgen regnet es!"): "copy",
        ("c0", "Es regnet morgen."): "held_out",
        ("c0", "morgen regnet es " * 20): "too_long",
        ("c0", "morgen regnet es nass ☔"): "foreign",
        ("c0", "kalt"): "too_different",
        ("c1", long_text + " nass"): "too_similar",
        ("c0", "morgen gibt es regen zwölf grad"): "duplicate",
    }
    kept, reasons = filter_paraphrases(data, rows)
    assert kept == {"c0": ["morgen gibt es regen zwölf grad"]}
    assert reasons == list(rows.values())[1:]
    summary = json.loads((tmp_path / "kept/paraphrases.json").read_text())
    assert summary["dropped"] == dict.fromkeys(reasons, 1) and summary["paraphrased_clips"] == 1


def test_ids_are_cleaned_like_corpus_ids(tmp_path):
    data = prepare_corpus(tmp_path, "en", ["it rains today"], "sun", "wind")
    assert filter_paraphrases(data, [("c0\u200b", "today it rains")]) == (
        {"c0": ["today it rains"]},
        [],
    )


def test_both_bounds_are_inclusive(tmp_path):
    data = DataDirectory(prepare_corpus(tmp_path, "en", ["it rains today"], "sun", "wind"))
    mean = compute_similarity("it rains today", "today it rains").mean
    assert (
        ParaphraseFilter(data, (mean, mean)).find_rejection_reason("c0", *["today it rains"] * 2)
        is None
    )


@pytest.mark.parametrize(
    ("lang", "reference", "raw_text", "expected"),
    [
        ("zh", "明天会下雨。", "明天 要下雨.", "明天要下雨。"),
        ("el", "θέλω την ταυτότητά σας", "Την ταυτότητά σας θέλω.", "την ταυτότητά σας θέλω"),
        ("es", "¿Mañana va a llover?", "¿Va a llover mañana?", "¿Va a llover mañana?"),
    ],
)
def test_other_languages(tmp_path, lang, reference, raw_text, expected):
    data = prepare_corpus(tmp_path, lang, [reference], reference[:3], reference[:4])
    assert filter_paraphrases(data, [("c0", raw_text)]) == ({"c0": [expected]}, [])


def test_a_table_with_nothing_usable_is_an_error(workdir, capsys):
    write_table(workdir / "given.tsv", ["id", "text"], [("other", "rain")])
    arguments = ["paraphrases", workdir / "data", "--paraphrases", workdir / "given.tsv"]
    assert main([*map(str, arguments), "--output", str(workdir / "kept")]) == 1
    assert "1 with an id that no training clip has" in capsys.readouterr().err
    assert not (workdir / "kept").exists()


@pytest.fixture
def paraphrased_workdir(workdir):
    """A workdir in which clip n has n % 6 paraphrases."""
    clips = read_manifest(workdir / "data/train.tsv")
    rows = [
        (clip.id, clip.text + " so" * repeat_count)
        for index, clip in enumerate(clips)
        for repeat_count in range(1, 1 + index % 6)
    ]
    assert filter_paraphrases(workdir / "data", rows, "--similarity", 0, 1)[1] == []
    return workdir


def build_training_objects(directory, flags=""):
    task, model, cfg = build_task_and_model(
        directory, f"{TRANSLATION_FLAGS} --paraphrases {directory}/kept {flags}"
    )
    task.load_dataset("train")
    return task.dataset("train"), model, task.build_criterion(cfg.criterion), task


@pytest.mark.parametrize(
    "flags",
    ["--ctc-weight 0.5", "--arch slt_signformer", "--criterion label_smoothed_cross_entropy"],
)
def test_one_encoder_pass_gives_the_loss_and_gradients_of_separate_samples(
    paraphrased_workdir, flags
):
    dataset, model, criterion, _ = build_training_objects(paraphrased_workdir, flags)
    samples = [dataset[index] for index in range(7)]
    assert [len(sample.targets) for sample in samples] == [1, 2, 3, 4, 4, 4, 1]
    separate = [sample._replace(targets=[t]) for sample in samples for t in sample.targets]
    results = []
    for batch in map(dataset.collater, (samples, separate)):
        loss, size, _ = criterion(model.eval(), batch)
        gradients = torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
        results.append((loss, size, [gradient for gradient in gradients if gradient is not None]))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


def test_epochs_sample_paraphrases_and_always_keep_the_reference(paraphrased_workdir):
    dataset, _, _, task = build_training_objects(paraphrased_workdir, "--paraphrase-count 2")
    clip, seen = dataset.clips[5], set()
    for epoch in range(1, 20):
        dataset.set_epoch(epoch)
        reference, *others = map(task.target_vocabulary.decode, dataset[5].targets)
        assert reference == clip.text and len(set(others)) == 2
        seen.update(others)
    assert seen == set(read_paraphrases(paraphrased_workdir / "kept")[clip.id])
    task.load_dataset("dev")
    assert {len(sample.targets) for sample in map(task.dataset("dev").__getitem__, range(9))} == {1}


def test_paraphrases_of_other_clips_are_rejected(paraphrased_workdir):
    with (paraphrased_workdir / "kept/paraphrases.tsv").open("a") as file:
        file.write("clip60\train\n")
    with pytest.raises(SltError, match=r"names clips that are not in .*train\.h5: clip60"):
        build_training_objects(paraphrased_workdir)

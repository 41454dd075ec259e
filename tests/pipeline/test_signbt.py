"""Back-translation, sign embeddings and gloss input, through the recipe and in unit tests."""

import json
import re
import shutil

import h5py
import numpy as np
import pytest
import torch

from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.decoding.length_penalty import rank_by_gnmt_penalty
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.inference import backtranslation
from slt_fairseq.sentences.pairs import read_pairs
from slt_fairseq.text.table import read_table, write_table
from slt_fairseq.text.vocabulary import EOS
from tests.footage import write_video
from tests.helpers import (
    REPOSITORY_ROOT,
    SPLIT_SIZES,
    TINY_MODEL_FLAGS,
    TRANSLATION_FLAGS,
    build_task_and_model,
    get_error_line,
    read_update_count,
    run_command,
    run_slt,
    write_toy_corpus,
)

WIDER_MODEL_FLAGS = (
    f"{TINY_MODEL_FLAGS} --embed-dim 64 --attention-heads 4 --decoder-layers 2 --lr 4e-3 "
    "--dropout 0"
)
SMALL_MODEL_OPTIONS = [
    *("--ctc_updates", 150, "--ctc_args", f"{TINY_MODEL_FLAGS} --batch-size 8 --lr 1e-2"),
    *("--glosser_updates", 400, "--batch_size", 8, "--valid_interval", 100),
    *("--glosser_args", f"{WIDER_MODEL_FLAGS} --batch-size 8"),
    *("--warmup_epochs", 30, "--finetune_updates", 10, "--gnmt_alpha", 1),
    *("--train_args", WIDER_MODEL_FLAGS),
]


def run_recipe(directory, *extra_options, ok=True):
    corpus = ["--corpus", "corpus.tsv", "--monolingual", "text.txt", "--lang", "en"]
    script = ["bash", REPOSITORY_ROOT / "egs/custom/run.sh", *corpus, "--workdir", "work"]
    return run_command(
        [*script, "--method", "signbt", *SMALL_MODEL_OPTIONS, *extra_options], directory, ok
    )


def read_test_scores(directory, name):
    return json.loads((directory / f"work/exp/{name}/test/scores.json").read_text())


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    """A finished run on embeddings. text.txt holds all 120 sentences, including dev and test."""
    directory = tmp_path_factory.mktemp("signbt")
    write_toy_corpus(directory)
    tables = [read_table(directory / name, ["text"]) for name in ("corpus.tsv", "pairs.tsv")]
    (directory / "text.txt").write_text(
        "".join(f"{row['text'].title()}.\n" for table in tables for row in table)
    )
    run_recipe(directory, "--embeddings", "true")
    return directory


def test_new_sentences_are_glossed_and_held_out_ones_dropped(finished_directory):
    workdir = finished_directory / "work"
    true_glosses = {
        row["text"]: row["gloss"] for row in read_table(finished_directory / "pairs.tsv", ["text"])
    }
    pairs, draw = read_pairs(workdir / "dump/synthetic/signbt")
    assert draw == "any_signer" and {pair.text for pair in pairs} <= true_glosses.keys()
    assert sum(true_glosses[text] == gloss for gloss, text in pairs) > 0.5 * len(true_glosses)
    assert (
        read_update_count(workdir / "exp/signbt/pretrain/checkpoint_last.pt") == 30 * (43 + 53) // 8
    )
    assert read_test_scores(finished_directory, "signbt")["wer"] < 15
    report = (workdir / "exp/RESULTS.md").read_text()
    assert "Text to gloss" in report and re.search(r"Recogniser .* Deleted % .* Inserted %", report)


def test_embeddings_have_one_step_for_four_frames(finished_directory):
    frames, steps = (
        FeatureStore(next(finished_directory.glob(f"work/dump/{prefix}*/dev.h5")))
        for prefix in "ie"
    )
    assert (steps.stride, steps.settings["dim"], steps.ids) == (4, 32, frames.ids)
    assert np.array_equal(np.diff(steps.offsets), -(-frames.n_frames // 4))


def test_s2g2t_reads_the_recognisers_glosses_and_never_the_references(finished_directory, tmp_path):
    directory = shutil.copytree(finished_directory, tmp_path / "copy")
    result = run_recipe(directory, "--model", "s2g2t", "--tag", "g")
    assert "glosser" not in "".join(re.findall(r"\S+: running", result.stdout))
    assert read_test_scores(directory, "signbt_g")["wer"] < 15

    (recognizer,) = directory.glob("work/exp/recognizer*")
    task, _, _ = build_task_and_model(
        directory / "work", f"{TRANSLATION_FLAGS} --recognized {recognizer}"
    )
    ids = [clip.id for clip in read_manifest(directory / "work/data/test.tsv")]
    write_table(recognizer / "test/hyp.tsv", ["id", "text"], [(clip, "ICE") for clip in ids])
    task.load_dataset("test")
    assert task.dataset("test")[0].frames.tolist() == [task.data.gloss_vocabulary.ids["ICE"], EOS]

    with h5py.File(directory / "work/dump/imported/test.h5", "r+") as store:
        del store["no_signer"]
        store["no_signer"] = [1]
    assert task.open_store("test").no_signer == {ids[1]}


def test_a_finetuning_ablation_reuses_the_pretraining(finished_directory, tmp_path):
    directory = shutil.copytree(finished_directory, tmp_path / "copy")
    ablation = ["--finetune_ratio", 1, "--tag", "one", "--stop_stage", 10]
    result = run_recipe(directory, "--embeddings", "true", *ablation)
    assert re.findall(r"(exp/\S+): running", result.stdout) == ["exp/signbt_one/finetune"]
    assert "the same as exp/signbt/pretrain" in result.stdout


@pytest.mark.parametrize(
    ("extra_options", "cause"),
    [
        (["--glosser_checkpoint", "text.txt"], "text.txt"),
        (["--decode_args", "--lenpen 2"], "--gnmt-alpha would override --lenpen"),
        (["--train_args", "--update-freq 4"], "what --warmup_epochs counts"),
        (["--select_args", "--max-words 2"], "at most 2 words"),
        (["--feats", "gloss", "--model", "s2g2t"], "--feats gloss has no recogniser"),
    ],
)
def test_invalid_options_fail_before_training(finished_directory, tmp_path, extra_options, cause):
    assert cause in get_error_line(
        run_recipe(finished_directory, "--workdir", tmp_path, *extra_options, ok=False)
    )
    assert not (tmp_path / "exp").exists()


def test_back_translation_resumes_at_the_interrupted_shard(
    finished_directory, tmp_path, monkeypatch
):
    workdir, generate_glosses, calls = (
        finished_directory / "work",
        backtranslation.generate_glosses,
        [],
    )

    def generate_or_fail_once(saved_model, texts, beam):
        calls.append(texts[0])
        if len(calls) == 3:
            raise SltError("interrupted")
        return generate_glosses(saved_model, texts, beam)

    monkeypatch.setattr(backtranslation, "SENTENCES_PER_SHARD", 20)
    monkeypatch.setattr(backtranslation, "generate_glosses", generate_or_fail_once)
    (checkpoint,) = workdir.glob("exp/glosser*/*/checkpoint_best.pt")
    arguments = (
        checkpoint,
        workdir / "data",
        next(workdir.glob("dump/monolingual/30x*")),
        tmp_path / "out.tsv",
        3,
    )
    with pytest.raises(SltError):
        backtranslation.back_translate_sentences(*arguments)
    assert backtranslation.back_translate_sentences(*arguments) == 53
    assert len(calls) == 4 and calls[2] == calls[3]
    (expected_table,) = workdir.glob("dump/backtranslated/*/glossed.tsv")
    assert [path.read_text() for path in tmp_path.iterdir()] == [expected_table.read_text()]


def build_mixed_dataset(workdir, draw="any_signer"):
    pairs = ["--pairs", workdir / "pairs.tsv", "--output", workdir / "mix", "--draw", draw]
    run_slt("pairs", workdir / "data", *pairs)
    task, model, _ = build_task_and_model(
        workdir, f"{TRANSLATION_FLAGS} --synthetic {workdir}/mix --synthetic-ratio all"
    )
    task.load_dataset("train")
    return task.dataset("train"), model


def test_gloss_input_includes_every_pair_once(workdir):
    flags = ["--lang", "en", "--feats", "gloss", "--output", workdir / "data"]
    run_slt("prepare", "--corpus", workdir / "corpus.tsv", *flags)
    dataset, _ = build_mixed_dataset(workdir)
    samples = [dataset[index] for index in range(len(dataset))]
    assert (
        len({sample.reference for sample in samples}) == len(samples) == SPLIT_SIZES["train"] + 53
    )
    for sample in samples:
        gloss_text = dataset.glosses.decode(sample.frames.tolist())
        assert gloss_text.lower().replace(" ", " and ") == sample.reference


def test_the_blank_control_gives_the_model_zero_input(workdir):
    dataset, model = build_mixed_dataset(workdir, "blank")
    batch = dataset.collater(
        [dataset[index] for index in range(SPLIT_SIZES["train"], len(dataset))]
    )
    standardized = model.encoder.frontend.standardizer(batch["net_input"]["src_tokens"])
    assert standardized.shape == (53, 1, 7) and standardized.abs().max() < 1e-5
    assert len(set(batch["references"])) == 53 and not dataset[len(dataset) - 1].gloss


def test_frames_are_dropped_and_repeated_in_order(workdir):
    task, _, _ = build_task_and_model(
        workdir, f"{TRANSLATION_FLAGS} --frame-drop 0.2 --frame-repeat 0.1"
    )
    task.load_dataset("train")
    dataset, counts = task.dataset("train"), []
    for index in range(len(dataset)):
        original = dataset.store.read_spans(dataset.spans[index]).tolist()
        sources = [original.index(frame) for frame in dataset[index].frames.tolist()]
        assert sources == sorted(sources) and len(sources) == dataset.num_tokens(index)
        counts += np.bincount(sources, minlength=len(original)).tolist()
    assert np.bincount(counts) / len(counts) == pytest.approx([0.2, 0.72, 0.08], abs=0.03)


def test_the_gnmt_penalty_differs_from_the_fairseq_penalty():
    def rank_hypotheses(alpha):
        nbest = [
            {"positional_scores": torch.full((length,), -total / length)}
            for length, total in ((7, 4), (13, 7))
        ]
        return [
            (len(hypothesis["positional_scores"]), float(hypothesis["score"]))
            for hypothesis in rank_by_gnmt_penalty(nbest, alpha)
        ]

    # fairseq's per-token score would rank the longer hypothesis first at alpha=1.
    assert rank_hypotheses(1) == [(7, pytest.approx(-4 / 2)), (13, pytest.approx(-7 / 3))]
    assert rank_hypotheses(3) == [(13, pytest.approx(-7 / 27)), (7, pytest.approx(-4 / 8))]


def test_the_signbt_config_runs_from_video(finished_directory, tmp_path):
    """Use tiny models and a randomly initialised backbone."""
    shutil.copy(finished_directory / "text.txt", tmp_path)
    rows = [row.cells for row in read_table(finished_directory / "corpus.tsv", ["media"])]
    for row in rows:
        colors = (
            np.load(finished_directory / row["media"])[::2, :6].reshape(-1, 2, 1, 3) > 0.5
        ) * 255
        row["media"] = f"{row['id']}.mp4"
        write_video(tmp_path / row["media"], colors.repeat(16, 1).repeat(32, 2).astype("u1"))
    write_table(tmp_path / "corpus.tsv", list(rows[0]), [row.values() for row in rows])
    (glosser,) = finished_directory.glob("work/exp/glosser*/*/checkpoint_best.pt")
    run_recipe(
        tmp_path,
        *("--config", REPOSITORY_ROOT / "egs/phoenix14t/conf/signbt.sh", "--frame_size", 36),
        *(
            "--ctc_updates",
            4,
            "--ctc_args",
            f"{TINY_MODEL_FLAGS} --backbone resnet18 --backbone-weights random",
        ),
        *("--glosser_checkpoint", glosser, "--warmup_epochs", 1, "--amount", 0.5),
    )
    assert read_test_scores(tmp_path, "signbt")["sentences"] == SPLIT_SIZES["test"]
    assert len(read_pairs(tmp_path / "work/dump/synthetic/signbt")[0]) <= 22
    assert FeatureStore(next(tmp_path.glob("work/dump/embeddings*/test.h5"))).stride == 4

"""fairseq's stock commands, run directly."""

import re
import shutil

import numpy as np
import pytest
import torch
import yaml

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.metrics.scorer import Scorer
from slt_fairseq.signs.bank import read_signs
from slt_fairseq.signs.boundary_errors import compute_boundary_errors
from slt_fairseq.text.table import read_table, write_table
from tests.helpers import (
    RECOGNITION_FLAGS,
    REPOSITORY_ROOT,
    SPLIT_SIZES,
    TRANSLATION_FLAGS,
    USER_DIR,
    get_error_line,
    load_checkpoint_state,
    parse_hypotheses,
    run_command,
    run_fairseq,
    run_slt,
    write_workdir,
)

SYNTHETIC_FLAGS = "--synthetic synthetic --bank bank"
GENERATION_FLAGS = "--task slt_translation --gen-subset test"
FAMILIES = ("bn_tin", "gfslt", "recognizer", "signformer", "transformer")
ARCHITECTURES = [f"slt_{family}{size}" for family in FAMILIES for size in ("", "_s", "_xs")]


@pytest.fixture(scope="module")
def trained_workdir(tmp_path_factory):
    """A workdir with a recogniser in ctc/ and a translator in model/."""
    workdir = write_workdir(tmp_path_factory.mktemp("commands"))
    flags = "--max-epoch 25 --best-checkpoint-metric wer --save-dir ctc"
    run_fairseq("train", workdir, f"{RECOGNITION_FLAGS} {flags} --no-epoch-checkpoints")
    flags = "--max-epoch 45 --ctc-weight 0.3 --best-checkpoint-metric bleu --save-dir model"
    process = run_fairseq("train", workdir, f"{TRANSLATION_FLAGS} {SYNTHETIC_FLAGS} {flags}")
    (workdir / "train.log").write_text(process.stdout)
    return workdir


@pytest.fixture
def workdir_copy(trained_workdir, tmp_path):
    return shutil.copytree(trained_workdir, tmp_path / "copy")


@pytest.fixture(scope="module")
def generation_process(trained_workdir):
    return run_fairseq(
        "generate", trained_workdir, f"{GENERATION_FLAGS} --path model/checkpoint_best.pt"
    )


def compute_wer(process, workdir, column="text"):
    references = [getattr(clip, column) for clip in read_manifest(workdir / "data/test.tsv")]
    hypotheses = parse_hypotheses(process)
    return Scorer(references).compute_scores(
        [hypotheses[index] for index in range(len(references))], references
    )["wer"]


def test_the_translator_learns_and_every_test_clip_is_decoded(trained_workdir, generation_process):
    assert sorted(parse_hypotheses(generation_process)) == list(range(SPLIT_SIZES["test"]))
    assert compute_wer(generation_process, trained_workdir) < 10
    assert (
        f"WER = {compute_wer(generation_process, trained_workdir):.2f}"
        in generation_process.stdout.splitlines()[-1]
    )


def test_the_best_bleu_is_selected_without_the_maximize_flag(trained_workdir):
    logged_scores = re.findall(
        r"validation .* bleu ([\d.]+)", (trained_workdir / "train.log").read_text()
    )
    best = load_checkpoint_state(trained_workdir / "model/checkpoint_best.pt")["extra_state"][
        "val_loss"
    ]
    assert best == max(map(float, logged_scores)) > min(map(float, logged_scores))


def test_validation_scores_equal_those_of_generation(trained_workdir):
    early_checkpoint_flags = "--path model/checkpoint3.pt --batch-size 4"
    validated = run_fairseq(
        "validate", trained_workdir, f"--task slt_translation {early_checkpoint_flags}"
    )
    decoded = run_fairseq(
        "generate",
        trained_workdir,
        f"{GENERATION_FLAGS} {early_checkpoint_flags} --gen-subset dev --beam 1",
    )
    validation_scores = re.search(
        r"\| wer ([\d.]+) \| bleu ([\d.]+)", validated.stdout + validated.stderr
    )
    generation_scores = re.search(r"BLEU4 = ([\d.]+), WER = ([\d.]+)", decoded.stdout)
    assert (float(validation_scores[1]), float(validation_scores[2])) == (
        float(generation_scores[2]),
        float(generation_scores[1]),
    )
    assert float(validation_scores[1]) > 0


def test_hypotheses_are_collected_by_id_in_manifest_order(
    trained_workdir, generation_process, tmp_path, capsys
):
    manifest, hypotheses = trained_workdir / "data/test.tsv", parse_hypotheses(generation_process)
    assert list(hypotheses) != sorted(hypotheses)
    arguments = ["collect", tmp_path / "out", "--manifest", manifest, "--output", tmp_path / "hyp"]
    (tmp_path / "out").write_text(generation_process.stdout)
    run_slt(*arguments)
    rows = [(row["id"], row["text"]) for row in read_table(tmp_path / "hyp", ["id"])]
    assert rows == [
        (clip.id, hypotheses[index]) for index, clip in enumerate(read_manifest(manifest))
    ]

    (tmp_path / "out").write_text(generation_process.stdout.replace("D-2\t", "X-2\t"))
    assert main(list(map(str, arguments))) == 1
    assert "has no hypothesis for clip56" in capsys.readouterr().err


def test_generation_takes_its_settings_from_the_checkpoint(workdir_copy, generation_process):
    (workdir_copy / "dump/imported/train.h5").unlink()
    (workdir_copy / "data/train.tsv").unlink()
    flags = "--path model/checkpoint_best.pt --max-tokens 5 --max-frames 5 --num-workers 1"
    assert parse_hypotheses(
        run_fairseq("generate", workdir_copy, f"{GENERATION_FLAGS} {flags}")
    ) == parse_hypotheses(generation_process)


def test_other_features_than_the_checkpoint_s_are_refused(workdir_copy):
    for path in (workdir_copy / "clips").iterdir():
        np.save(path, np.load(path)[:, :5])
    run_slt(
        "prepare",
        "--corpus",
        workdir_copy / "corpus.tsv",
        "--lang",
        "en",
        "--output",
        workdir_copy / "data",
    )
    run_slt("features", workdir_copy / "data")
    process = run_fairseq(
        "generate", workdir_copy, f"{GENERATION_FLAGS} --path model/checkpoint_best.pt", ok=False
    )
    assert re.search(r"test.h5 has features .*'dim': 5.*'dim': 7", get_error_line(process))


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("generate", "--task slt_recognition --path ctc/checkpoint_best.pt"),
        (
            "train",
            f"{RECOGNITION_FLAGS} --finetune-from-model ctc/checkpoint_best.pt --max-update 1",
        ),
        ("train", f"{RECOGNITION_FLAGS} --save-dir ctc --max-epoch 26"),
    ],
    ids=["generate", "finetune", "resume"],
)
def test_a_reordered_vocabulary_is_refused(workdir_copy, command, flags):
    glosses = workdir_copy / "data/gloss.txt"
    glosses.write_text("\n".join(reversed(glosses.read_text().split())))
    assert "another gloss vocabulary" in get_error_line(
        run_fairseq(command, workdir_copy, flags, ok=False)
    )


def test_another_text_vocabulary_is_refused(workdir_copy):
    run_slt(
        *("prepare", "--corpus", workdir_copy / "corpus.tsv", "--lang", "en"),
        *("--output", workdir_copy / "data", "--vocab", "char"),
    )
    process = run_fairseq(
        "generate", workdir_copy, f"{GENERATION_FLAGS} --path model/checkpoint_best.pt", ok=False
    )
    assert "another text vocabulary" in get_error_line(process)


def test_averages_and_ensembles(workdir_copy):
    inputs = [workdir_copy / f"model/checkpoint{epoch}.pt" for epoch in (44, 45)]
    run_slt("average", *inputs, "--output", workdir_copy / "mean.pt")
    first, second, mean = (
        load_checkpoint_state(path)["model"] for path in [*inputs, workdir_copy / "mean.pt"]
    )
    for name in mean:
        torch.testing.assert_close(mean[name], (first[name] + second[name]) / 2)
    process = run_fairseq(
        "generate", workdir_copy, f"{GENERATION_FLAGS} --path mean.pt:model/checkpoint43.pt"
    )
    assert compute_wer(process, workdir_copy) < 10

    arguments = [
        "average",
        inputs[0],
        workdir_copy / "ctc/checkpoint_best.pt",
        "--output",
        workdir_copy / "bad.pt",
    ]
    assert main(list(map(str, arguments))) == 1


def test_recognition_alone_and_in_an_ensemble(trained_workdir):
    for path in ("ctc/checkpoint_best.pt", "ctc/checkpoint_best.pt:ctc/checkpoint_last.pt"):
        process = run_fairseq("generate", trained_workdir, f"--task slt_recognition --path {path}")
        assert compute_wer(process, trained_workdir, "gloss") < 10


@pytest.mark.parametrize("mode", ["no_blanks", "blanks"])
def test_alignment_finds_the_signs_and_lists_the_clips_it_cannot(workdir_copy, mode):
    np.save(workdir_copy / "clips/clip1.npy", np.load(workdir_copy / "clips/clip1.npy")[:8])
    table = workdir_copy / "corpus.tsv"
    table.write_text(re.sub(r"(clip2\ttrain\t\w+\t)[A-Z ]+", r"\1", table.read_text()))
    run_slt("prepare", "--corpus", table, "--lang", "en", "--output", workdir_copy / "data")
    run_slt("features", workdir_copy / "data")
    run_slt(
        *("align", workdir_copy / "data", "--path", workdir_copy / "ctc/checkpoint_best.pt"),
        *("--output", workdir_copy / "found", "--alignment", mode),
    )
    unaligned_rows = [
        list(row.cells.values()) for row in read_table(workdir_copy / "found/unaligned.tsv", ["id"])
    ]
    assert unaligned_rows == [["clip1", "2 steps, but its glosses need 3"], ["clip2", "no glosses"]]
    signs = read_signs(workdir_copy / "found")
    assert {sign.id for sign in signs} == {f"clip{index}" for index in range(43)} - {
        "clip1",
        "clip2",
    }
    assert compute_boundary_errors(signs, workdir_copy / "bank/bank.tsv")["cut_error"] < 3


def test_a_missing_task_option_is_reported(trained_workdir):
    process = run_fairseq("generate", trained_workdir, "--path model/checkpoint_best.pt", ok=False)
    assert "add --task slt_translation" in get_error_line(process)


def test_hydra_trains_the_named_size(trained_workdir, tmp_path):
    config = {
        "common": {"user_dir": USER_DIR},
        "task": {"_name": "slt_translation", "data": str(trained_workdir / "data")},
        "model": {"_name": "slt_transformer_xs"},
        "criterion": {"_name": "slt_cross_entropy"},
        "optimizer": {"_name": "slt_adamw"},
        "lr_scheduler": {"_name": "slt_linear"},
        "optimization": {"max_update": 1, "lr": [0.001]},
        "dataset": {"batch_size": 8, "valid_subset": "dev", "num_workers": 0},
        "checkpoint": {"save_dir": str(tmp_path)},
    }
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config))
    run_command(
        ["fairseq-hydra-train", "--config-dir", tmp_path, "--config-name", "mine"], tmp_path
    )
    assert load_checkpoint_state(tmp_path / "checkpoint_best.pt")["model"][
        "encoder.norm.bias"
    ].shape == (128,)


def test_chinese_one_frame_clips_and_no_glosses_or_signers(tmp_path):
    texts = ["今天下雨，明天呢？", "风很大。", "下雪了！", "明天有雾。", "很冷，有冰。"]
    for index in range(5):
        np.save(tmp_path / f"{index}.npy", np.full((1 + index % 2, 3), index))
    rows = [(f"{index}.npy", text) for index, text in enumerate(texts)]
    write_table(tmp_path / "corpus.tsv", ["media", "text"], rows)
    run_slt(
        "prepare",
        "--corpus",
        tmp_path / "corpus.tsv",
        "--lang",
        "zh",
        "--output",
        tmp_path / "data",
    )
    run_slt("features", tmp_path / "data")
    run_fairseq(
        "train",
        tmp_path,
        f"{TRANSLATION_FLAGS} --ctc-weight 1 --max-update 60 --disable-validation "
        "--save-interval 60",
    )
    flags = "--task slt_translation --gen-subset train --path checkpoints/checkpoint_last.pt"
    process = run_fairseq("generate", tmp_path, flags)
    train = read_manifest(tmp_path / "data/train.tsv")
    assert parse_hypotheses(process) == {index: clip.text for index, clip in enumerate(train)}
    assert "BLEU4 = 100.00" in process.stdout and "tok:char" in process.stdout


def test_the_user_dir_may_be_relative_and_fairseq_s_own_parts_work(trained_workdir, tmp_path):
    flags = "--criterion label_smoothed_cross_entropy --optimizer adam --max-update 2"
    arguments = [*f"{TRANSLATION_FLAGS} {flags}".split(), "--save-dir", tmp_path]
    run_command(
        ["fairseq-train", trained_workdir / "data", "--user-dir", "slt_fairseq", *arguments],
        cwd=REPOSITORY_ROOT,
    )
    assert (tmp_path / "checkpoint_best.pt").exists()


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--dropuot 0.2", "unknown option --dropuot; did you mean --dropout?"),
        ("--arch slt_transfomer", f"(slt_fairseq has {', '.join(map(repr, ARCHITECTURES))})"),
        ("--best-checkpoint-metric blue", "choose from loss, wer, bleu"),
        ("--fp16 --cpu", "needs a GPU"),
        ("--valid-subset valid", "valid.tsv: No such file"),
        ("--finetune-from-model model/checkpoint_best.pt --attention-heads 4", "heads 2, not 4"),
    ],
)
def test_invalid_options_give_one_error_line_before_training(workdir_copy, flags, expected_message):
    process = run_fairseq(
        "train", workdir_copy, f"{TRANSLATION_FLAGS} --max-update 1 {flags}", ok=False
    )
    assert expected_message in get_error_line(process)
    assert "begin training" not in process.stdout

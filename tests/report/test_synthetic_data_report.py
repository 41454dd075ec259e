"""RESULTS.md and the model card name each model's synthetic data."""

import shutil

import pytest

from slt_fairseq.report.synthetic_data import NO_SOURCE_MESSAGE, list_checkpoint_synthetic_data
from slt_fairseq.sentences import pairs, paraphrases
from slt_fairseq.workdir.experiment import ExperimentSettings
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import StepRecord
from tests.report.test_report import (
    HYPOTHESES,
    REFERENCES,
    parse_table_cells,
    render_report_sections,
    write_decoding_outputs,
    write_report_data_directory,
)

ALL_SOURCES = "--synthetic dump/synthetic --synthetic-ratio 3 --paraphrases dump/paraphrases"


def record_best(workdir, flags, hypotheses=HYPOTHESES, pair_count=1200):
    """Record a chain of steps that ends in exp/best, trained with `flags`."""
    tables = "--pairs /corpus/mine.tsv --pairs dump/glossed/output --recombined dump/swaps/output"
    tables += " --pairs dump/sentences/x_seed2/output"
    commands = {
        "dump/glossed": "slt backtranslate",
        "dump/swaps": "slt recombine",
        "dump/sentences/x_seed2": "slt sentences data --source my_seed1 --seed 2",
        "dump/synthetic": f"slt pairs data {tables}",
        "dump/paraphrases": "slt paraphrases data --paraphrases /corpus/paraphrases.tsv",
        "exp/best/pretrain": f"fairseq-train --task slt_translation {flags}",
    }
    write_report_data_directory(workdir)
    inputs = []
    for directory, command in commands.items():
        StepRecord(9, [command.split()], inputs, ["output"], finished=True).save(
            workdir / directory
        )
        (workdir / directory / "output").touch()
        inputs = [StepInput.from_path("file", f"{directory}/output", workdir)]
    for module, directory, count in (
        (pairs, "synthetic", pair_count),
        (paraphrases, "paraphrases", 7),
    ):
        summary = {"draw": "any_signer", "read": 2000, "kept": count, "dropped": {}}
        module.FORMAT.write_json(workdir / "dump" / directory / module.SUMMARY, summary)
    write_decoding_outputs(workdir, "best", hypotheses, inputs=inputs)


def test_each_row_names_its_synthetic_data(tmp_path):
    record_best(tmp_path, ALL_SOURCES)
    expected = ["1,200 pairs (mine.tsv, back-translated, recombined, my_seed1)", "7 paraphrases"]
    test = render_report_sections(tmp_path)[2]
    assert parse_table_cells(test, "best")[0][-2] == ", ".join(expected)
    assert parse_table_cells(test, "baseline")[0][-2] == "none" and NO_SOURCE_MESSAGE not in test
    checkpoint = tmp_path / "exp/best/pretrain/output"
    assert list_checkpoint_synthetic_data(tmp_path, checkpoint) == expected
    assert list_checkpoint_synthetic_data(tmp_path, tmp_path / "manual/last.pt") is None

    shutil.rmtree(tmp_path / "dump")
    assert (
        parse_table_cells(render_report_sections(tmp_path)[2], "best")[0][-2]
        == "pairs from dump/synthetic, paraphrases"
    )
    settings = ExperimentSettings(
        task="translation",
        method="best",
        sources=("pairs", "my_seed1"),
        parents={"synthetic": "dump/synthetic"},
    )
    settings.save(tmp_path / "exp/best")
    assert list_checkpoint_synthetic_data(tmp_path, checkpoint)[0] == "pairs (pairs, my_seed1)"


def test_repeated_real_clips_are_not_reported_as_baseline_training(tmp_path):
    record_best(tmp_path, "--real-repeats 2")
    assert NO_SOURCE_MESSAGE not in render_report_sections(tmp_path)[2]


@pytest.mark.parametrize(
    ("flags", "pair_count"),
    [
        ("", 5),
        ("--synthetic dump/synthetic --synthetic-ratio all", 0),
        (f"{ALL_SOURCES} --synthetic-ratio 0 --paraphrase-count 0", 5),
    ],
)
@pytest.mark.parametrize("hypotheses", [HYPOTHESES, REFERENCES])
def test_best_without_a_source_is_reported_as_baseline_training(
    tmp_path, flags, pair_count, hypotheses
):
    record_best(tmp_path, flags, hypotheses, pair_count)
    for text in render_report_sections(tmp_path)[2], (tmp_path / "exp/report.html").read_text():
        assert f"best {NO_SOURCE_MESSAGE}, so it was trained exactly as a baseline is." in text
        assert ("Its outputs equal those of baseline." in text) == (hypotheses is HYPOTHESES)

"""Confidence intervals and paired tests over distinct sentences, wherever they are shown."""

import json
import random
import re
import runpy

import numpy as np
import pytest

from slt_fairseq.corpus.manifest import Clip, write_manifest
from slt_fairseq.files.ownership import INDEX_NAME
from slt_fairseq.llm import judge_scores
from slt_fairseq.llm.judge_scores import Rating, Verdict
from slt_fairseq.metrics import resampling, vectorized
from slt_fairseq.metrics.scorer import SMOOTHING_METHODS, Scorer
from slt_fairseq.metrics.significance import estimate_scores
from slt_fairseq.text.table import write_table
from slt_fairseq.workdir.snapshot import compute_snapshot_digest
from slt_fairseq.workdir.step_record import StepRecord
from tests.helpers import REPOSITORY_ROOT, run_slt
from tests.metrics.test_metrics import generate_random_references, inject_word_errors
from tests.report.test_report import parse_table_cells, write_report_data_directory

METRICS = ["bleu4", "chrf", "wer"]


def simulate_outputs(sentence_count, seed=3):
    """Return distinct references, a baseline's outputs and a better system's."""
    rng = random.Random(seed)
    references = [
        f"{text} {n}" for n, text in enumerate(generate_random_references(rng, sentence_count))
    ]
    return (
        references,
        inject_word_errors(rng, references, 0.5),
        inject_word_errors(rng, references, 0.1),
    )


def compare_systems(references, baseline, system):
    scorer = Scorer(["regen"])
    return estimate_scores(
        scorer, *(scorer.compute_statistics(h, references) for h in (system, baseline))
    )


@pytest.mark.parametrize("smooth", SMOOTHING_METHODS)
def test_vectorized_metrics_equal_the_scorer_s(smooth):
    rng = random.Random(0)
    references = generate_random_references(rng, 60)
    scorer = Scorer(references, smooth=smooth)
    clips = scorer.compute_statistics(
        ["", "x y z w", *inject_word_errors(rng, references[2:], 0.5)], references
    )
    counts, chrf = np.array([c.counts for c in clips]), np.array([c.chrf for c in clips])
    actual = (
        vectorized.compute_bleu(counts, smooth),
        vectorized.compute_chrf(chrf),
        vectorized.compute_wer(counts),
    )
    for key, scores in zip(METRICS, actual, strict=True):
        assert scores == pytest.approx([scorer.aggregate_statistics([clip])[key] for clip in clips])


def test_repeating_every_sentence_changes_no_interval_and_no_p_value():
    texts = simulate_outputs(12)
    once, repeated = compare_systems(*texts), compare_systems(*(column * 40 for column in texts))
    for key in METRICS:
        assert repeated[key].p_value == once[key].p_value
        assert repeated[key].ci == pytest.approx(once[key].ci)
        assert repeated[key].difference_interval == pytest.approx(once[key].difference_interval)


def test_clip_order_is_irrelevant():
    texts = simulate_outputs(20)
    assert compare_systems(*texts) == compare_systems(*(column[::-1] for column in texts))


def test_a_loss_has_the_opposite_sign_and_the_same_p_value():
    references, worse, better = simulate_outputs(40)
    wins, losses = (
        compare_systems(references, worse, better),
        compare_systems(references, better, worse),
    )
    for key, sign in zip(METRICS, (1, 1, -1), strict=True):
        win, loss = wins[key], losses[key]
        assert win.p_value == loss.p_value < 0.01
        assert all(sign * value > 0 for value in (win.difference, *win.difference_interval))
        assert loss.difference == -win.difference
        assert loss.difference_interval == tuple(-end for end in win.difference_interval[::-1])


def test_one_changed_sentence_is_never_significant_however_often_it_repeats():
    references, baseline, _ = simulate_outputs(20)
    system = [references[0], *baseline[1:]]
    texts = (column + column[:1] * 100 for column in (references, baseline, system))
    assert {estimate.p_value for estimate in compare_systems(*texts).values()} == {1}


@pytest.mark.parametrize("seed", range(8))
def test_the_interval_excludes_zero_if_and_only_if_p_is_significant(seed):
    references, baseline, _ = simulate_outputs(12, seed)
    system = inject_word_errors(random.Random(seed), references, 0.3)
    for estimate in compare_systems(references, baseline, system).values():
        low, high = estimate.difference_interval
        assert low <= estimate.difference <= high
        assert (low > 0 or high < 0) == (estimate.p_value <= resampling.ALPHA)


def test_case_punctuation_and_further_references_do_not_make_a_sentence_distinct():
    references = ["Es regnet.", "es regnet", ["es regnet", "regen"], "regen", "sonne"]
    assert Scorer(["regen"]).compute_scores(["x"] * 5, references)["distinct_sentences"] == 2


def test_too_few_sentences_or_equal_scores_give_no_interval():
    few = compare_systems(*(column * 40 for column in simulate_outputs(11)))["bleu4"]
    assert (few.ci, few.p_value, few.difference_interval) == (None, None, None)
    references, baseline, _ = simulate_outputs(12)
    assert (
        compare_systems(references, baseline, references)["wer"].format_ci()
        == few.format_ci()
        == ""
    )


@pytest.mark.parametrize("repeats", ["1", "40", "unequal"])
def test_error_rates_on_simulated_test_sets_of_12_sentences(repeats, monkeypatch):
    monkeypatch.setattr(resampling, "TRIAL_COUNT", 399)
    calibration = runpy.run_path(REPOSITORY_ROOT / "tools/experiments/significance_calibration.py")
    population = calibration["simulate_population"](100)
    for (figure, _), rate in calibration["measure_rates"](population, 12, repeats, 250).items():
        if figure == "false positives":
            assert 1.5 <= rate <= 9
        elif figure != "power":
            assert 88 <= rate <= 99


@pytest.fixture
def repeated_workdir(tmp_path):
    """A baseline and a worse system, on 12 sentences of 3 clips each."""
    write_report_data_directory(tmp_path)
    references, worse, baseline = (column * 3 for column in simulate_outputs(12))
    clips = [Clip(f"test{n}", "", "", text, "") for n, text in enumerate(references)]
    write_manifest(tmp_path / "data/test.tsv", clips)
    for name, hypotheses in {"baseline": baseline, "stitch": worse}.items():
        directory = tmp_path / "exp" / name / "test"
        rows = zip((clip.id for clip in clips), hypotheses, strict=True)
        write_table(directory / "hyp.tsv", ["id", "text"], rows)
        StepRecord(11, [["fairseq-generate", "--task", "slt_translation"]], [], [], True).save(
            directory
        )
    return tmp_path


def test_the_command_and_the_report_show_the_same_signed_difference(repeated_workdir, capsys):
    tables = [repeated_workdir / f"exp/{name}/test/hyp.tsv" for name in ("baseline", "stitch")]
    command = ["score", "--hyp", *tables, "--ref", repeated_workdir / "data/test.tsv"]
    run_slt(*command, "--json")
    scores = json.loads(capsys.readouterr().out)["systems"][str(tables[1])]
    assert (scores["sentences"], scores["distinct_sentences"]) == (36, 12)
    bleu = scores["bootstrap"]["bleu4"]
    low, high = bleu["difference_interval"]
    expected = f"{bleu['difference']:.2f} ({low:.2f} to {high:.2f}), p = {bleu['p_value']:.4f}"
    assert expected.startswith("-")

    run_slt(*command)
    run_slt("report", "--workdir", repeated_workdir)
    printed, results = capsys.readouterr().out.split("# Results")
    for text in printed, results, (repeated_workdir / "exp/report.html").read_text():
        assert expected in text and f"{bleu['score']:.2f} ± {bleu['ci']:.2f}" in text
        assert "Distinct sentences: 12." in text


def test_a_report_cached_by_release_0_1_is_not_reused(repeated_workdir, capsys):
    command = ["report", "--workdir", repeated_workdir, "--reuse"]
    run_slt(*command)
    results = repeated_workdir / "exp/RESULTS.md"
    results.write_text(re.sub(r"p = [\d.]+", "p = 0.001 OUTDATED", results.read_text()))
    (repeated_workdir / "exp" / INDEX_NAME).unlink()  # that release kept no ownership records
    (repeated_workdir / "dump/report.txt").unlink()
    key = compute_snapshot_digest(repeated_workdir, results, repeated_workdir / "exp/report.html")
    (repeated_workdir / "dump/report.txt").write_text(key)
    run_slt(*command)
    assert "OUTDATED" not in capsys.readouterr().out + results.read_text()


def test_judge_intervals_stored_over_clips_are_recomputed(repeated_workdir, capsys):
    verdicts = {
        f"test{n}": Verdict(
            Rating(3 + 4 * (n % 2), 8, False), "win" if n % 2 else "tie", True, None
        )
        for n in range(36)
    }
    stored = judge_scores.score_verdicts(list(verdicts.values()), list(verdicts), True, 1)
    del stored["distinct_sentences"]
    assert judge_scores.format_judge_scores(stored, "rating")["Fidelity"] == "5.00 [4.31, 5.69]"
    stored |= {"baseline": "exp/baseline/test/hyp.tsv", "prompts": []}
    stored["llm"] = {"model": "toy", "answered_by": [], "settings": {}}
    directory = repeated_workdir / "exp/stitch/judge"
    judge_scores.write_verdicts(directory, verdicts, stored)
    StepRecord(12, [], [], [], finished=True).save(directory)
    run_slt("report", "--workdir", repeated_workdir)
    ratings, preferences = parse_table_cells(
        capsys.readouterr().out.split("Model-judged")[1], "stitch"
    )
    assert ratings[0] == r"5.00 \[3.67, 6.33\]"  # 5 ± t(11) * 2 / sqrt(11)
    assert preferences[1] == r"50.0 \[16.8, 83.2\]"

"""Aggregates a judge's verdicts into means with confidence intervals, and stores both."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.metrics.groups import assign_groups, sum_groups
from slt_fairseq.metrics.resampling import compute_half_width
from slt_fairseq.text.cleaning import compute_sentence_key
from slt_fairseq.text.table import read_table, write_table

FORMAT = FileFormat("judge", 1)
TABLE_FILE = "judge.tsv"
SUMMARY = "judge.json"

MIN_COVERAGE = 0.95
_RATING_RANGE = 1, 10
LABELS = {
    "rating": {
        "fidelity": "Fidelity",
        "quality": "Quality",
        "fluent_but_wrong": "Fluent but wrong %",
    },
    "preference": {
        "win": "Win %",
        "tie": "Tie %",
        "loss": "Loss %",
        "margin": "Win - loss",
        "inconsistent": "Inconsistent %",
    },
}


class Rating(NamedTuple):
    fidelity: int
    quality: int
    fluent_but_wrong: bool


class Verdict(NamedTuple):
    """None marks a failed answer, and the preference if there is no baseline."""

    rating: Rating | None
    preference: str | None  # of the hypothesis: win, loss, tie or inconsistent
    compared: bool  # whether the preference was requested from the model
    failure: str | None


def estimate_mean(
    values: Sequence[tuple[str, float]], bounds: tuple[float, float] = (0, 100)
) -> dict[str, float | None] | None:
    """Return the mean of (reference key, value) pairs, and its 95 % interval within `bounds`.

    `low` and `high` are None if there are too few distinct references.
    """
    if not values:
        return None
    groups = assign_groups([[key] for key, _ in values])
    sums = sum_groups([(value, 1) for _, value in values], groups)
    mean = fmean(value for _, value in values)
    half_width = compute_half_width(
        lambda totals: totals[..., 0] / totals[..., 1], sums, sums[:, 1]
    )
    if half_width is None:
        return {"mean": mean, "low": None, "high": None}
    low, high = max(mean - half_width, bounds[0]), min(mean + half_width, bounds[1])
    return {"mean": mean, "low": low, "high": high}


def score_verdicts(
    verdicts: Sequence[Verdict], references: Sequence[str], paired: bool, min_coverage: float
) -> dict[str, Any]:
    """Return the `rating`, and the `preference` if `paired`. Rates are percentages."""

    def compute_coverage(judged: Sequence[object], kind: str) -> float:
        if not judged or len(judged) / len(verdicts) < min_coverage:
            failure_kinds = ", ".join(
                sorted({verdict.failure for verdict in verdicts if verdict.failure})
            )
            raise SltError(
                f"only {len(judged):,} of {len(verdicts):,} clips got a {kind} "
                f"(answers: {failure_kinds}), and --min-coverage is {min_coverage:g}; "
                "choose another judge, or retry with --retry-failed"
            )
        return 100 * len(judged) / len(verdicts)

    keyed_verdicts = list(zip(map(compute_sentence_key, references), verdicts, strict=True))
    ratings = [(key, verdict.rating) for key, verdict in keyed_verdicts if verdict.rating]
    scores: dict[str, Any] = {
        "distinct_sentences": len({key for key, _ in keyed_verdicts}),
        "rating": {
            "coverage": compute_coverage(ratings, "rating"),
            "fidelity": estimate_mean(
                [(key, rating.fidelity) for key, rating in ratings], _RATING_RANGE
            ),
            "quality": estimate_mean(
                [(key, rating.quality) for key, rating in ratings], _RATING_RANGE
            ),
            "fluent_but_wrong": estimate_mean(
                [(key, 100 * rating.fluent_but_wrong) for key, rating in ratings]
            ),
        },
    }
    if paired:
        judged = [(key, verdict) for key, verdict in keyed_verdicts if verdict.preference]
        points = [
            (key, {"win": 1, "loss": -1}.get(verdict.preference or "", 0))
            for key, verdict in judged
        ]
        scores["preference"] = {
            "coverage": compute_coverage(judged, "preference"),
            "win": estimate_mean([(key, 100 * (point == 1)) for key, point in points]),
            "tie": estimate_mean([(key, 100 * (point == 0)) for key, point in points]),
            "loss": estimate_mean([(key, 100 * (point == -1)) for key, point in points]),
            "margin": estimate_mean([(key, 100 * point) for key, point in points], (-100, 100)),
            "inconsistent": estimate_mean(
                [
                    (key, 100 * (verdict.preference == "inconsistent"))
                    for key, verdict in judged
                    if verdict.compared
                ]
            ),
        }
    return scores


def format_judge_scores(scores: Mapping[str, Any], section: str) -> dict[str, str]:
    """Return the cells of the `rating` or `preference` section by label: `3.6 [3.4, 3.9]`."""
    cells = {}
    for key, label in LABELS[section].items():
        digits = 2 if key in ("fidelity", "quality") else 1
        estimate = scores[section][key]
        cells[label] = f"{estimate['mean']:.{digits}f}" if estimate else "-"
        if estimate and estimate["low"] != estimate["high"]:
            cells[label] += f" [{estimate['low']:.{digits}f}, {estimate['high']:.{digits}f}]"
    return cells | {"Coverage %": f"{scores[section]['coverage']:.1f}"}


def write_verdicts(
    directory: Path, verdicts: Mapping[str, Verdict], summary: Mapping[str, Any]
) -> None:
    """Write the verdicts by clip, and the summary. A failed answer leaves its cells empty."""
    rows = (
        [
            clip_id,
            *(map(int, verdict.rating) if verdict.rating else [""] * 3),
            verdict.preference or "",
            verdict.failure or "",
        ]
        for clip_id, verdict in verdicts.items()
    )
    write_table(directory / TABLE_FILE, ["id", *Rating._fields, "preference", "failure"], rows)
    FORMAT.write_json(directory / SUMMARY, summary)


def read_summary(directory: Path, references: Mapping[str, str]) -> dict[str, Any]:
    """Read judge.json. Intervals that were stored over clips are recomputed from judge.tsv."""
    summary = FORMAT.read_json(directory / SUMMARY)
    if "distinct_sentences" in summary:
        return summary
    verdicts, texts = [], []
    for row in read_table(directory / TABLE_FILE, ["id", *Rating._fields, "preference"], ours=True):
        rating = None
        if row["fidelity"]:
            rating = Rating(
                int(row["fidelity"]), int(row["quality"]), row["fluent_but_wrong"] == "1"
            )
        verdicts.append(Verdict(rating, row["preference"] or None, compared=False, failure=None))
        texts.append(references[row["id"]])
    scores = score_verdicts(verdicts, texts, "preference" in summary, min_coverage=0)
    # The table does not say which pairs the model compared, so this rate keeps only its mean.
    if stored := summary.get("preference", {}).get("inconsistent"):
        scores["preference"]["inconsistent"] = {**stored, "low": None, "high": None}
    return summary | scores

"""Learning curves, read from the logs of the training steps."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from slt_fairseq.report.experiments import ExperimentResult
from slt_fairseq.report.lineage import get_record_flags
from slt_fairseq.workdir.step_record import LOG_FILE

PHASE_TITLES = {
    "vlp": "Visual-language pre-training",
    "pretrain": "Pre-training",
    "finetune": "Fine-tuning",
    "ctc": "Recogniser",
    "text_to_gloss": "Text to gloss",
}
_GLOSS_PHASES = ("ctc", "text_to_gloss")
MIN_POINTS, MAX_POINTS = 5, 200
_METRIC_TITLES = {"bleu": "Dev BLEU-4", "wer": "Dev WER"}

# fairseq writes `loss 1.5 | `, `loss=1.5, ` or, as JSON, `"dev_loss": "1.5", `.
_LOG_LINE_PATTERN = re.compile(r" \| INFO \| (train_inner|train|dev) \| (.*)")
_LOG_VALUE_PATTERN = re.compile(
    r'\b(?:train_|dev_)?(\w+)(?: |=|": "?)(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)(?![\w.])'
)

Curve = tuple[tuple[float, float], ...]  # update and value
CurvesByTitle = dict[str, dict[Curve, list[str]]]  # by title, each curve with its experiments


def collect_learning_curves(
    workdir: Path, results: Sequence[ExperimentResult]
) -> dict[str, CurvesByTitle]:
    """Return the curves by phase. Experiments whose step was copied share one curve."""
    steps = {path: record for result in results for path, record in result.steps.items()}
    discovered = {s for r in results if r.settings.has_discovered_glosses for s in r.steps}
    phases: dict[str, CurvesByTitle] = {title: defaultdict(dict) for title in PHASE_TITLES.values()}
    for directory, record in sorted(steps.items()):
        if directory.name in PHASE_TITLES and (workdir / directory / LOG_FILE).exists():
            checkpoint_metric = get_record_flags(record).get("--best-checkpoint-metric", "")
            for title, curve in read_curves(
                workdir / directory / LOG_FILE, checkpoint_metric
            ).items():
                is_gloss_score = directory.name in _GLOSS_PHASES and "loss" not in title
                suffix = " against discovered glosses" * (
                    is_gloss_score and directory in discovered
                )
                chart = phases[PHASE_TITLES[directory.name]][title + suffix]
                chart.setdefault(curve, []).append(directory.parent.name)
    return {title: charts for title, charts in phases.items() if charts}


def read_curves(log_path: Path, checkpoint_metric: str) -> dict[str, Curve]:
    """Return the losses, and the dev score in `checkpoint_metric`, by chart title."""
    series: defaultdict[str, list[dict[str, float]]] = defaultdict(list)
    for name, line in _LOG_LINE_PATTERN.findall(
        log_path.read_text(encoding="utf-8", errors="replace")
    ):
        values = {key: float(value) for key, value in _LOG_VALUE_PATTERN.findall(line)}
        if "num_updates" in values:
            points = series[name]
            # A resumed run repeats the updates since its checkpoint, and overrides their values.
            while points and points[-1]["num_updates"] >= values["num_updates"]:
                points.pop()
            points.append(values)
    # Prefer means over log intervals, which are equally long in all experiments, to epoch means.
    train = max(series["train_inner"], series["train"], key=lambda each: min(len(each), MIN_POINTS))
    curves = {
        "Training loss": _extract_curve(train, "loss"),
        "Dev loss": _extract_curve(series["dev"], "loss"),
    }
    if checkpoint_metric in _METRIC_TITLES:
        curves[_METRIC_TITLES[checkpoint_metric]] = _extract_curve(series["dev"], checkpoint_metric)
    return {title: curve for title, curve in curves.items() if curve}


def _extract_curve(points: Sequence[dict[str, float]], key: str) -> Curve:
    """Return the values of `key`, subsampled to `MAX_POINTS` such that the last one is kept."""
    curve = [(point["num_updates"], point[key]) for point in points if key in point]
    return tuple(curve[:: -max(1, math.ceil(len(curve) / MAX_POINTS))][::-1])

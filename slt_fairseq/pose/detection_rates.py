"""How often the tracker found each part of the signer: a table by clip, and a summary."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from slt_fairseq.errors import format_truncated_list
from slt_fairseq.pose import layout
from slt_fairseq.text.table import read_table, write_table

DETECTION_FILENAME = "detection.tsv"


def compute_detection_rates(points: np.ndarray) -> dict[str, float]:
    """Return the fraction of (T, points, 2) frames with each part. A body needs both shoulders."""
    is_present = ~np.isnan(points[..., 0])
    rates = {name: is_present[:, part].any(1) for name, part in layout.PARTS.items()}
    rates["body"] = is_present[:, layout.SHOULDERS].all(1)
    return {name: float(frames.mean()) for name, frames in rates.items()}


class ClipDetectionRates(NamedTuple):
    id: str
    split: str
    frames: int
    body: float
    left_hand: float
    right_hand: float
    face: float

    @classmethod
    def from_points(cls, clip_id: str, split: str, points: np.ndarray) -> Self:
        rates = {name: round(rate, 5) for name, rate in compute_detection_rates(points).items()}
        return cls(clip_id, split, len(points), **rates)


def write_detection_rates(directory: Path, detections: Sequence[ClipDetectionRates]) -> str:
    """Replace the table's rows for the splits of `detections`, and return a summary."""
    path, splits = directory / DETECTION_FILENAME, {detection.split for detection in detections}
    existing_rows = read_table(path, ClipDetectionRates._fields, ours=True) if path.exists() else ()
    kept_rows = [list(row.cells.values()) for row in existing_rows if row["split"] not in splits]
    write_table(path, ClipDetectionRates._fields, [*kept_rows, *detections])

    rates = np.average([row[3:] for row in detections], 0, [row.frames for row in detections])
    parts = zip(layout.PARTS, rates, strict=True)
    summary = ", ".join(f"{name.replace('_', ' ')} {rate:.1%}" for name, rate in parts)
    lines = [f"share of frames with a {summary} (by clip: {DETECTION_FILENAME})"]
    if empty := [detection.id for detection in detections if not detection.body]:
        lines.append(
            f"no signer was found in {len(empty):,} clips ({format_truncated_list(empty)}): "
            "training leaves them out, and in dev and test their hypothesis is empty"
        )
    return "\n".join(lines)

"""Reads a table of known sign boundaries: `id`, `gloss`, `start`, `end`, and optionally `unit`."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Mapping
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.corpus.data_directory import REJECTED_FILE, DataDirectory
from slt_fairseq.corpus.readers.times import TimeRange, read_times
from slt_fairseq.errors import SltError, format_suggestion
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import TableRow, read_table

COLUMNS = ("id", "gloss", "start", "end")
MAX_OVERRUN_SECONDS = 0.25  # by which a sign may end after its clip


class KnownSign(NamedTuple):
    start: int
    end: int
    gloss: str


def read_known_signs(table: Path, data: DataDirectory) -> dict[str, list[KnownSign]]:
    """Return the signs of the training clips in `table`. Its other clips are ignored."""
    ignored_ids = {clip.id for split in ("dev", "test") for clip in data.read_clips(split)}
    if (rejected := data.path / REJECTED_FILE).exists():
        ignored_ids |= {row["id"] for row in read_table(rejected, ["id"], ours=True)}
    store = FeatureStore(data.get_store_path("train"))
    frame_counts = dict(zip(store.ids, store.n_frames.tolist(), strict=True))
    fps = store.settings.get("fps", data.footage.fps)
    return read_boundary_table(table, frame_counts, fps, ignored_ids - frame_counts.keys())


def read_boundary_table(
    path: Path, frame_counts: Mapping[str, int], fps: float, ignored_ids: Container[str] = ()
) -> dict[str, list[KnownSign]]:
    """Return each listed clip's signs, ordered and disjoint, in frames at `fps`.

    `frame_counts` has the length of each training clip. Overlapping signs share the overlap.
    """
    rows_by_id: defaultdict[str, list[tuple[KnownSign, TableRow]]] = defaultdict(list)
    table = list(read_table(path, COLUMNS))
    timed_rows = [row for row in table if _has_seconds(row)]
    seconds = read_times(timed_rows) if timed_rows else []
    times = {row.line: each for row, each in zip(timed_rows, seconds, strict=True)}
    for row in table:
        clip_id, gloss = clean_text(row["id"]), clean_text(row["gloss"])
        if clip_id in ignored_ids:
            continue
        if clip_id not in frame_counts:
            suggestion = format_suggestion(clip_id, frame_counts)
            raise row.build_error(f"the corpus has no clip {clip_id}{suggestion}")
        rows = rows_by_id[clip_id]  # a clip with only empty glosses has no usable sign
        if " " in gloss:
            raise row.build_error(f"the gloss '{gloss}' has a space; give each sign its own row")
        if gloss:
            frames = _parse_frames(row, times.get(row.line), fps)
            rows.append(
                (KnownSign(*_round_range(row, frames, frame_counts[clip_id], fps), gloss), row)
            )
    if not rows_by_id:
        raise SltError(f"{path} lists no training clip")
    return {clip_id: _remove_overlaps(rows) for clip_id, rows in rows_by_id.items()}


def _has_seconds(row: TableRow) -> bool:
    unit = clean_text(row["unit"]).lower()
    if unit not in ("", "frames", "seconds"):
        raise row.build_error(f"unit must be frames or seconds, got '{row['unit']}'")
    return unit == "seconds"


def _parse_frames(row: TableRow, times: TimeRange | None, fps: float) -> list[float]:
    values: list[float] = []
    for index, column in enumerate(("start", "end")):
        text = clean_text(row[column])
        if times and (seconds := times[index]) is not None:
            values.append(seconds * fps)
        elif not text or times:
            raise row.build_error(f"{column} is empty")
        elif match := re.fullmatch(r"([0-9]{1,9})([.,]0)?", text):
            values.append(int(match[1]))
        else:
            raise row.build_error(
                f"{column} must be a whole number of frames, got '{text}'; for times, add a "
                "column unit with the value seconds"
            )
    return values


def _round_range(
    row: TableRow, values: list[float], frame_count: int, fps: float
) -> tuple[int, int]:
    if not values[0] < values[1]:
        raise row.build_error("end must be after start")
    start, end = (math.floor(value + 0.5) for value in values)
    if values[0] >= frame_count or end > frame_count + MAX_OVERRUN_SECONDS * fps:
        raise row.build_error(
            f"the sign ends at frame {end}, and clip {row['id']} has {frame_count} frames at "
            f"{fps:g} a second; count from the clip's start, in frames of its features"
        )
    start = min(start, frame_count - 1)
    return start, min(max(end, start + 1), frame_count)


def _remove_overlaps(rows: list[tuple[KnownSign, TableRow]]) -> list[KnownSign]:
    signs: list[KnownSign] = []
    for sign, row in sorted(dict(rows).items()):
        if signs and sign.start < (previous := signs[-1]).end:
            cut = max((sign.start + min(previous.end, sign.end)) // 2, previous.start + 1)
            if cut >= sign.end:
                raise row.build_error(
                    f"{sign.gloss} lies within {previous.gloss}; keep one of them"
                )
            signs[-1], sign = previous._replace(end=cut), sign._replace(start=cut)
        signs.append(sign)
    return signs

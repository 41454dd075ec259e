"""Manifests: one row per clip, one file per split."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slt_fairseq.corpus.box import Box, parse_box
from slt_fairseq.errors import SltError
from slt_fairseq.text.table import TableRow, read_table, write_table

SPLITS = ("train", "dev", "test")
MANIFEST_COLUMNS = ("id", "signer", "gloss", "text", "media")
OPTIONAL_COLUMNS = ("start", "end", "part", "box")  # written only if some clip needs them


@dataclass(frozen=True, slots=True)
class Clip:
    """One signed sentence. `gloss` is space-separated; it and `signer` may be empty."""

    id: str
    signer: str = ""
    gloss: str = ""
    text: str = ""
    media: str = ""  # absolute, except in a plugin's result; empty if only the glosses are used
    start: float | None = None  # seconds into the media
    end: float | None = None
    part: str = ""  # its location in a file of many clips: a key, an HDF5 group, or frames `a:b`
    box: Box | None = field(default=None, repr=False)  # the signer's; stored digests hash the repr

    def build_error(self, cause: str) -> SltError:
        return SltError(f"{self.media} (clip {self.id}) {cause}")


def write_manifest(path: Path, clips: Sequence[Clip]) -> None:
    optional_columns = [
        name for name in OPTIONAL_COLUMNS if any(_format_cell(clip, name) for clip in clips)
    ]
    columns = [*MANIFEST_COLUMNS, *optional_columns]
    write_table(path, columns, ([_format_cell(clip, name) for name in columns] for clip in clips))


def read_manifest(path: Path) -> list[Clip]:
    clips: dict[str, Clip] = {}
    for row in read_table(path, MANIFEST_COLUMNS, ours=True):
        if row["id"] in clips:
            raise row.build_error(f"the id {row['id']} is used twice")
        clips[row["id"]] = _parse_clip(row)
    if not clips:
        raise SltError(f"the {path.stem} split is empty: {path} lists no clips")
    return list(clips.values())


def _format_cell(clip: Clip, column: str) -> str:
    value = getattr(clip, column)
    return "" if value is None else str(value)


def read_box(row: TableRow) -> Box | None:
    """Return the row's box, or None if the cell is empty or the column is missing."""
    cell = row["box"]
    try:
        return parse_box(cell) if cell.strip() else None
    except SltError as error:
        raise row.build_error(str(error)) from None


def _parse_clip(row: TableRow) -> Clip:
    try:
        start, end = (float(row[name]) if row[name] else None for name in ("start", "end"))
    except ValueError as error:
        raise row.build_error(str(error)) from None
    labels = row["id"], row["signer"], row["gloss"], row["text"]
    return Clip(*labels, row["media"], start, end, row["part"], read_box(row))

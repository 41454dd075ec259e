"""A user's own corpus: a table with a row per clip."""

import hashlib
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.corpus.manifest import Clip, read_box
from slt_fairseq.corpus.media_paths import has_frames
from slt_fairseq.corpus.reader_types import Corpus, CorpusReader, ReaderOptions
from slt_fairseq.corpus.readers.collect import ClipEntry, add_clips
from slt_fairseq.corpus.readers.file_search import resolve_unicode_path
from slt_fairseq.corpus.readers.grouped_splits import GROUPING_KEYS, draw_grouped_splits
from slt_fairseq.corpus.readers.splits import (
    SPLIT_ALIASES,
    parse_split,
    resolve_split_by,
)
from slt_fairseq.corpus.readers.times import check_unused_time_columns, read_times
from slt_fairseq.corpus.registry import CUSTOM_CORPUS, CorpusSpec, register_corpus
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import TableRow, read_table

_COLUMNS = ("id", "split", "signer", "gloss", "text", "media", "start", "end", "box")
_RECORDING_COLUMN = re.compile(r"(source_?video|source|video|recording)(_?(id|name|file|url))?")
_FILE_SUFFIX = re.compile(r"\.\d?[A-Za-z][A-Za-z\d]*$")  # not the .2 of a directory named take.2


class ClipRow(NamedTuple):
    row: TableRow
    clip: Clip


def read_corpus(path: Path, options: ReaderOptions) -> Corpus:
    """Return the clips of each split, in the table's order."""
    split_by = resolve_split_by(options, READER.description, GROUPING_KEYS)
    items = read_clip_rows(path, options)
    rows = [item.row for item in items]
    unused_columns = [
        c for c in dict.fromkeys(c for row in rows for c in row.cells) if c not in _COLUMNS
    ]
    if options.feats != "gloss" and not any(item.clip.start or item.clip.end for item in items):
        check_unused_time_columns(rows, unused_columns)
    corpus = Corpus(
        sources=[path.absolute()], own_split=True, is_drawn="split" not in rows[0].cells
    )
    recording_columns = list(filter(_RECORDING_COLUMN.fullmatch, unused_columns))
    unused_columns = [column for column in unused_columns if column not in recording_columns]
    corpus.recordings = {
        item.clip.id: [(c, value) for c in recording_columns if (value := clean_text(item.row[c]))]
        for item in items
    }
    if corpus.is_drawn:
        splits, note = _draw_table_splits(items, recording_columns, options)
        corpus.notes.append(note)
    elif options.split_by:
        raise SltError(f"{path} has a split column; remove it, or leave out --split_by {split_by}")
    else:
        splits = [parse_split(row) for row in rows]
    if any(unused_columns):
        corpus.log_messages.append(f"Ignored columns: {', '.join(filter(None, unused_columns))}.")
    entries = (
        ClipEntry(i.row.location, split, i.clip) for i, split in zip(items, splits, strict=True)
    )
    add_clips(corpus, entries, options)
    return corpus


def read_clip_rows(table: Path, options: ReaderOptions) -> list[ClipRow]:
    """Return the table's clips, without splits."""
    if table.is_dir():
        raise SltError(f"{table} is a directory; --corpus names the table that lists your clips")
    required_columns = (
        ["gloss"] if options.feats == "gloss" else ["media"] if options.needs_media else []
    )
    rows = list(read_table(table, [*required_columns, "text"]))
    if not rows:
        raise SltError(f"{table} lists no clips")
    if ("start" in rows[0].cells) != ("end" in rows[0].cells):
        raise SltError(f"{table} has only one of the columns start and end; add the other")
    items = []
    unnamed_counts: Counter[str] = Counter()
    for row, (start, end) in zip(rows, read_times(rows), strict=True):
        for column in ("media", "text", "id") if options.needs_media else ("text", "id"):
            if column in row.cells and not clean_text(row[column]):
                raise row.build_error(f"{column} is empty")
        signer, gloss, text = (clean_text(row[column]) for column in ("signer", "gloss", "text"))
        name = clean_text(row["id"]) or _derive_clip_id(row, start, end)
        if not name:
            if options.has_external_media:
                raise row.build_error(
                    "an id or a media name is needed to find this clip's features"
                )
            name = hashlib.sha256(f"{signer}\t{gloss}\t{text}".encode()).hexdigest()[:12]
            unnamed_counts[name] += 1
            name += f"-{unnamed_counts[name]}"
        media = resolve_media_path(row, options)
        clip = Clip(name, signer, gloss, text, media, start, end, box=read_box(row))
        items.append(ClipRow(row, clip))
    return items


def _derive_clip_id(row: TableRow, start: float | None, end: float | None) -> str:
    name = clean_text(_FILE_SUFFIX.sub("", row["media"].replace("\\", "/").rstrip("/")))
    if not name or (start is None and end is None):
        return name
    return f"{name}_{start or 0:.3f}-{'end' if end is None else f'{end:.3f}'}"


def resolve_media_path(row: TableRow, options: ReaderOptions) -> str:
    directory = row.path.absolute().parent
    path = directory / row["media"].replace("\\", "/")
    if not options.needs_media:
        return str(path) if row["media"] else ""
    media = resolve_unicode_path(directory / row["media"]) or resolve_unicode_path(path)
    if media is None:
        raise row.build_error(f"the media file {path} does not exist")
    if media.is_dir() and not has_frames(media):
        raise row.build_error(f"the directory {media} holds no images")
    return str(media)


def _draw_table_splits(
    items: list[ClipRow], columns: list[str], options: ReaderOptions
) -> tuple[list[str], str]:
    """Return each clip's split, grouped by the values in `columns`, and a note for the reports."""
    table = items[0].row.path
    for column in items[0].row.cells:
        if all(item.row.cells.get(column, "").lower() in SPLIT_ALIASES for item in items):
            raise SltError(f"{table}: the column {column!r} holds splits; name it split")
    entries = [ClipEntry(item.row.location, "", item.clip) for item in items]
    values = {column: [clean_text(item.row[column]) for item in items] for column in columns}
    splits, description = draw_grouped_splits(entries, options, table, values)
    return splits, f"The table has no split column, so {description}"


READER = CorpusReader("a table", read_corpus)
register_corpus(CUSTOM_CORPUS, CorpusSpec(READER))

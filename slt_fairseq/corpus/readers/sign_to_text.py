"""The TSV files of fairseq's sign_to_text task, in which How2Sign's features are published."""

import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_lookup import get_unique_candidate, index_media
from slt_fairseq.corpus.reader_types import Corpus, CorpusReader, ReaderOptions
from slt_fairseq.corpus.readers.collect import ClipEntry, add_clips
from slt_fairseq.corpus.readers.split_files import (
    find_split_file_sets,
    find_split_files,
    list_absent_split_files,
    read_first_line,
)
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import TableRow, read_table


def has_split_tables(path: Path) -> bool:
    return bool(find_split_file_sets(path, _is_table))


def read_corpus(path: Path, options: ReaderOptions) -> Corpus:
    files = find_split_files(path, _is_table)
    if options.needs_media and options.feats == "rgb":
        raise SltError(f"{files['train']} lists no video for --feats rgb; give --media the videos")
    corpus = Corpus(sources=list(files.values()), watched_paths=list_absent_split_files(files))
    directory = files["train"].parent
    get_index = cache(lambda: index_media(directory, corpus.watched_paths))
    entries = []
    for split, file in files.items():
        for row in map(_unescape_row, read_table(file, ["id", "signs_file", "translation"])):
            clip, error = _parse_clip(row)
            if options.feats == "gloss":
                error = ""
            # The publisher's path may lead through directories that cannot be entered here.
            elif options.needs_media and not os.path.isfile(clip.media):  # noqa: PTH113
                listed_path = Path(clip.media)
                candidates = get_index().get(clean_text(listed_path.stem), [])
                if media := get_unique_candidate(
                    [p for p in candidates if p.suffix == listed_path.suffix], clip.id
                ):
                    clip = replace(clip, media=media)
                else:
                    error = f"no media file, there or under {directory}"
                corpus.watched_paths.append(listed_path if media else directory / listed_path.name)
            entries.append(ClipEntry(row.location, split, clip, error))
    add_clips(corpus, entries, options, augmented=True)
    return corpus


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (".tsv", ".tab") and "signs_file" in read_first_line(path)


def _unescape_row(row: TableRow) -> TableRow:
    """Remove fairseq's backslash escapes, and the quotes that some exports put around cells."""
    cells = row.cells
    if row["id"].startswith('"'):
        cells = {name: re.sub(r'^"(.*)"$', r"\1", cell) for name, cell in cells.items()}
    return replace(row, cells={name: re.sub(r'\\(["\\])', r"\1", c) for name, c in cells.items()})


def _parse_clip(row: TableRow) -> tuple[Clip, str]:
    """Return the clip and its rejection reason, if any. Only .pose files get a frame range."""
    name, signer, gloss, text = (
        clean_text(row[c]) for c in ("id", "signer_id", "glosses", "translation")
    )
    clip = Clip(name, signer, gloss, text, str(row.path.parent / row["signs_file"]))
    if not clip.media.lower().endswith(".pose") or not (row["signs_offset"] + row["signs_length"]):
        return clip, ""
    offset, length = (
        _parse_frame_count(row, "signs_offset"),
        _parse_frame_count(row, "signs_length"),
    )
    if offset < 0 or length <= 0:
        return clip, f"signs_offset is {offset} and signs_length is {length}"
    return replace(clip, part=f"{offset}:{offset + length}"), ""


def _parse_frame_count(row: TableRow, column: str) -> int:
    if not (number := re.fullmatch(r"(-?\d{1,12})(\.0*)?", row[column])):
        raise row.build_error(f"{column} is {row[column]!r}; it must be a whole number of frames")
    return int(number[1])


READER = CorpusReader("fairseq's sign_to_text tables", read_corpus)

"""The continuous part of the Greek Sign Language dataset, from Zenodo or laid out for slrzoo."""

import re
from collections import defaultdict
from pathlib import Path

from slt_fairseq.corpus.manifest import SPLITS, Clip
from slt_fairseq.corpus.reader_types import Corpus, CorpusReader, ReaderOptions
from slt_fairseq.corpus.readers.collect import (
    ClipEntry,
    MediaLayout,
    add_clips,
    attach_media,
    reject_unlisted_clips,
)
from slt_fairseq.corpus.readers.file_search import find_annotations, require_file
from slt_fairseq.corpus.readers.splits import resolve_split_by
from slt_fairseq.corpus.registry import CorpusSpec, register_corpus
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import TableRow, read_lines, read_pipe_separated

_PUBLISHED_COUNTS = {
    "si": {"train": 8821, "dev": 588, "test": 881},
    "sd": {"train": 8189, "dev": 1063, "test": 1043},
}
_SPLIT_NOTES = {
    "si": "The SI split holds out a signer, not sentences.",
    "sd": "The SD split holds out gloss sequences, not signers.",
}
_SPLIT_FILES = {  # train, dev and test, in each naming
    "si": [[f"gsl_split_SI_{split}.csv" for split in SPLITS]],
    "sd": [
        [f"GSL-SD-{split}.txt" for split in ("train", "val", "test")],
        [f"GSL_SD_{split}.csv" for split in SPLITS],
    ],
}
_TRANSLATION_FILES = ("merged_continuous.csv", "annotations.csv")
_MEDIA_DIRECTORIES = ("", "GSL_continuous/", "GSL_continuous/GSL_continuous/")
_SPLIT_FILE_DIRECTORIES = (
    "GSL_split/GSL_continuous/",
    "GSL_split/GSL_split/GSL_continuous/",
    "files/GSL_continuous/",
    *_MEDIA_DIRECTORIES,
)
_MARKER_FILES = [
    prefix + names[0]
    for split_files in _SPLIT_FILES.values()
    for names in split_files
    for prefix in _SPLIT_FILE_DIRECTORIES
]
_CLIP_KEY = re.compile(r"(?:.*/)?(?P<id>\w+_(?P<signer>signer\d+)_\w+/sentences\d+)")
_MEDIA_LAYOUT = MediaLayout(
    directories=_MEDIA_DIRECTORIES,
    path_builders=[lambda _, key: key, lambda _, key: f"{key.partition('_')[0]}/{key}"],
    archives=[
        f"{scenario}{n}.zip" for scenario in ("health", "kep", "police") for n in range(1, 6)
    ],
)


def read_corpus(path: Path, options: ReaderOptions) -> Corpus:
    split_name = resolve_split_by(options, SPEC.title, list(_SPLIT_FILES))
    corpus = Corpus(footage=SPEC.video_metadata, published=dict(_PUBLISHED_COUNTS[split_name]))
    names_by_train_file = {names[0]: names for names in _SPLIT_FILES[split_name]}
    train_file = find_annotations(
        corpus,
        path,
        [prefix + name for name in names_by_train_file for prefix in _SPLIT_FILE_DIRECTORIES],
        ["GSL_split.zip"],
    )
    split_files = [train_file.with_name(name) for name in names_by_train_file[train_file.name]]
    corpus.sources += split_files[1:]
    names = [
        prefix + name
        for name in _TRANSLATION_FILES
        for prefix in (*_MEDIA_DIRECTORIES, "supplementary/")
    ]
    source = require_file(corpus, train_file.parent, names, ["supplementary.zip"])
    texts = _read_translations(source)

    entries = []
    for split, split_file in zip(SPLITS, split_files, strict=True):
        for row in read_pipe_separated(split_file, ["key", "gloss"]):
            name, signer = _parse_clip_key(row).group("id", "signer")
            translations = texts.get(name, set())
            error = {0: f"not in {source.name}", 1: ""}.get(len(translations), "two translations")
            gloss = clean_text(row["gloss"].rstrip(";"))
            clip = Clip(name, signer, gloss, min(translations, default=""), media="")
            entries.append(ClipEntry(row.location, split, clip, error))
    corpus.notes.append(_SPLIT_NOTES[split_name])
    add_clips(corpus, entries, options)
    reject_unlisted_clips(corpus, texts, entries, f"in no {split_name.upper()} list")
    if options.needs_media:
        attach_media(corpus, train_file.parent, _MEDIA_LAYOUT)
    return corpus


def _parse_clip_key(row: TableRow) -> re.Match[str]:
    match = _CLIP_KEY.fullmatch(clean_text(row["key"]))
    if match is None:
        raise row.build_error(
            f"{row['key']!r} is not a clip such as kep1_signer1_rep1_sentences/sentences0000"
        )
    return match


def _read_translations(source: Path) -> dict[str, set[str]]:
    """Return each key's translations. A line without a leading key continues the previous row."""
    records: list[tuple[int, str]] = []
    for number, line in enumerate(read_lines(source), 1):
        if records and not _CLIP_KEY.fullmatch(clean_text(line.partition("|")[0])):
            records[-1] = records[-1][0], records[-1][1] + line
        elif line.strip():
            records.append((number, line))
    texts = defaultdict(set)
    for number, record in records:
        cells = record.split("|")
        row = TableRow(source, number, {"key": cells[0]})
        if len(cells) != 3:
            raise row.build_error("this row, or the next, is not key|translation|glosses")
        texts[_parse_clip_key(row)["id"]].add(clean_text(cells[1].strip().strip('"')))
    return texts


SPEC = register_corpus(
    "gsl",
    CorpusSpec(
        CorpusReader(
            "GSL's own annotations", read_corpus, _MARKER_FILES, [_PUBLISHED_COUNTS["sd"]]
        ),
        title="GSL",
        lang="el",
        fps=30.0,
        published=_PUBLISHED_COUNTS["si"],
    ),
)

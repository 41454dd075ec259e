"""RWTH-PHOENIX-Weather 2014T, release v3."""

from pathlib import Path

from slt_fairseq.corpus.manifest import SPLITS, Clip
from slt_fairseq.corpus.reader_types import Corpus, CorpusReader, ReaderOptions
from slt_fairseq.corpus.readers.collect import ClipEntry, MediaLayout, add_clips, attach_media
from slt_fairseq.corpus.readers.file_search import find_annotations
from slt_fairseq.corpus.readers.splits import resolve_split_by
from slt_fairseq.corpus.registry import CorpusSpec, register_corpus
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.scoring_conventions import ScoringConventions
from slt_fairseq.text.table import TableRow, read_pipe_separated

_SPLIT_FILE_TEMPLATE = "PHOENIX-2014-T.{}.corpus.csv"
_SPLIT_FILE_DIRECTORIES = (
    "annotations/manual/",
    "PHOENIX-2014-T/annotations/manual/",
    "annotations/",
    "",
)
_MARKER_FILES = [
    directory + _SPLIT_FILE_TEMPLATE.format("train") for directory in _SPLIT_FILE_DIRECTORIES
]
_COLUMNS = ("name", "video", "start", "end", "speaker", "orth", "translation")
_MEDIA_LAYOUT = MediaLayout(
    directories=["features/fullFrame-210x260px", "fullFrame-210x260px"],
    path_builders=[
        lambda split, name: f"{split}/{name}"
    ],  # `video` names a level that does not exist
    archives=["phoenix-2014-T.v3.tar.gz", "../phoenix-2014-T.v3.tar.gz"],
)
# The edges of a fingerspelled unit, which may already be joined to others.
_UNIT_START, _UNIT_END = r"(?<![^ +])", r"(?![^ +])"
_GLOSS_RULES = (
    (r"\b__[^_ ]+__\b", ""),
    (r"\b(LOC|CL)-|-PLUSPLUS\b", ""),
    (r"(?<=[A-Z])RAUM\b", ""),
    (r"\bWIE AUSSEHEN\b", "WIE-AUSSEHEN"),
    (rf"{_UNIT_START}([A-Z]|SCH|NN) (?=[A-Z]{_UNIT_END})", r"\1+"),
    (rf"{_UNIT_START}([A-Z]) (?=NN{_UNIT_END})", r"\1+"),
)


def read_corpus(path: Path, options: ReaderOptions) -> Corpus:
    resolve_split_by(options, SPEC.title, ["official"])
    corpus = SPEC.create_corpus()
    directory = find_annotations(corpus, path, _MARKER_FILES, _MEDIA_LAYOUT.archives).parent
    split_files = {split: directory / _SPLIT_FILE_TEMPLATE.format(split) for split in SPLITS}
    corpus.sources = list(split_files.values())
    entries = (
        ClipEntry(row.location, split_name, _parse_clip(row))
        for split_name in SPLITS
        for row in read_pipe_separated(split_files[split_name], _COLUMNS)
    )
    add_clips(corpus, entries, options)
    if options.needs_media:
        attach_media(corpus, directory, _MEDIA_LAYOUT)
    return corpus


def _parse_clip(row: TableRow) -> Clip:
    name, signer, gloss, text = (
        clean_text(row[c]) for c in ("name", "speaker", "orth", "translation")
    )
    return Clip(name, signer, gloss, text, media="")


SPEC = register_corpus(
    "phoenix14t",
    CorpusSpec(
        CorpusReader("PHOENIX14T's own annotations", read_corpus, _MARKER_FILES),
        title="PHOENIX14T",
        lang="de",
        fps=25.0,
        y_scale=300 / 260,  # 210 x 300 frames were resized to 210 x 260
        frame_size=(210, 260),
        published={"train": 7096, "dev": 519, "test": 642},
        conventions=ScoringConventions(_GLOSS_RULES, both_dot_forms=True),
    ),
)

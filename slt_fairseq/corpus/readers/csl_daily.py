"""CSL-Daily."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.reader_types import Corpus, CorpusReader, ReaderOptions
from slt_fairseq.corpus.readers.collect import (
    ClipEntry,
    MediaLayout,
    add_clips,
    attach_media,
    reject_unlisted_clips,
)
from slt_fairseq.corpus.readers.file_search import find_annotations, require_file
from slt_fairseq.corpus.readers.splits import parse_split, resolve_split_by
from slt_fairseq.corpus.registry import CorpusSpec, register_corpus
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import read_pipe_separated

_MARKER_FILES = ("sentence_label/split_1.txt", "split_1.txt")

# In order of preference.
_ANNOTATION_FILES = ("csl2020ct_v2.pkl", "csl2020ct_v1.pkl", "video_map.txt")
_MAP_COLUMNS = ("index", "name", "length", "gloss", "char", "word", "postag")
_REVISIONS = {  # by the characters in dev and test
    (17304, 19288): "the original revision, as in the SignBT paper",
    (17255, 19239): "the corrected revision",
}
_MEDIA_LAYOUT = MediaLayout(
    directories=[
        "sentence/frames_512x512",
        "sentence_frames-512x512/frames_512x512",
        "sentence_frames-512x512",
        "frames_512x512",
        "sentence/images",
        "sentence",
        "sentence-crop",
    ],
    path_builders=[lambda _, name: name, lambda _, name: f"{name}.mp4"],
    archives=["csl-daily-frames-512x512.tar.gz", "csl-daily-frames-512x512.tar.gz_00"],
)


def read_corpus(path: Path, options: ReaderOptions) -> Corpus:
    resolve_split_by(options, SPEC.title, ["official"])
    corpus = SPEC.create_corpus()
    split_file = find_annotations(corpus, path, _MARKER_FILES)
    source = require_file(corpus, split_file.parent, _ANNOTATION_FILES)
    clips: dict[str, Clip] = {}
    for clip in _iterate_annotated_clips(source):
        if clips.setdefault(clip.id, clip) != clip:
            raise SltError(f"{source} annotates {clip.id} twice; restore it from the download")

    entries = []
    for row in read_pipe_separated(split_file, ["name", "split"]):
        name = clean_text(row["name"])
        error = "" if name in clips else f"not in {source.name}"
        clip = clips.get(name) or _build_clip(name, "", "")
        entries.append(ClipEntry(row.location, parse_split(row), clip, error))
    corpus.notes.append(f"The references come from {source.name}: {_describe_revision(entries)}.")
    add_clips(corpus, entries, options)
    reject_unlisted_clips(corpus, clips, entries, f"not in {split_file.name}")
    if options.needs_media:
        attach_media(corpus, split_file.parent, _MEDIA_LAYOUT)
    return corpus


def _iterate_annotated_clips(source: Path) -> Iterator[Clip]:
    if source.suffix == ".txt":
        for row in read_pipe_separated(source, _MAP_COLUMNS):
            yield _build_clip(row["name"], row["gloss"], row["char"])
        return
    from slt_fairseq.corpus.restricted_unpickler import load_pickle  # loads numpy

    content = load_pickle(source)
    try:
        for info in content["info"]:
            yield _build_clip(
                info["name"], " ".join(info["label_gloss"]), "".join(info["label_char"])
            )
    except LookupError, TypeError:
        raise SltError(
            f"{source} is not CSL-Daily's annotation file: it needs an `info` list with name, "
            "label_gloss and label_char"
        ) from None


def _build_clip(name: str, gloss: str, characters: str) -> Clip:
    name = clean_text(name)
    signer = name.partition("_")[2].partition("_")[0]  # of S000020_P0004_T00
    return Clip(name, signer, clean_text(gloss), clean_text(characters).replace(" ", ""), media="")


def _describe_revision(entries: list[ClipEntry]) -> str:
    characters: Counter[str] = Counter()
    for entry in entries:
        characters[entry.split] += len(entry.clip.text)
    dev, test = characters["dev"], characters["test"]
    revision = _REVISIONS.get((dev, test), "neither of the two known revisions")
    return f"{revision} ({dev:,} characters in dev and {test:,} in test)"


SPEC = register_corpus(
    "csl_daily",
    CorpusSpec(
        CorpusReader("CSL-Daily's own annotations", read_corpus, _MARKER_FILES),
        title="CSL-Daily",
        lang="zh",
        fps=30.0,
        frame_size=(512, 512),
        published={"train": 18401, "dev": 1077, "test": 1176},
    ),
)

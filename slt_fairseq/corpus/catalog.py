"""Selects the reader for a corpus's name and path. Importing it registers the built-in corpora.

The recipes' planner imports this module, so it loads no numpy.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from slt_fairseq.corpus.media_lookup import index_media, relocate_media
from slt_fairseq.corpus.media_paths import MediaKind, detect_media_kind, select_primary_media
from slt_fairseq.corpus.overlaps import check_overlaps
from slt_fairseq.corpus.reader_types import Corpus, CorpusReader, ReaderOptions
from slt_fairseq.corpus.readers import clip_function, custom, pickled, sign_to_text
from slt_fairseq.corpus.readers import csl_daily as csl_daily
from slt_fairseq.corpus.readers import gsl as gsl
from slt_fairseq.corpus.readers import lsat as lsat
from slt_fairseq.corpus.readers import phoenix14t as phoenix14t
from slt_fairseq.corpus.readers.file_search import contains_any_path
from slt_fairseq.corpus.readers.format_detection import find_reader
from slt_fairseq.corpus.readers.grouped_splits import draw_missing_splits
from slt_fairseq.corpus.registry import CORPORA as CORPORA
from slt_fairseq.corpus.registry import CUSTOM_CORPUS as CUSTOM_CORPUS
from slt_fairseq.corpus.registry import CorpusSpec
from slt_fairseq.corpus.registry import register_corpus as register_corpus
from slt_fairseq.errors import SltError


def read_corpus(path: Path, name: str, options: ReaderOptions, media: Path | None = None) -> Corpus:
    """Read the corpus `name` from a download, a table or published features, and check overlaps."""
    options = replace(options, has_external_media=media is not None, media=media)
    spec = CORPORA.get_entry(name)
    reader = _select_reader(path, spec)
    if reader is None:
        corpus = clip_function.read_corpus(spec, path, options)
        draw_missing_splits(corpus, options)
    elif reader is custom.READER:
        corpus = reader.read_corpus(path, options)
        if corpus.splits["test"]:  # a user's split without test is an error
            draw_missing_splits(corpus, options)
    elif reader is spec.read:
        corpus = _read_download(reader, path, options)
    else:
        corpus = _read_published_features(reader, spec, path, options)

    overlap_notes = check_overlaps(corpus)
    if options.feats == "gloss":
        for clips in corpus.splits.values():
            clips[:] = [replace(clip, media="", start=None, end=None, part="") for clip in clips]
    elif media:
        relocate_media(corpus, media)
        overlap_notes = check_overlaps(corpus)
    corpus.notes += overlap_notes
    if reader:
        lines = [f"Read {reader.description}:", *map(str, corpus.sources)]
        corpus.log_messages.insert(0, "\n  ".join(lines))
    return corpus


def is_custom_table(path: Path, name: str) -> bool:
    """Return whether `path` is read as the user's table."""
    return _select_reader(path, CORPORA.get_entry(name)) is custom.READER


def detect_feature_kind(path: Path, name: str, media: Path | None = None) -> str:
    """Return `imported` for arrays and pickles, whose keypoints still become poses, else `pose`."""
    spec = CORPORA.get_entry(name)
    reader = _select_reader(path, spec)
    if media.is_file() if media else reader is pickled.READER:
        return "imported"
    if reader is None or reader is custom.READER:
        options = ReaderOptions(has_external_media=media is not None)
        clips = (
            [row.clip for row in custom.read_clip_rows(path, options)]
            if reader
            else [entry.clip for entry in clip_function.read_entries(spec, path)]
        )
        corpus = Corpus({"train": clips})
        if media:
            relocate_media(corpus, media)
        kinds = {detect_media_kind(c.media, c.part) for c in corpus.clips if c.media} or {"video"}
    elif media:
        candidates = map(select_primary_media, index_media(media, []).values())
        kinds = _find_most_common_kind(chain.from_iterable(candidates)) or {"video"}
    elif reader is sign_to_text.READER:
        clips = reader.read_corpus(path, ReaderOptions(has_external_media=True)).clips
        kinds = _find_most_common_kind(Path(clip.media).name for clip in clips)
    else:
        return "pose"
    return "pose" if kinds & {"video", "frames", "pose"} else "imported"


def _find_most_common_kind(media: Iterable[Path | str]) -> set[MediaKind]:
    return {kind for kind, _ in Counter(map(detect_media_kind, media)).most_common(1)}


def _select_reader(path: Path, spec: CorpusSpec) -> CorpusReader | None:
    """Return None for a clip function. A download's annotations precede published features."""
    if not path.exists():
        raise SltError(f"the corpus {path} does not exist")
    if not isinstance(spec.read, CorpusReader):
        return None
    format_reader, marker_files = find_reader(path), spec.read.marker_files
    if format_reader and not (
        marker_files and path.is_dir() and contains_any_path(path, marker_files)
    ):
        return format_reader
    if spec.read is custom.READER and not path.is_file():
        raise SltError(
            f"{path} is a directory of no format that egs/custom reads; give a table with the "
            "columns media and text, or use the corpus's own recipe or --corpus_name"
        )
    return spec.read


def _read_download(reader: CorpusReader, path: Path, options: ReaderOptions) -> Corpus:
    format_reader = find_reader(path)
    if not format_reader:
        return reader.read_corpus(path, options)
    hint = (
        f"{path} can also be read as {format_reader.description}: for that, give --corpus one of "
        "those files"
    )
    try:
        corpus = reader.read_corpus(path, options)
    except SltError as error:
        raise SltError(f"{error}. {hint}") from None
    corpus.log_messages.append(f"{hint}.")
    return corpus


def _read_published_features(
    reader: CorpusReader, spec: CorpusSpec, path: Path, options: ReaderOptions
) -> Corpus:
    """Read `path`, and add the video metadata of `spec` and the counts of its closest split."""
    if options.split_by.lower() not in ("", "official"):
        raise SltError(
            f"{path} is read as {reader.description}, with the split that is in the files; leave "
            f"out --split_by {options.split_by}"
        )
    corpus = reader.read_corpus(path, options)
    draw_missing_splits(corpus, options)
    if isinstance(spec.read, CorpusReader) and spec.read is not custom.READER:
        y_scale = corpus.footage.y_scale if corpus.footage.y_scale != 1 else spec.y_scale
        corpus.footage = replace(spec.video_metadata, y_scale=y_scale)
        candidates, dev_count = (
            [spec.published, *spec.read.alternative_counts],
            len(corpus.splits["dev"]),
        )
        corpus.published = dict(
            min(candidates, key=lambda counts: abs(counts.get("dev", 0) - dev_count))
        )
        corpus.watched_paths += [path / name for name in spec.read.marker_files if path.is_dir()]
    return corpus


def check_splits_usable(corpus: Corpus, path: Path, feats: str) -> None:
    """Raise SltError if a split has no clips, or no glosses for `feats="gloss"`."""
    for split, clips in corpus.splits.items():
        if not clips:
            rejected = [entry for entry in corpus.rejected if entry.split == split]
            cause = (
                f"; {len(rejected):,} were rejected, such as {rejected[0].id}: {rejected[0].reason}"
                if rejected
                else ""
            )
            raise SltError(f"the {split} split is empty: {path} has no clip for it{cause}")
        if feats == "gloss" and not any(clip.gloss for clip in clips):
            raise SltError(f"--feats gloss needs glosses, and the {split} split of {path} has none")

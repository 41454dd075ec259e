"""Reads a corpus through a plugin's function, and validates the clips that it returns."""

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path

from slt_fairseq.corpus.box import parse_box
from slt_fairseq.corpus.manifest import SPLITS, Clip
from slt_fairseq.corpus.media_lookup import index_media
from slt_fairseq.corpus.media_paths import has_frames
from slt_fairseq.corpus.reader_types import Corpus, ReaderOptions
from slt_fairseq.corpus.readers.collect import ClipEntry, add_clips
from slt_fairseq.corpus.readers.file_search import resolve_unicode_path
from slt_fairseq.corpus.readers.grouped_splits import GROUPING_KEYS, draw_grouped_splits
from slt_fairseq.corpus.readers.splits import SPLIT_ALIASES, resolve_split_by
from slt_fairseq.corpus.registry import CorpusSpec
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.user_plugins import describe_plugin_error


def read_corpus(spec: CorpusSpec, path: Path, options: ReaderOptions) -> Corpus:
    """Read the clips of `spec`. A split that the function returns is treated as published."""
    path, corpus = path.absolute(), spec.create_corpus()
    corpus.log_messages.append(f"Read {spec.title} with its plugin:\n  {path}")
    if path.is_dir():
        index_media(path, corpus.source_directories)
    else:
        corpus.sources.append(path)
        corpus.watched_paths += (
            sorted(path.parent.glob(f"[!.]*{path.suffix}")) if path.suffix else []
        )
    entries = read_entries(spec, path)
    if entries[0].split:
        resolve_split_by(options, spec.title, ["official"])
    else:
        resolve_split_by(options, spec.title, GROUPING_KEYS)
        splits, description = draw_grouped_splits(entries, options, path)
        entries = [entry._replace(split=s) for entry, s in zip(entries, splits, strict=True)]
        corpus.own_split = corpus.is_drawn = True
        corpus.notes.append(f"The corpus has no split, so {description}")
    if options.needs_media:
        entries = [entry._replace(error=_find_media_error(entry.clip.media)) for entry in entries]
    add_clips(corpus, entries, options)
    return corpus


def read_entries(spec: CorpusSpec, path: Path) -> list[ClipEntry]:
    """Return the cleaned clips, with absolute media paths. Their split is empty if it is drawn."""
    assert callable(spec.read)
    path = path.absolute()
    try:
        result = spec.read(path)
        # Generators run here, so that their exceptions are reported as the plugin's.
        groups = (
            {key: _to_list(clips) for key, clips in result.items()}
            if isinstance(result, Mapping)
            else {"": _to_list(result)}
        )
    except Exception as error:
        cause = describe_plugin_error(error)
        raise SltError(f"corpus {spec.title} cannot read {path}: {cause}") from error

    root = path if path.is_dir() else path.parent
    entries = []
    for key, clips in groups.items():
        split = SPLIT_ALIASES.get(str(key).lower(), "")
        if isinstance(result, Mapping) and not split:
            raise SltError(
                f"corpus {spec.title} returned a dict with the key {key!r}; its keys must be "
                f"splits: {', '.join(SPLITS)}"
            )
        if not isinstance(clips, list):
            raise SltError(
                f"corpus {spec.title} returned {type(clips).__name__}{split and f' for {key}'}; "
                "its function must return a list of Clip objects, or a dict of such lists by split"
            )
        for index, clip in enumerate(clips):
            location = f"corpus {spec.title}, {key or 'clips'}[{index}]"
            entries.append(ClipEntry(location, split, _validate_clip(clip, root, location)))
    if not entries:
        raise SltError(f"corpus {spec.title} returned no clips for {path}")
    return entries


def _to_list(value: object) -> object:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value


def _validate_clip(clip: object, root: Path, location: str) -> Clip:
    """Return a cleaned copy of `clip`. An integer is converted to text, and None is empty."""
    if not isinstance(clip, Clip):
        raise SltError(f"{location}: expected a slt_fairseq.Clip, got {type(clip).__name__}")

    def get_text(field: str) -> str:
        value = getattr(clip, field)
        if not isinstance(value, str | Integral | os.PathLike | None):
            raise SltError(f"{location}: {field} must be a string, got {type(value).__name__}")
        return "" if value is None else str(value)

    def get_seconds(field: str) -> float | None:
        value = getattr(clip, field)
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise SltError(f"{location}: {field} must be None or seconds from 0 up, got {value!r}")
        return None if value is None else float(value)

    start, end = get_seconds("start"), get_seconds("end")
    if end is not None and end <= (start or 0):
        raise SltError(f"{location}: end={end:g} must be after start={start or 0:g}")
    if media := get_text("media"):
        media = str(resolve_unicode_path(root / media) or root / media)
    clip_id, signer, gloss, text = map(clean_text, map(get_text, ("id", "signer", "gloss", "text")))
    try:
        box = None if clip.box is None else parse_box(clip.box)
    except SltError as error:
        raise SltError(f"{location}: {error}") from None
    return Clip(clip_id, signer, gloss, text, media, start, end, get_text("part"), box)


def _find_media_error(media: str) -> str:
    if not media:
        return "no media path (see --media and --feats gloss)"
    path = Path(media)
    if not path.exists():
        return "no media file"
    return "no frames" if path.is_dir() and not has_frames(path) else ""

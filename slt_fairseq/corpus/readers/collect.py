"""Validates a corpus's clips, locates their media, and records the rejected ones."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_paths import has_frames
from slt_fairseq.corpus.reader_types import Corpus, ReaderOptions, RejectedClip
from slt_fairseq.corpus.readers.file_search import (
    format_unpack_hint,
    list_directory_and_parents,
    resolve_unicode_path,
)
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.limits import MAX_GLOSSES, MAX_SENTENCE_LENGTH

# From a clip's split and id to the relative path of its media.
MediaPathBuilder = Callable[[str, str], str]


class ClipEntry(NamedTuple):
    location: str  # the file and line that list the clip
    split: str
    clip: Clip
    error: str = ""  # the reader's reason to reject it, if any


@dataclass(frozen=True)
class MediaLayout:
    directories: Sequence[str]  # that may hold the clips, relative to the download's root
    path_builders: Sequence[MediaPathBuilder]
    archives: Sequence[str]  # in which the media are delivered


def add_clips(
    corpus: Corpus, entries: Iterable[ClipEntry], options: ReaderOptions, *, augmented: bool = False
) -> None:
    """Add or reject each clip. Only if `augmented` may an id repeat, for copies of one clip."""
    entry_by_id: dict[str, ClipEntry] = {}
    copy_count = 0
    for entry in entries:
        location, split, clip, error = entry
        if not clip.id:
            raise SltError(f"{location}: the id is empty")
        first = entry_by_id.setdefault(clip.id, entry)
        corpus.locations[clip.id] = first.location
        if first is not entry:
            if not (augmented and _is_copy(entry, first)):
                conflict = (
                    "used twice" if first.split == split else f"in both {first.split} and {split}"
                )
                raise SltError(f"{location}: the id {clip.id} is {conflict}; see {first.location}")
            copy_count += 1
        elif error:
            corpus.rejected.append(RejectedClip(clip.id, split, error, clip.media))
        elif reason := _find_text_error(clip, options):
            corpus.rejected.append(RejectedClip(clip.id, split, reason))
        else:
            corpus.splits[split].append(clip)
    if copy_count:
        corpus.notes.append(
            f"Rows that repeat an id, as augmented copies do, were left out: {copy_count:,}. "
            "Each clip has the text of its first row."
        )
    media_rejections = [rejected for rejected in corpus.rejected if rejected.media]
    if media_rejections and not corpus.clips:
        raise SltError(
            f"{corpus.sources[0] if corpus.sources else corpus.locations[media_rejections[0].id]}: "
            f"no clip has usable media, such as {media_rejections[0].media}; "
            "give --media the directory that holds them"
        )


def _is_copy(entry: ClipEntry, first: ClipEntry) -> bool:
    entry_key, first_key = ((e.split, e.clip.media, e.clip.part) for e in (entry, first))
    return entry_key == first_key and (entry.split == "train" or entry.clip.text == first.clip.text)


def _find_text_error(clip: Clip, options: ReaderOptions) -> str:
    if not clip.text:
        return "no translation"
    if len(clip.text) > MAX_SENTENCE_LENGTH:
        return (
            f"a translation of {len(clip.text):,} characters; the limit is {MAX_SENTENCE_LENGTH:,}"
        )
    if clip.gloss.count(" ") >= MAX_GLOSSES:
        return f"{len(clip.gloss.split()):,} glosses; the limit is {MAX_GLOSSES:,}"
    return "no glosses" if options.feats == "gloss" and not clip.gloss else ""


def reject_unlisted_clips(
    corpus: Corpus, annotated_ids: Iterable[str], entries: Iterable[ClipEntry], reason: str
) -> None:
    """Reject the annotated clips that no split lists."""
    unlisted = set(annotated_ids) - {entry.clip.id for entry in entries}
    corpus.rejected += [RejectedClip(name, "", reason) for name in sorted(unlisted)]


def attach_media(corpus: Corpus, base_directory: Path, layout: MediaLayout) -> None:
    """Set each clip's media path according to `layout`, and reject the clips without media."""
    clips = [(split, clip) for split, clips in corpus.splits.items() for clip in clips]
    if not clips:
        return
    for _, clip in clips:
        if {"", ".", ".."} & set(clip.id.replace("\\", "/").split("/")):
            raise SltError(f"{corpus.locations[clip.id]}: {clip.id!r} is not the name of a clip")
    names = [(split, clip.id) for split, clip in clips]
    directories = [
        base / name
        for base in list_directory_and_parents(base_directory)
        for name in layout.directories
    ]
    best_layout = _find_best_layout(directories, layout.path_builders, names)
    if best_layout:
        directory, build_path = best_layout
        corpus.splits = {split: [] for split in corpus.splits}
        for split, clip in clips:
            expected = directory / build_path(split, clip.id)
            media = resolve_unicode_path(expected)
            if media and (not media.is_dir() or has_frames(media)):
                corpus.splits[split].append(replace(clip, media=str(media)))
            else:
                reason = "no video" if expected.suffix == ".mp4" else "no frames"
                corpus.rejected.append(RejectedClip(clip.id, split, reason, str(expected)))
                corpus.watched_paths.append(expected.parent)
        if corpus.clips:
            # A more complete copy may appear in another of the directories.
            media_rejections = [(r.split, r.id) for r in corpus.rejected if r.media]
            samples = [
                build_path(*name)
                for build_path in layout.path_builders
                for name in names[:1] + media_rejections[:1]
            ]
            corpus.watched_paths += [
                candidate / sample for candidate in directories for sample in samples
            ]
            return
    example = Path(layout.directories[0], layout.path_builders[0](*names[0]))
    fix = format_unpack_hint(base_directory, layout.archives) or "put the media there"
    if any(clip.gloss for _, clip in clips):
        fix += ", or train on the glosses alone with --feats gloss"
    raise SltError(
        f"no clip has media: looked for {example} and the like in and above {base_directory}; {fix}"
    )


def _find_best_layout(
    directories: list[Path], path_builders: Sequence[MediaPathBuilder], clips: list[tuple[str, str]]
) -> tuple[Path, MediaPathBuilder] | None:
    """Return the directory and path builder that match the most clips, by top-level names."""
    top_level_names = [
        [build_path(*clip).split("/")[0] for clip in clips] for build_path in path_builders
    ]
    best, best_count = None, 0
    for directory in directories:
        if os.access(directory, os.R_OK) and directory.is_dir():
            entry_names = {clean_text(entry.name) for entry in directory.iterdir()}
            for build_path, names in zip(path_builders, top_level_names, strict=True):
                if (count := sum(name in entry_names for name in names)) > best_count:
                    best, best_count = (directory, build_path), count
    return best

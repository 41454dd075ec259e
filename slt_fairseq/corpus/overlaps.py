"""Checks for clips that share media, which is allowed within a split and a leak across splits."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.corpus.duplicates import find_duplicate_media
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_paths import detect_media_kind, get_file_identity, parse_frame_range
from slt_fairseq.corpus.reader_types import Corpus
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.text.cleaning import compute_sentence_key


class _Segment(NamedTuple):
    start: float
    end: float
    part: str  # the key in a file of many clips
    split: str
    clip: Clip

    @property
    def is_whole(self) -> bool:
        return (self.start, self.end) == (0, math.inf)


def check_overlaps(corpus: Corpus) -> list[str]:
    """Raise SltError for media in two splits, and return notes on other shared media.

    A published split is kept even if its files are copies or links; `corpus.copies` lists those.
    """
    segments = [
        _get_segment(split, clip)
        for split, clips in corpus.splits.items()
        for clip in clips
        if clip.media
    ]
    by_path = _group_by_media(
        segments, cache(lambda media: get_file_identity(media, follow_links=False))
    )
    by_content = by_path
    # Stage 2 finds the copies of whole files from their features, at no cost.
    if corpus.own_split or not all(segment.is_whole for segment in segments):
        by_content = _group_by_content(segments)

    for first, second in _find_overlaps(by_content if corpus.own_split else by_path):
        raise _build_error(corpus, first, second)
    for first, second in _find_overlaps(_group_by_recording(corpus, segments)):
        names = ", ".join(f"{c} {value!r}" for c, value in corpus.recordings[first.clip.id])
        raise SltError(
            f"{_build_error(corpus, first, second)}. Both rows have {names} and the same signer "
            "and sentence; if that column does not name one recording, rename it"
        )
    corpus.copies = sorted(
        {
            held_out.clip.id
            for pair in _find_overlaps(by_content)
            for held_out, other in (pair, pair[::-1])
            if other.split == "train"
        }
    )

    notes = []
    if shared_recordings := _list_shared_recordings(corpus, by_content):
        count = f"{len(shared_recordings):,} ({format_truncated_list(shared_recordings, 10)})"
        notes.append(f"Source videos with segments in more than one split: {count}.")
    if uncut_count := sum(
        len({s.clip.text for s in group if s.is_whole}) > 1 for group in by_content
    ):
        label = "Media that have several sentences and no times, so that each gets the whole file"
        notes.append(f"{label}: {uncut_count:,}.")
    return notes


def find_shared_footage(clips: list[Clip], others: list[Clip]) -> Iterator[tuple[Clip, Clip]]:
    """Yield each of `clips` with each of `others` that it overlaps in a file, or a copy of it."""
    segments = [_get_segment("clips", clip) for clip in clips]
    segments += [_get_segment("others", clip) for clip in others]
    for first, second in _find_overlaps(_group_by_content(segments)):
        yield (first.clip, second.clip) if first.split == "clips" else (second.clip, first.clip)


def _group_by_content(segments: list[_Segment]) -> list[list[_Segment]]:
    originals = find_duplicate_media(segment.clip.media for segment in segments)
    get_identity = cache(lambda m: get_file_identity(originals.get(m) or m, follow_links=True))
    return _group_by_media(segments, get_identity)


def _get_segment(split: str, clip: Clip) -> _Segment:
    frames = parse_frame_range(clip.part)
    if frames and detect_media_kind(clip.media, clip.part) in ("pose", "array"):
        return _Segment(*frames, "", split, clip)
    return _Segment(clip.start or 0, clip.end or math.inf, clip.part, split, clip)


def _group_by_media(
    segments: Iterable[_Segment], get_identity: Callable[[str], Hashable]
) -> list[list[_Segment]]:
    groups = defaultdict(list)
    for segment in segments:
        groups[get_identity(segment.clip.media), segment.part].append(segment)
    return list(groups.values())


def _group_by_recording(corpus: Corpus, segments: Iterable[_Segment]) -> list[list[_Segment]]:
    """Group timed segments by source video, signer and sentence, to find re-encoded copies.

    Times alone prove nothing, since two files may be different parts of their source video.
    """
    groups = defaultdict(list)
    for segment in (segment for segment in segments if not segment.is_whole):
        if names := corpus.recordings.get(segment.clip.id):
            key = tuple((column, name.casefold()) for column, name in names)
            groups[
                key, segment.clip.signer.casefold(), compute_sentence_key(segment.clip.text)
            ].append(segment)
    return list(groups.values())


def _find_overlaps(groups: Iterable[list[_Segment]]) -> Iterator[tuple[_Segment, _Segment]]:
    """Yield the overlapping segment pairs of different splits, each ordered by start."""
    for group in groups:
        active: defaultdict[str, list[_Segment]] = defaultdict(list)
        for segment in sorted(group, key=lambda segment: segment.start):
            for split in (split for split in active if split != segment.split):
                active[split] = [other for other in active[split] if other.end > segment.start]
                yield from ((other, segment) for other in active[split])
            active[segment.split].append(segment)


def _build_error(corpus: Corpus, first: _Segment, second: _Segment) -> SltError:
    copy_note = "" if first.clip.media == second.clip.media else f", as {first.clip.media}"
    times = "" if first.is_whole and second.is_whole else ", at overlapping times"
    return SltError(
        f"{corpus.locations[second.clip.id]}: {second.clip.media} is in {second.split} here and in "
        f"{first.split} at {corpus.locations[first.clip.id]}{times}{copy_note}; "
        "keep each clip in one split"
    )


def _list_shared_recordings(corpus: Corpus, groups: Iterable[list[_Segment]]) -> list[str]:
    """Return the source videos in several splits, named by column value or else by file."""
    splits = defaultdict(set)
    names: dict[tuple[str, str], str] = {}
    for split, clips in corpus.splits.items():
        for clip in clips:
            for column, name in corpus.recordings.get(clip.id, ()):
                splits[column, name.casefold()].add(split)
                names.setdefault((column, name.casefold()), name)
    shared_recordings = {key for key in splits if len(splits[key]) > 1}
    files = [
        Path(group[0].clip.media).name
        for group in groups
        if len({segment.split for segment in group}) > 1
        and not all(segment.is_whole for segment in group)
        and shared_recordings.isdisjoint(
            (column, name.casefold())
            for segment in group
            for column, name in corpus.recordings.get(segment.clip.id, ())
        )
    ]
    return sorted([*(names[key] for key in shared_recordings), *files])

"""Reads known sentence times from an SRT, WebVTT or ELAN file, or from a list."""

import math
import os
from collections.abc import Iterable
from numbers import Real
from pathlib import Path

from slt_fairseq.annotations.cues import read_cues
from slt_fairseq.annotations.eaf import EafDocument, Tier, read_eaf
from slt_fairseq.annotations.tiers import matches_any_pattern
from slt_fairseq.errors import SltError, format_truncated_list

SENTENCE_TIER_PATTERNS = ("*transl*", "*sentence*", "*utterance*", "text")

type SegmentSource = str | os.PathLike[str] | Iterable[tuple[float, float]]


def read_segment_times(
    source: SegmentSource, tier_name: str | None = None, media_name: str = ""
) -> list[tuple[float, float]]:
    """Return the distinct (start, end) pairs of `source` in seconds, sorted.

    In an ELAN file, `tier_name` selects the tier and `media_name` the link whose offset applies.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    name, suffix = path or "segments", path.suffix.lower() if path else ""
    if tier_name and suffix != ".eaf":
        raise SltError(f"a segments tier needs an ELAN file as segments, got {name}")
    pairs: Iterable[object]
    if not path:
        if not isinstance(source, Iterable):
            raise SltError(f"segments must be a path or (start, end) pairs, got {source!r:.60}")
        pairs = source
    elif not path.is_file():
        raise SltError(f"the segments file {path} does not exist")
    elif suffix in (".srt", ".vtt"):
        pairs = [(cue.start / 1000, cue.end / 1000) for cue in read_cues(path)]
    elif suffix == ".eaf":
        document = read_eaf(path)
        origin = _find_time_origin(document, media_name)
        pairs = [
            ((start + origin) / 1000, (end + origin) / 1000)
            for start, end in _select_tier_times(document, tier_name)
        ]
    else:
        raise SltError(f"the segments file {path} must be an .srt, .vtt or .eaf file")
    if not (times := sorted({_validate_pair(pair, name) for pair in pairs})):
        raise SltError(f"{name} holds no sentence times")
    return times


def _validate_pair(pair: object, name: object) -> tuple[float, float]:
    values = tuple(pair) if isinstance(pair, Iterable) else ()
    if len(values) == 2 and all(isinstance(value, Real) for value in values):
        start, end = map(float, values)
        if 0 <= start < end < math.inf:
            return start, end
    raise SltError(
        f"{name}: a segment must be (start, end) in seconds with 0 <= start < end, got {pair!r:.60}"
    )


def _select_tier_times(document: EafDocument, tier_name: str | None) -> list[tuple[float, float]]:
    """Return the times, in milliseconds, of the one tier that holds the sentences."""
    tiers = [tier for tier in document.tiers if tier.annotations]
    if not tiers:
        return []
    if tier_name:
        candidates = [tier for tier in tiers if matches_any_pattern(tier.name, [tier_name])]
    else:
        candidates = [t for t in tiers if matches_any_pattern(t.name, SENTENCE_TIER_PATTERNS)]
        candidates = candidates or [tier for tier in tiers if not tier.ancestors]
    if len(set(map(_get_tier_times, candidates))) != 1:
        listing = format_truncated_list([f"{t.name!r} ({len(t.annotations):,})" for t in tiers])
        raise SltError(
            f"{document.path}: name one tier of sentences with --segments-tier; the tiers, with "
            f"their numbers of annotations, are {listing}"
        )
    if not all(annotation.is_exact for annotation in candidates[0].annotations):
        raise SltError(
            f"{document.path}: the tier {candidates[0].name!r} has annotations without times of "
            "their own; align them in ELAN, or name another tier with --segments-tier"
        )
    return list(_get_tier_times(candidates[0]))


def _get_tier_times(tier: Tier) -> frozenset[tuple[float, float]]:
    return frozenset((annotation.start, annotation.end) for annotation in tier.annotations)


def _find_time_origin(document: EafDocument, media_name: str) -> int:
    """Return the milliseconds of the media at which the annotations' time begins."""
    stem = Path(media_name).stem
    links = [link for link in document.links if Path(link.name).stem == stem] or document.links
    origins = {link.origin for link in links} or {0}
    if len(origins) > 1:
        raise SltError(
            f"{document.path} links media with different time offsets; name the input as one of "
            f"them: {format_truncated_list([link.name for link in links])}"
        )
    return origins.pop()

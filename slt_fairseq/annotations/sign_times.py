"""Converts the times of a sentence's gloss annotations to sign boundaries."""

from slt_fairseq.annotations.clip_records import ClipRecord
from slt_fairseq.annotations.eaf import Annotation
from slt_fairseq.annotations.glosses import overlaps_by_half
from slt_fairseq.annotations.sentences import ImportStatistics, TimedSign


def compute_sign_times(
    glosses: list[Annotation], clip: ClipRecord, statistics: ImportStatistics
) -> tuple[TimedSign, ...]:
    """Return disjoint signs inside `clip`, timed from its start. `glosses` are sorted by start."""
    timed = [gloss for gloss in glosses if gloss.is_exact]
    statistics.record_dropped("signs", "without times of their own", len(glosses) - len(timed))
    sequential = _remove_held_signs(timed)
    statistics.record_dropped("signs", "held during another sign", len(timed) - len(sequential))
    starts, ends = [round(g.start) for g in sequential], [round(g.end) for g in sequential]
    for index in range(1, len(sequential)):
        if ends[index - 1] > starts[index]:
            ends[index - 1] = starts[index] = (ends[index - 1] + starts[index]) // 2
    signs = []
    for gloss, start, end in zip(sequential, starts, ends, strict=True):
        start = max(start, clip.start)
        end = clip.last_frame_end if end >= clip.end else min(end, clip.last_frame_end)
        if start < min(end, clip.end):
            signs.append(TimedSign(gloss.value, start - clip.start, end - clip.start))
    statistics.record_dropped("signs", "without duration in the clip", len(sequential) - len(signs))
    return tuple(signs)


def _remove_held_signs(glosses: list[Annotation]) -> list[Annotation]:
    """Of two glosses that overlap for half of the shorter one, keep only the shorter."""
    kept: list[Annotation] = []
    for gloss in glosses:
        if not kept or not overlaps_by_half(kept[-1], gloss):
            kept.append(gloss)
        elif gloss.end - gloss.start < kept[-1].end - kept[-1].start:
            kept[-1] = gloss
    return kept

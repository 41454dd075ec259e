"""Merges the gloss tiers of a signer's hands into one sequence for each sentence."""

from bisect import bisect_right
from dataclasses import replace

from slt_fairseq.annotations.eaf import Annotation, Tier
from slt_fairseq.annotations.sentences import ImportStatistics, TimedSentence

MAX_SIGN_DURATION_MS = 1000  # a longer sign is truncated to this when its midpoint is computed


def assign_glosses(
    sentences: list[Annotation], tiers: list[Tier], statistics: ImportStatistics
) -> list[list[Annotation]]:
    """Return the glosses of each of `sentences`, which must be sorted by start."""
    starts = [sentence.start for sentence in sentences]
    gloss_sequences: list[list[Annotation]] = [[] for _ in sentences]
    for sign, end in _merge_hands(tiers, statistics):
        midpoint = sign.start + min(sign.end - sign.start, MAX_SIGN_DURATION_MS) / 2
        index = bisect_right(starts, midpoint) - 1
        if index >= 0 and midpoint <= sentences[index].end:
            gloss_sequences[index].append(sign._replace(end=end))
        else:
            statistics.record_dropped("glosses", "outside the sentences")
    return gloss_sequences


def normalize_gloss_spaces(
    sentences: list[TimedSentence], statistics: ImportStatistics
) -> list[TimedSentence]:
    """Replace spaces with _, unless most sentences have all their glosses in one annotation."""
    glossed = [sentence.glosses for sentence in sentences if sentence.glosses]
    gloss_sequences = [glosses[0] for glosses in glossed if len(glosses) == 1 and " " in glosses[0]]
    if 2 * len(gloss_sequences) > len(glossed):
        statistics.add_note(
            "Most sentences have one gloss annotation, so spaces part the glosses",
            gloss_sequences[0],
        )
        statistics.record_dropped(
            "signs", "without times of their own", sum(len(s.signs) for s in sentences)
        )
        return [replace(s, glosses=tuple(" ".join(s.glosses).split()), signs=()) for s in sentences]
    return [
        replace(
            s,
            glosses=tuple(gloss.replace(" ", "_") for gloss in s.glosses),
            signs=tuple(sign._replace(gloss=sign.gloss.replace(" ", "_")) for sign in s.signs),
        )
        for s in sentences
    ]


def overlaps_by_half(earlier: Annotation, later: Annotation) -> bool:
    """Return whether two annotations overlap for at least half the shorter duration."""
    min_duration = min(earlier.end - earlier.start, later.end - later.start)
    return 2 * (min(earlier.end, later.end) - later.start) >= min_duration


def _merge_hands(tiers: list[Tier], statistics: ImportStatistics) -> list[tuple[Annotation, float]]:
    """Return the signs by start time, a two-handed one once, each with its later hand's end."""
    entries = []
    for tier in tiers:
        for sign in tier.annotations:
            if not sign.value:
                statistics.record_dropped("glosses", "empty")
            elif not sign.has_times:
                statistics.record_dropped("glosses", "without times")
            else:
                entries.append((sign, tier))
    signs: list[Annotation] = []
    merged_ends: list[float] = []
    active_tiers: dict[int, set[Tier]] = {}  # by index in `signs`
    for sign, tier in sorted(entries, key=lambda entry: entry[0].start):
        active_tiers = {n: each for n, each in active_tiers.items() if signs[n].end > sign.start}
        for index, sign_tiers in active_tiers.items():
            other = signs[index]
            if (
                tier not in sign_tiers
                and other.value == sign.value
                and overlaps_by_half(other, sign)
            ):
                sign_tiers.add(tier)
                merged_ends[index] = max(merged_ends[index], sign.end if sign.is_exact else 0)
                statistics.record_dropped("glosses", "as the second hand of a two-handed sign")
                break
        else:
            active_tiers[len(signs)] = {tier}
            signs.append(sign)
            merged_ends.append(sign.end)
    return list(zip(signs, merged_ends, strict=True))

"""Word alignment between glosses and words, from their co-occurrence in sentences."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.sentences.segmentation import CharacterSpan, Segmenter
from slt_fairseq.text.cleaning import compute_sentence_key
from slt_fairseq.text.unspaced_scripts import has_unspaced_script

MIN_LINK_COUNT = 2  # sentences that must link a gloss and a word
MIN_DICE_COEFFICIENT = 0.3  # twice their links, over the sum of their sentence counts
MIN_LINK_FRACTION = 0.5  # of a word's sentences, in which it is linked to that gloss
MAX_UNSPACED_WORD_UNITS = 4  # units in a word of a script without spaces
NEIGHBOUR_LENGTH = 6  # code points used as a neighbour, if word boundaries are inferred

_PUNCTUATION = '.,;:!?¿¡…"“”„«»()·;'
_SPACED_TOKEN = re.compile(rf"[^\s{_PUNCTUATION}]+(?:[.,:]\d+)*|\S")


class WordCandidate(NamedTuple):
    start: int
    end: int
    units: list[str]  # the word, or its units in a script without spaces
    before: str
    after: str


class GlossWordLink(NamedTuple):
    """Aligns the gloss at `position` in a pair with characters `start` to `end` of its text."""

    position: int
    start: int
    end: int
    gloss: str
    word: str
    before: str  # the word or punctuation mark to its left, or empty
    after: str


def find_links(pairs: Sequence[GlossTextPair]) -> list[list[GlossWordLink]]:
    """Return the links of each of the distinct `pairs` that meet the corpus-level thresholds."""
    texts = [pair.text for pair in pairs]
    segmenter = Segmenter(texts) if has_unspaced_script(texts) else None
    words = [_select_unique_items(iterate_word_candidates(text, segmenter)) for text in texts]
    glosses = [
        _select_unique_items((gloss, index) for index, gloss in enumerate(pair.gloss.split()))
        for pair in pairs
    ]
    gloss_counts = Counter(gloss for items in glosses for gloss in items)
    word_counts = Counter(word for items in words for word in items)

    def compute_dice(count: int, gloss: str, word: str) -> float:
        return 2 * count / (gloss_counts[gloss] + word_counts[word])

    def can_reach_thresholds(gloss: str, word: str) -> bool:
        max_count = min(gloss_counts[gloss], word_counts[word])
        return (
            max_count >= MIN_LINK_COUNT
            and compute_dice(max_count, gloss, word) >= MIN_DICE_COEFFICIENT
        )

    cooccurrence_counts = Counter(
        (gloss, word)
        for pair_glosses, pair_words in zip(glosses, words, strict=True)
        for gloss in pair_glosses
        for word in pair_words
        if can_reach_thresholds(gloss, word)
    )
    scores = {
        key: score
        for key, count in cooccurrence_counts.items()
        if (score := compute_dice(count, *key)) >= MIN_DICE_COEFFICIENT
    }
    links = [
        _run_competitive_linking(*sides, scores)
        for sides in zip(pairs, glosses, words, strict=True)
    ]
    link_counts = Counter((link.gloss, link.word.casefold()) for items in links for link in items)
    accepted_links = {
        (gloss, word)
        for (gloss, word), count in link_counts.items()
        if count >= max(MIN_LINK_COUNT, MIN_LINK_FRACTION * word_counts[word])
        and compute_dice(count, gloss, word) >= MIN_DICE_COEFFICIENT
    }
    return [
        [link for link in items if (link.gloss, link.word.casefold()) in accepted_links]
        for items in links
    ]


def find_unit_spans(text: str, segmenter: Segmenter | None) -> list[CharacterSpan]:
    """Return the spans of the words and punctuation marks, or of the units of `segmenter`."""
    if segmenter:
        return list(segmenter.find_units(text))
    return [match.span() for match in _SPACED_TOKEN.finditer(text)]


def iterate_word_candidates(
    text: str, segmenter: Segmenter | None
) -> Iterator[tuple[str, WordCandidate]]:
    """Yield the case-folded form and the span of each candidate word."""
    units = find_unit_spans(text, segmenter)
    max_unit_count = MAX_UNSPACED_WORD_UNITS if segmenter else 1
    forms = ["", *(text[start:end] for start, end in units), ""]
    for first, (start, _) in enumerate(units):
        for last in range(first, min(first + max_unit_count, len(units))):
            if not compute_sentence_key(forms[last + 1]):  # punctuation
                break
            end, word_units = units[last][1], forms[first + 1 : last + 2]
            before, after = forms[first], forms[last + 2]
            if segmenter and segmenter.infers_boundaries:  # one unit may be a single letter
                before, after = text[:start][-NEIGHBOUR_LENGTH:], text[end:][:NEIGHBOUR_LENGTH]
            yield text[start:end].casefold(), WordCandidate(start, end, word_units, before, after)


def _select_unique_items[T](items: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Return the items whose key occurs once. Repeated keys cannot be aligned reliably."""
    item_list = list(items)
    counts = Counter(key for key, _ in item_list)
    return {key: value for key, value in item_list if counts[key] == 1}


def _run_competitive_linking(
    pair: GlossTextPair,
    glosses: dict[str, int],
    words: dict[str, WordCandidate],
    scores: dict[tuple[str, str], float],
) -> list[GlossWordLink]:
    """Link greedily by score, using each gloss and character at most once (Melamed 2000).

    Ties go to the word whose first and last units score highest, then the longer, then the nearer.
    """
    gloss_count, candidates = len(pair.gloss.split()), []
    for (gloss, position), (form, word) in product(glosses.items(), words.items()):
        if score := scores.get((gloss, form)):
            start, end, units, before, after = word
            edge_score = min(scores.get((gloss, units[index].casefold()), 0) for index in (0, -1))
            distance = abs((position + 0.5) / gloss_count - (start + end) / 2 / len(pair.text))
            link = GlossWordLink(position, start, end, gloss, pair.text[start:end], before, after)
            candidates.append((-score, -edge_score, -len(units), distance, link))
    links: list[GlossWordLink] = []
    for *_, candidate in sorted(candidates):
        if all(
            candidate.gloss != link.gloss
            and (candidate.end <= link.start or link.end <= candidate.start)
            for link in links
        ):
            links.append(candidate)
    return sorted(links, key=lambda link: link.start)

"""Units: the lemmas and phrases of the training text that may each have a sign."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slt_fairseq.discovery.words import StemIndex, create_lemmatizer, resolve_overlaps, split_words
from slt_fairseq.text.unspaced_scripts import has_unspaced_script

MIN_CLIP_COUNT = 4  # training clips that hold a candidate
MAX_CLIP_FRACTION = 0.95  # a word of more clips than this says nothing about any of them
MAX_UNIT_COUNT = 4000  # bounds the cost of an update
MIN_PHRASE_FRACTION = 0.9  # of the occurrences of each of two terms, in which they are adjacent
PHRASE_PASS_COUNT = 2  # each may double the length of a phrase


class Term(NamedTuple):
    """A word or a fixed phrase of one sentence."""

    lemma: str
    form: str


type Sentence = list[Term]


class TermSplitter:
    """Splits text into terms. Words that are nearly always adjacent in training form one term."""

    def __init__(self, training_texts: Sequence[str], lang: str) -> None:
        self._lemmatize = create_lemmatizer(lang)
        self._separator = "" if has_unspaced_script(training_texts) else " "
        self._word_counts: Counter[str] = Counter()  # only for a script without spaces
        if not self._separator:
            self._word_counts.update(w for text in set(training_texts) for w in split_words(text))
        self._phrases: list[set[tuple[str, str]]] = []
        sentences = [self.split_terms(text) for text in dict.fromkeys(training_texts)]
        for _ in range(PHRASE_PASS_COUNT):
            self._phrases.append(_find_phrases(sentences))
            sentences = [self._join_phrases(terms, self._phrases[-1]) for terms in sentences]

    def split_terms(self, text: str) -> Sentence:
        words = split_words(text)
        if self._word_counts:
            words = resolve_overlaps(words, self._word_counts)
        terms = [Term(self._lemmatize(word), word) for word in words]
        for phrases in self._phrases:
            terms = self._join_phrases(terms, phrases)
        return terms

    def _join_phrases(self, terms: Sentence, phrases: set[tuple[str, str]]) -> Sentence:
        joined: Sentence = []
        for term in terms:
            if joined and (joined[-1].lemma, term.lemma) in phrases:
                term = Term(*map(self._separator.join, zip(joined.pop(), term, strict=True)))
            joined.append(term)
        return joined


def _find_phrases(sentences: Sequence[Sentence]) -> set[tuple[str, str]]:
    lemma_lists = [[term.lemma for term in terms] for terms in sentences]
    counts = Counter(lemma for lemmas in lemma_lists for lemma in lemmas)
    pair_counts = Counter(pair for lemmas in lemma_lists for pair in pairwise(lemmas))
    return {
        (first, second)
        for (first, second), count in pair_counts.items()
        if count >= max(MIN_CLIP_COUNT, MIN_PHRASE_FRACTION * max(counts[first], counts[second]))
    }


@dataclass(frozen=True)
class UnitInventory:
    """Maps lemmas to unit indices. Several lemmas share a unit if they have the same sign."""

    unit_by_lemma: Mapping[str, int]

    @property
    def unit_count(self) -> int:
        return max(self.unit_by_lemma.values(), default=-1) + 1

    def encode(self, sentence: Sentence) -> np.ndarray:
        """Return the sentence's units, with repetitions."""
        units = (self.unit_by_lemma.get(term.lemma, -1) for term in sentence)
        return np.array([unit for unit in units if unit >= 0], np.int64)

    def remap(self, new_units: np.ndarray) -> UnitInventory:
        """Return an inventory in which unit i is `new_units[i]`, or absent if that is negative."""
        items = ((lemma, int(new_units[unit])) for lemma, unit in self.unit_by_lemma.items())
        return UnitInventory({lemma: unit for lemma, unit in items if unit >= 0})

    def add_related_lemmas(self, lemmas: Iterable[str]) -> UnitInventory:
        """Return an inventory in which each of `lemmas` has the unit that shares its stem."""
        index = StemIndex(self.unit_by_lemma.items())
        related = {lemma: units[0] for lemma in lemmas if (units := index.find_items(lemma))}
        return UnitInventory({**related, **self.unit_by_lemma})


def select_candidates(sentences: Sequence[Sentence]) -> UnitInventory:
    """Return one unit for each lemma that is frequent enough, most frequent first.

    No signing can separate lemmas that occur in exactly the same clips, such as a noun and its
    classifier, so only the longest of them is a candidate.
    """
    clips_by_lemma: defaultdict[str, list[int]] = defaultdict(list)
    for clip, terms in enumerate(sentences):
        for lemma in dict.fromkeys(term.lemma for term in terms):
            clips_by_lemma[lemma].append(clip)
    lemma_by_clips = {
        tuple(clips): lemma
        for lemma, clips in sorted(clips_by_lemma.items(), key=lambda item: len(item[0]))
        if MIN_CLIP_COUNT <= len(clips) <= MAX_CLIP_FRACTION * len(sentences)
    }
    ranked = sorted(lemma_by_clips, key=len, reverse=True)[:MAX_UNIT_COUNT]
    return UnitInventory({lemma_by_clips[clips]: unit for unit, clips in enumerate(ranked)})


def choose_gloss(term_counts: Counter[Term]) -> str:
    """Return the most frequent term's lemma in upper case, or its form if the lemma is rare.

    A lemmatiser without context may choose a rare reading, such as the verb florar for flores.
    """
    (lemma, form), count = term_counts.most_common(1)[0]
    name = lemma if 2 * term_counts[Term(lemma, lemma)] >= count else form
    return "_".join(name.upper().split())

"""The leak check: finds dev and test sentences in lines of synthetic text.

docs/audit.md states the rules. Every source of text and the audit use this one implementation.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, filterfalse, pairwise
from typing import Self

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.sentences.leak_tokens import (
    Tokens,
    estimate_word_count,
    get_filler_words,
    strip_annotations,
    tokenize_text,
)
from slt_fairseq.text.cleaning import compute_sentence_key
from slt_fairseq.text.normalizer import TextNormalizer

MIN_WORD_COUNT = 4  # a shorter sentence is a stock phrase
STOCK_PHRASE_FREQUENCY = 3  # so is one that this many distinct training sentences contain
LONG_WORD_COUNT = 8  # from this length, any short insertion or one deletion counts as a filler
MAX_FILLER_TOKENS = 3  # of one insertion
MIN_DELIMITED_WORD_COUNT = 3  # a sentence this short is still found between punctuation

_SENTENCE_END = re.compile(r"[.!?:;)。！？：；）؟।។။]+")


@dataclass(frozen=True, eq=False)
class _SentencePattern:
    """One normalised form of a held-out sentence, to be searched for inside lines."""

    sentence: str
    tokens: Tokens
    key: str  # the tokens joined, so that spacing does not matter
    is_long: bool


class LeakDetector:
    """Finds the `held_out` sentences, apart from those in `train`, in lines of text."""

    def __init__(self, train: Iterable[str], held_out: Iterable[str], lang: str) -> None:
        train = set(train)
        self.style = TextNormalizer.from_sentences(train, lang)
        self._fillers = get_filler_words(lang)
        self._train_keys = set(map(compute_sentence_key, train))
        train_tokens = list(map(tokenize_text, train))
        self._vocabulary = set(chain.from_iterable(train_tokens))

        # Each maps a whole line's key to the held-out sentences that it matches.
        self._exact_keys: defaultdict[str, set[str]] = defaultdict(set)
        self._normalized_keys: defaultdict[str, set[str]] = defaultdict(set)
        self._shortened_keys: defaultdict[str, set[str]] = defaultdict(set)
        self._delimited_keys: defaultdict[str, set[str]] = defaultdict(set)  # or a part's key
        patterns = []
        full_keys = {"", *map("".join, train_tokens)}
        known_keys = full_keys | {
            "".join(form) for text in train for form in self._normalize_spellings(text)
        }
        for sentence in set(held_out):
            normalized = self.style.normalize(sentence)
            for key in {
                compute_sentence_key(sentence),
                compute_sentence_key(normalized),
            } - self._train_keys:
                self._exact_keys[key].add(sentence)
            if compute_sentence_key(sentence) in self._train_keys:
                continue
            # A sentence may be absent from train even though its form without fillers is present.
            full_forms = tokenize_text(sentence), tokenize_text(normalized)
            for tokens in self._normalize_spellings(sentence, normalized):
                if (key := "".join(tokens)) in (full_keys if tokens in full_forms else known_keys):
                    continue
                word_count = estimate_word_count(tokens)
                self._normalized_keys[key].add(sentence)
                if word_count >= LONG_WORD_COUNT:
                    for shortened in (
                        set(_iterate_deletion_keys(tokens, range(len(tokens)))) - known_keys
                    ):
                        self._shortened_keys[shortened].add(sentence)
                if word_count >= MIN_WORD_COUNT:
                    patterns.append(
                        _SentencePattern(sentence, tokens, key, word_count >= LONG_WORD_COUNT)
                    )
                elif word_count >= MIN_DELIMITED_WORD_COUNT and (
                    sum(key in train_key for train_key in full_keys) < STOCK_PHRASE_FREQUENCY
                ):
                    self._delimited_keys[key].add(sentence)
        self._index = _index_patterns(patterns, train_tokens)
        self._indexed_bigrams = frozenset(self._index)

    @classmethod
    def from_data(cls, data: DataDirectory) -> Self:
        held_out = (clip.text for split in ("dev", "test") for clip in data.read_clips(split))
        return cls((clip.text for clip in data.read_clips("train")), held_out, data.lang)

    def find_exact_matches(self, *spellings: str) -> set[str]:
        """Return the held-out sentences equal to a line. This suffices for text made from train."""
        return {
            sentence
            for text in spellings
            for sentence in self._exact_keys.get(compute_sentence_key(text), ())
        }

    def find_leaks(self, *spellings: str) -> set[str]:
        """Return the held-out sentences in a line, given as its raw and normalised spellings."""
        leaks = self.find_exact_matches(*set(spellings))
        for tokens in self._normalize_spellings(*spellings):
            key = "".join(tokens)
            leaks.update(self._normalized_keys.get(key, ()), self._shortened_keys.get(key, ()))
            if not self._vocabulary.issuperset(tokens):
                unknown_indices = [
                    index for index, token in enumerate(tokens) if token not in self._vocabulary
                ]
                # The cap keeps the cost linear in the length of the line.
                for shortened in _iterate_deletion_keys(
                    tokens, unknown_indices[:MAX_FILLER_TOKENS]
                ):
                    leaks.update(self._normalized_keys.get(shortened, ()))
            for bigram in self._indexed_bigrams.intersection(pairwise(tokens)):
                for pattern in self._index[bigram]:
                    if self._contains_pattern(tokens, key, pattern):
                        leaks.add(pattern.sentence)
        for text in spellings if self._delimited_keys else ():
            if len(parts := _SENTENCE_END.split(text)) > 1:
                for tokens in self._normalize_spellings(*parts):
                    leaks.update(self._delimited_keys.get("".join(tokens), ()))
        if leaks and not self._train_keys.isdisjoint(map(compute_sentence_key, spellings)):
            return self.find_exact_matches(*spellings)  # a training sentence is not a leak
        return leaks

    def find_leaks_in_pool(self, lines: Iterable[str], from_train: Container[str] = ()) -> set[str]:
        """Return the held-out sentences in `lines`. Those in `from_train` must match exactly."""
        leaks = (
            self.find_exact_matches(text) if text in from_train else self.find_leaks(text)
            for text in lines
        )
        return set(chain.from_iterable(leaks))

    def _normalize_spellings(self, *spellings: str) -> set[Tokens]:
        """Return the tokens of each spelling, with and without its annotations and fillers."""
        forms = set()
        for text in set(map(str.lower, spellings)):
            tokens, stripped = tokenize_text(text), strip_annotations(text)
            content = tokens if stripped == text else tokenize_text(stripped)
            forms |= {tokens, tuple(filterfalse(self._fillers.__contains__, content))}
        return forms

    def _contains_pattern(self, tokens: Tokens, key: str, pattern: _SentencePattern) -> bool:
        """Return whether consecutive `tokens` match `pattern`, with at most one filler."""
        middle = len(pattern.key) // 2
        if pattern.key[:middle] not in key and pattern.key[middle:] not in key:
            return False
        if pattern.tokens[0] not in key or pattern.tokens[-1] not in key:
            return False
        offsets = [0, *accumulate(map(len, tokens))]
        boundaries = set(offsets)
        for start_index, start in enumerate(offsets):
            for gap_start in range(start_index + 1, len(offsets)):
                prefix = key[start : offsets[gap_start]]
                if not pattern.key.startswith(prefix):
                    break
                if not (suffix := pattern.key[len(prefix) :]):
                    return True
                gap_offsets = offsets[gap_start + 1 : gap_start + 1 + MAX_FILLER_TOKENS]
                for gap_end, offset in enumerate(gap_offsets, gap_start + 1):
                    if (
                        key.startswith(suffix, offset)
                        and offset + len(suffix) in boundaries
                        and self._is_filler(tokens[gap_start:gap_end], pattern)
                    ):
                        return True
        return False

    def _is_filler(self, tokens: Tokens, pattern: _SentencePattern) -> bool:
        return pattern.is_long or self._vocabulary.intersection(tokens) <= self._fillers


def _iterate_deletion_keys(tokens: Tokens, indices: Iterable[int]) -> Iterator[str]:
    """Yield the key of `tokens` without the token at each of `indices`."""
    return ("".join(tokens[:index] + tokens[index + 1 :]) for index in indices)


def _index_patterns(
    patterns: Iterable[_SentencePattern], train: list[Tokens]
) -> dict[tuple[str, str], list[_SentencePattern]]:
    """Index all but the stock phrases by two rare, non-adjacent bigrams.

    One insertion breaks at most one of the two, so a line needs to be compared only with the
    patterns whose bigrams it has.
    """
    postings = defaultdict(list)
    for tokens in train:
        key = "".join(tokens)
        for bigram in set(pairwise(tokens)):
            postings[bigram].append(key)
    frequencies = Counter({bigram: len(keys) for bigram, keys in postings.items()})
    index = defaultdict(list)
    for pattern in patterns:
        (position, rarest_bigram), *other_entries = sorted(
            enumerate(pairwise(pattern.tokens)), key=lambda entry: frequencies[entry[1]]
        )
        # Two words written as one break three adjacent bigrams.
        _, second_bigram = next(
            (entry for entry in other_entries if abs(entry[0] - position) > 2), other_entries[0]
        )
        if sum(pattern.key in key for key in postings[rarest_bigram]) < STOCK_PHRASE_FREQUENCY:
            for bigram in {rarest_bigram, second_bigram}:
                index[bigram].append(pattern)
    return index

"""Finds the n-grams of a set of references in many sentences at once."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

MAX_NGRAM_ORDER = 4

Tokens = tuple[str, ...]


class NgramIndex:
    """Assigns ids to the references' n-grams, in ascending order of length.

    >>> ngrams = NgramIndex([("a", "b")])
    >>> [ids.tolist() for ids in ngrams.find_occurrences([("b", "a"), ("x",), ("a", "b")])]
    [[1, 0, 0, 1, 2], [0, 0, 2, 2, 2]]
    """

    def __init__(self, references: Sequence[Tokens]) -> None:
        words = dict.fromkeys(chain.from_iterable(references))
        self._words: dict[str | None, int] = {word: n for n, word in enumerate(words)}
        # For each order, sorted. A key combines the index of an n-gram's prefix with its last word.
        self._keys: list[np.ndarray] = []
        self.find_occurrences(references)
        # (n-grams,), from 0
        self.orders = np.arange(MAX_NGRAM_ORDER).repeat(list(map(len, self._keys)))

    def find_occurrences(self, sentences: Sequence[Tokens]) -> tuple[np.ndarray, np.ndarray]:
        """Return the n-gram id and sentence index of each occurrence, sorted by sentence."""
        get_word_id = self._words.get
        words = np.array(
            [get_word_id(word, -1) for sentence in sentences for word in (*sentence, None)],
            np.int64,
        )
        ngram_ids = np.full((len(words), MAX_NGRAM_ORDER), -1)  # the n-grams that end at each word
        ends = np.flatnonzero(words >= 0)
        prefixes, first_id = np.zeros_like(ends), 0
        for order in range(MAX_NGRAM_ORDER):
            keys = prefixes * len(self._words) + words[ends]
            if len(self._keys) == order:  # these sentences are the references
                self._keys.append(np.unique(keys))
            indices = np.searchsorted(self._keys[order], keys)
            is_known = np.append(self._keys[order], -1)[indices] == keys
            ngram_ids[ends[is_known], order] = first_id + indices[is_known]
            first_id += len(self._keys[order])
            can_extend = is_known & (words[ends + 1] >= 0)
            ends, prefixes = ends[can_extend] + 1, indices[can_extend]
        sentence_indices = np.arange(len(sentences)).repeat(
            [len(sentence) + 1 for sentence in sentences]
        )
        return ngram_ids[ngram_ids >= 0], sentence_indices[np.nonzero(ngram_ids >= 0)[0]]

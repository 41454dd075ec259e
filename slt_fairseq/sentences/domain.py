"""Scores sentences by their similarity to a corpus's domain (Moore and Lewis, ACL 2010)."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise

Tokens = Sequence[str]  # a tuple of words, or a string of characters
Bigram = tuple[int, int]

_BOUNDARY_ID = 0  # a sentence's start or end
_RARE_TOKEN_ID = 1  # any token that occurs less than twice in train
_DISCOUNT = 0.75


class _BigramModel:
    """Absolute discounting, interpolated with add-one unigrams."""

    def __init__(self, bigrams: Iterable[Bigram], vocabulary_size: int) -> None:
        self._bigram_counts = Counter(bigrams)
        self._unigram_counts = Counter(first for first, _ in self._bigram_counts.elements())
        self._successor_counts = Counter(first for first, _ in self._bigram_counts)
        self._unigram_total = self._unigram_counts.total() + vocabulary_size
        self.get_surprisal = lru_cache(2**17)(self._compute_surprisal)

    def _compute_surprisal(self, bigram: Bigram) -> float:
        first, second = bigram
        probability = (self._unigram_counts[second] + 1) / self._unigram_total
        if context_count := self._unigram_counts[first]:
            discounted_count = max(self._bigram_counts[bigram] - _DISCOUNT, 0)
            probability = (
                discounted_count + _DISCOUNT * self._successor_counts[first] * probability
            ) / context_count
        return -math.log2(probability)


class DomainScorer:
    """`general` is a random sample of the text to rank, ideally twice the size of `train`."""

    def __init__(self, train: Sequence[Tokens], general: Sequence[Tokens]) -> None:
        frequent_tokens = (
            token for token, count in Counter(chain.from_iterable(train)).items() if count > 1
        )
        self._ids = {
            token: token_id for token_id, token in enumerate(frequent_tokens, _RARE_TOKEN_ID + 1)
        }
        self._domain_model = self._train_model(train)
        # A model overrates its training sentences, so each half is scored by the other's model.
        self._first_half = set(general[::2])
        self._general_models = self._train_model(general[::2]), self._train_model(general[1::2])

    def compute_cross_entropy_difference(self, tokens: Tokens) -> float:
        """Return the in-domain minus the general cross-entropy, in bits per token."""
        bigrams = list(self._iterate_bigrams(tokens))
        general_model = self._general_models[tokens in self._first_half]
        domain_bits = sum(map(self._domain_model.get_surprisal, bigrams))
        general_bits = sum(map(general_model.get_surprisal, bigrams))
        return (domain_bits - general_bits) / len(bigrams)

    def _train_model(self, sentences: Iterable[Tokens]) -> _BigramModel:
        return _BigramModel(
            chain.from_iterable(map(self._iterate_bigrams, sentences)), len(self._ids) + 2
        )

    def _iterate_bigrams(self, tokens: Tokens) -> Iterator[Bigram]:
        token_ids = [self._ids.get(token, _RARE_TOKEN_ID) for token in tokens]
        return pairwise([_BOUNDARY_ID, *token_ids, _BOUNDARY_ID])

"""The probability of each gloss given a sentence: IBM Model 1 (Brown et al. 1993)."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Self, TypedDict

import numpy as np
from scipy import sparse

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.features.spans import compute_offsets
from slt_fairseq.text.vocabulary import EOS, UNK, Vocabulary

EM_ITERATION_COUNT = 6  # of expectation maximisation
SMOOTHING_WEIGHT = 0.1  # probability that a gloss is independent of the words
MIN_LIFT = 0.01  # smaller lifts are dropped, since the smoothing term dominates them
MAX_LINK_COUNT = 10**7  # gloss-piece pairs; a larger corpus is subsampled evenly
RESCORING_UNAVAILABLE_MESSAGE = (
    "not rescoring: trained without --ctc-weight, the model recognises no glosses"
)
DICTIONARY_STATE_KEY = "dictionary_words"  # of a checkpoint's task state


class DictionaryWords(TypedDict):
    """The words of a sign dictionary's glosses that train lacks. Their CTC class is UNK."""

    words: list[str]
    gloss_fraction: float  # of the glosses of the synthetic pairs: the prior of UNK


class WordTranslationModel:
    """Holds each text piece's lift of each gloss: p(gloss | piece) / p(gloss).

    A sentence's EOS serves as Model 1's null word. `dictionary_pieces` spells each dictionary
    word, whose lift of the gloss UNK is stored for the piece UNK.
    """

    def __init__(
        self, lifts: sparse.coo_array, dictionary_pieces: Iterable[Sequence[int]] = ()
    ) -> None:
        self._lifts = lifts.tocsr()
        self._dictionary_pieces = set(map(tuple, dictionary_pieces))
        self._word_lengths = sorted(set(map(len, self._dictionary_pieces)), reverse=True)

    @classmethod
    def fit(
        cls, pairs: Iterable[tuple[Sequence[int], Sequence[int]]], shape: tuple[int, int]
    ) -> Self:
        """Estimate it from each sentence's (pieces, glosses). `shape` is the vocabulary sizes."""
        samples = [([*text, EOS], glosses) for text, glosses in pairs if glosses]
        samples = samples[
            :: 1 + sum(len(text) * len(glosses) for text, glosses in samples) // MAX_LINK_COUNT
        ]
        if not samples:
            return cls(sparse.coo_array(shape, dtype=np.float32))
        # Each gloss of the corpus has one link to each piece of its sentence.
        all_glosses = np.concatenate([glosses for _, glosses in samples])
        link_glosses = np.repeat(
            np.arange(len(all_glosses)), [len(text) for text, glosses in samples for _ in glosses]
        )
        link_pieces = np.concatenate([np.tile(text, len(glosses)) for text, glosses in samples])
        cells, link_cells = np.unique(
            link_pieces * shape[1] + all_glosses[link_glosses], return_inverse=True
        )
        piece, gloss = np.divmod(cells, shape[1])

        probabilities = np.ones(len(cells))
        for _ in range(EM_ITERATION_COUNT):
            link_probs = probabilities[link_cells]
            counts = np.bincount(
                link_cells, link_probs / np.bincount(link_glosses, link_probs)[link_glosses]
            )
            probabilities = counts / np.bincount(piece, counts)[piece]
        lift = (probabilities * len(all_glosses) / np.bincount(all_glosses)[gloss]).astype(
            np.float32
        )
        is_kept = lift >= MIN_LIFT
        return cls(sparse.coo_array((lift[is_kept], (piece[is_kept], gloss[is_kept])), shape))

    @classmethod
    def from_corpus(cls, data: DataDirectory, dictionary: DictionaryWords | None = None) -> Self:
        """Estimate it from the training split only, and add the words of `dictionary`."""
        text, glosses = data.text_vocabulary, data.gloss_vocabulary
        pairs = (
            (text.encode(clip.text), glosses.encode(clip.gloss))
            for clip in data.read_clips("train")
        )
        model = cls.fit(pairs, (len(text), len(glosses)))
        if not dictionary:
            return model
        lift = np.array([1 / dictionary["gloss_fraction"]], np.float32)
        lifts = model._lifts + sparse.coo_array((lift, ([UNK], [UNK])), model._lifts.shape)
        return cls(lifts, (p for word in dictionary["words"] for p in _spell_word(word, text)))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        lifts = self._lifts.tocoo()
        arrays = {"pieces": lifts.row, "glosses": lifts.col, "lifts": lifts.data}
        if words := sorted(self._dictionary_pieces):
            arrays["dictionary"] = np.array([piece for word in words for piece in (*word, EOS)])
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], shape: tuple[int, int]) -> Self:
        """Invert `arrays`. Raise ValueError if they are invalid."""
        if arrays.keys() - {"dictionary"} != {"pieces", "glosses", "lifts"}:
            raise ValueError("it needs pieces, glosses and lifts")
        if not ((arrays["lifts"] >= 0) & (arrays["lifts"] <= 1e12)).all():
            raise ValueError("a lift is out of range")
        lifts = arrays["lifts"].astype(np.float32)
        pieces = arrays.get("dictionary", np.zeros(0)).ravel().tolist()
        words = (tuple(word) for is_end, word in groupby(pieces, EOS.__eq__) if not is_end)
        return cls(sparse.coo_array((lifts, (arrays["pieces"], arrays["glosses"])), shape), words)

    def compute_lifts(self, sentences: Sequence[np.ndarray]) -> np.ndarray:
        """Return (sentences, glosses) p(gloss | sentence) / p(gloss), for pieces ending in EOS.

        The blank and the other special symbols are independent of the sentence, and get 1.
        """
        pieces, weights = zip(*map(self._weigh_pieces, sentences), strict=True)
        bags = sparse.csr_array(
            (
                np.concatenate(weights, dtype=np.float32),
                np.concatenate(pieces),
                compute_offsets(list(map(len, pieces))),
            ),
            (len(sentences), self._lifts.shape[0]),
        )
        lifts = (bags @ self._lifts).toarray() + np.float32(SMOOTHING_WEIGHT)
        lifts[:, : UNK if self._dictionary_pieces else UNK + 1] = 1
        return lifts

    def _weigh_pieces(self, sentence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pieces of `sentence`, then UNK for each dictionary word, and their weights.

        The vocabulary spells a dictionary word in many pieces. They count as one, or they would
        dilute the lifts of the other words.
        """
        weights, tokens, start, word_count = np.ones(len(sentence)), sentence.tolist(), 0, 0
        while self._word_lengths and start < len(tokens):
            candidates = (tuple(tokens[start : start + n]) for n in self._word_lengths)
            if word := next(filter(self._dictionary_pieces.__contains__, candidates), ()):
                weights[start : start + len(word)] = 1 / len(word)
                word_count += 1
            start += len(word) or 1
        weights = np.append(weights, [1] * word_count) * ((1 - SMOOTHING_WEIGHT) / weights.sum())
        return np.append(sentence, np.full(word_count, UNK)), weights


def _spell_word(word: str, vocabulary: Vocabulary) -> Iterator[list[int]]:
    """Yield the pieces of `word`, also capitalised, and also without a piece for its space."""
    for form in (word, word[:1].upper() + word[1:]):
        yield (pieces := vocabulary.encode(form))
        if pieces[1:] and not vocabulary.decode(pieces[:1]):
            yield pieces[1:]

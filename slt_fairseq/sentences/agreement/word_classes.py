"""Clusters the glosses into classes whose members can replace each other."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from slt_fairseq.sentences.agreement.word_forms import Word
from slt_fairseq.sentences.pairs import GlossTextPair

# The minimum mean similarity within a class, by round. Later rounds compare the neighbours' classes
# and not the neighbours themselves, which a small corpus samples too sparsely.
MIN_SIMILARITIES = (0.45, 0.6, 0.6)


class WordClasses:
    """Neighbours are glosses, in signing and text order, so inflection splits no class."""

    def __init__(self, pairs: Sequence[GlossTextPair], sentences: Sequence[list[Word]]) -> None:
        self._glosses = sorted({word.lemma for words in sentences for word in words})
        self._rows = {gloss: row for row, gloss in enumerate(self._glosses)}
        orders = (
            [pair.gloss.split() for pair in pairs],
            [[word.lemma for word in words] for words in sentences],
        )
        self.ids = dict(self._rows)
        self._similarities = np.ones((len(self._rows),) * 2, np.float32)
        for threshold in MIN_SIMILARITIES if len(self._rows) > 1 else ():
            product = np.ones_like(self._similarities)
            for sequences in orders:
                product *= self._compare_neighbours(sequences, -1)
                product *= self._compare_neighbours(sequences, 1)
            self._similarities = product**0.25
            distances = squareform((1 - self._similarities).clip(0), checks=False)
            labels = fcluster(linkage(distances, "average"), 1 - threshold, "distance")
            self.ids = dict(zip(self._glosses, labels.tolist(), strict=True))

    def find_substitutes(self, gloss: str, count: int) -> Mapping[str, float]:
        """Return the `count` most similar other members of the class of `gloss`."""
        similarities = self._similarities[self._rows[gloss]]
        members = [
            g for g, class_id in self.ids.items() if class_id == self.ids[gloss] and g != gloss
        ]
        members.sort(key=lambda member: -round(similarities[self._rows[member]], 4))
        return {member: float(similarities[self._rows[member]]) for member in members[:count]}

    def _compare_neighbours(self, sequences: Sequence[list[str]], offset: int) -> np.ndarray:
        """Return the (gloss, gloss) Bhattacharyya coefficients of the neighbours at `offset`."""
        columns: dict[int | str, int] = {}
        counts: Counter[tuple[int, int]] = Counter()
        for sequence in sequences:
            padded = ["", *sequence, ""]
            for index, gloss in enumerate(sequence, 1):
                if gloss in self._rows:
                    neighbour = self.ids.get(padded[index + offset], padded[index + offset])
                    counts[self._rows[gloss], columns.setdefault(neighbour, len(columns))] += 1
        matrix = sparse.csr_array((list(counts.values()), np.transpose(list(counts))))
        roots = (matrix / matrix.sum(1)[:, None]).sqrt().tocsr().astype(np.float32)
        return (roots @ roots.T).toarray()

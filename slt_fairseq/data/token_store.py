"""Glosses or sentences as a model's input."""

from array import array
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from slt_fairseq.features.spans import compute_offsets
from slt_fairseq.features.store import Store
from slt_fairseq.text.vocabulary import EOS, Vocabulary


class TokenStore(Store):
    """An in-memory store whose rows are symbols. Each text is a clip, and ends with EOS.

    Texts beyond the `ids` are synthetic, and are accessed by index.
    """

    def __init__(
        self, path: Path, ids: list[str], texts: Iterable[str], vocabulary: Vocabulary, kind: str
    ) -> None:
        symbols, lengths = array("i"), []
        for text in texts:
            encoded = [*vocabulary.encode(text), EOS]
            symbols.extend(encoded)
            lengths.append(len(encoded))
        self.rows = np.array(symbols, np.int32)
        settings = {"kind": kind, "symbols": len(vocabulary), "stride": 1}
        super().__init__(path, ids, compute_offsets(lengths), settings)

    @property
    def blank_row(self) -> np.ndarray:
        return np.array([EOS], np.int32)

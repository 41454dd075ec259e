"""Vocabularies for sentences and for glosses, with fairseq's symbol indices."""

import hashlib
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import sentencepiece

from slt_fairseq.errors import SltError
from slt_fairseq.files import write_atomically, write_text

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)
BLANK = BOS  # of CTC

TEXT_VOCABULARY_KINDS = ("unigram", "bpe", "char")
_SPACE_MARK = "\u2581"  # SentencePiece writes spaces as this
_SPACE_MARK_PLACEHOLDER = "\u2060"  # escapes that mark; `clean_text` removes this character


class Vocabulary:
    """An indexed list of symbols. This base class is the gloss vocabulary: one symbol per word."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self.symbols = [*SPECIAL_SYMBOLS, *symbols]
        self.ids = {symbol: i for i, symbol in enumerate(self.symbols) if i > UNK}

    @classmethod
    def from_glosses(cls, sequences: Iterable[str]) -> Self:
        return cls(sorted({gloss for sequence in sequences for gloss in sequence.split()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(path.read_text(encoding="utf-8").split())

    def save(self, path: Path) -> None:
        write_text(path, "".join(f"{symbol}\n" for symbol in self.ids))

    def __len__(self) -> int:
        return len(self.symbols)

    @property
    def fingerprint(self) -> str:
        """A hash that changes when any symbol's index does."""
        return hashlib.sha256("\n".join(self.symbols).encode()).hexdigest()

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(word, UNK) for word in text.split()]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.symbols[i] for i in ids if i >= UNK)


class TextVocabulary(Vocabulary):
    """SentencePiece without normalisation and with byte fallback, so it encodes any sentence."""

    def __init__(self, model: bytes) -> None:
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        super().__init__(self._pieces.id_to_piece(list(range(UNK + 1, len(self._pieces)))))

    @classmethod
    def train(cls, sentences: Sequence[str], kind: str, size: int) -> Self:
        """Learn at most `size` pieces, but never fewer than the sentences have characters."""
        character_count = len(set().union(*sentences)) + 1
        piece_count = character_count if kind == "char" else max(size, character_count)
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(_escape_space_marks(sentence) for sentence in sorted(sentences)),
            model_writer=model,
            model_type=kind,
            vocab_size=len(SPECIAL_SYMBOLS) + 256 + piece_count,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            max_sentence_length=1 << 20,
            bos_id=BOS,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNK,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls(path.read_bytes())
        except RuntimeError:
            raise SltError(f"{path} is not a SentencePiece model") from None

    def save(self, path: Path) -> None:
        with write_atomically(path) as partial:
            partial.write_bytes(self._pieces.serialized_model_proto())

    def encode(self, text: str) -> list[int]:
        return self._pieces.encode(_escape_space_marks(text))

    def decode(self, ids: Iterable[int]) -> str:
        text = self._pieces.decode([i for i in ids if i > UNK])
        # Byte pieces can encode a tab or a line break, which no table could hold.
        return " ".join(text.replace(_SPACE_MARK_PLACEHOLDER, _SPACE_MARK).split())


def _escape_space_marks(text: str) -> str:
    return text.replace(_SPACE_MARK, _SPACE_MARK_PLACEHOLDER)

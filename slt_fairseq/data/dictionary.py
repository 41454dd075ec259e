"""Adapters from a `Vocabulary` to fairseq's dictionary and BPE interfaces."""

from fairseq.data import Dictionary

from slt_fairseq.text.vocabulary import SPECIAL_SYMBOLS, UNK, Vocabulary


def to_fairseq_dictionary(vocabulary: Vocabulary) -> Dictionary:
    dictionary = Dictionary()
    for symbol in vocabulary.symbols[len(SPECIAL_SYMBOLS) :]:
        dictionary.add_symbol(symbol, overwrite=True)
    return dictionary


class Detokenizer:
    """Converts the space-separated symbols that fairseq-generate prints to text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def decode(self, symbols: str) -> str:
        ids = self.vocabulary.ids
        return self.vocabulary.decode(ids.get(symbol, UNK) for symbol in symbols.split())

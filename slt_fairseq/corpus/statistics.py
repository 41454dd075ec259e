"""A corpus's statistics: sizes, vocabularies, and the overlap of dev and test with train."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Literal, NotRequired, TypedDict

from slt_fairseq.corpus.reader_types import ALL_SPLITS_KEY, Corpus
from slt_fairseq.text.cleaning import compute_sentence_key
from slt_fairseq.text.unspaced_scripts import has_unspaced_script

# Marks that separate words even without a space. `it's`, `e-mail` and `3.5` are one word.
_WORD_BREAK = re.compile(r"[/\u2013\u2014…]|--|[.,;:!?](?!(?<=\d.)\d)")

Tokens = Sequence[str]  # a tuple of words, or a string of characters


class SequenceCounts(TypedDict):
    clips: int  # that have a value in the column
    unique: int
    in_train: int  # clips whose value also occurs in train


class ColumnStatistics(SequenceCounts):
    tokens: int
    types: int
    seen_once: int
    unseen_tokens: int  # that do not occur in train


class ClipCounts(TypedDict):
    clips: int
    published: int | None
    rejected: int


class SplitStatistics(ClipCounts):
    text: ColumnStatistics
    gloss: ColumnStatistics
    signer: SequenceCounts


class CorpusStatistics(TypedDict):
    """The schema of corpus.json."""

    unit: Literal["character", "word"]
    splits: dict[str, SplitStatistics]
    all: ClipCounts
    notes: list[str]
    own_split: NotRequired[bool]  # release 0.1.0 did not store it


def compute_corpus_statistics(corpus: Corpus) -> CorpusStatistics:
    """Return the content of corpus.json."""
    get_word_key = cache(compute_sentence_key)

    def split_words(text: str) -> Tokens:
        return tuple(filter(None, map(get_word_key, _WORD_BREAK.sub(" ", text).split())))

    is_unspaced = has_unspaced_script(clip.text for clip in corpus.clips)
    tokenize = compute_sentence_key if is_unspaced else split_words
    splits = corpus.splits.items()
    text = _compute_column_statistics(
        {split: (tokenize(c.text) for c in clips) for split, clips in splits}
    )
    gloss = _compute_column_statistics(
        {s: (tuple(c.gloss.split()) for c in clips if c.gloss) for s, clips in splits}
    )
    signer = _compute_column_statistics(
        {split: ((c.signer,) for c in clips if c.signer) for split, clips in splits}
    )
    rejected = Counter(clip.split for clip in corpus.rejected)
    return {
        "unit": "character" if is_unspaced else "word",
        "splits": {
            split: {
                "clips": len(clips),
                "published": corpus.published.get(split),
                "rejected": rejected[split],
                "text": text[split],
                "gloss": gloss[split],
                "signer": {
                    "clips": signer[split]["clips"],
                    "unique": signer[split]["unique"],
                    "in_train": signer[split]["in_train"],
                },
            }
            for split, clips in splits
        },
        "all": {
            "clips": sum(len(clips) for _, clips in splits),
            "published": corpus.published.get(ALL_SPLITS_KEY),
            "rejected": rejected.total(),
        },
        "notes": corpus.notes,
        "own_split": corpus.own_split and not corpus.is_drawn,
    }


def _compute_column_statistics(
    splits: Mapping[str, Iterable[Tokens]],
) -> dict[str, ColumnStatistics]:
    """Return one column's statistics by split, from the token sequences of its non-empty cells."""
    sequences = {split: list(values) for split, values in splits.items()}
    tokens = {split: Counter(chain.from_iterable(values)) for split, values in sequences.items()}
    in_train = set(sequences["train"])
    return {
        split: {
            "clips": len(values),
            "unique": len(set(values)),
            "in_train": sum(sequence in in_train for sequence in values),
            "tokens": tokens[split].total(),
            "types": len(tokens[split]),
            "seen_once": sum(count == 1 for count in tokens[split].values()),
            "unseen_tokens": sum(n for t, n in tokens[split].items() if t not in tokens["train"]),
        }
        for split, values in sequences.items()
    }

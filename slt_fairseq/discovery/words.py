"""Splits sentences into words, and relates inflected forms by lemma or by shared stem."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import regex
import simplemma
from icu4py.breakers import WordBreaker

MIN_STEM_LENGTH = 3  # code points after decomposition, and one more inside a word
# Of the indexed word, for a stem that starts both words, and for a stem anywhere.
MIN_PREFIX_FRACTION, MIN_INFIX_FRACTION = 0.6, 0.8
MAX_WORD_LENGTH = 40  # code points; only this prefix of a word is searched for stems

_ALPHANUMERIC = regex.compile(r"[\p{L}\p{N}]")
_HAN = regex.compile(r"\p{Han}")
# Language codes for which simplemma's dictionary has another code.
_DICTIONARY_CODES = {"no": "nb", "hr": "hbs", "sr": "hbs", "bs": "hbs", "fil": "tl"}


def split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`. ICU's dictionaries segment unspaced scripts."""
    segments = WordBreaker(text.replace("İ", "i").lower(), "und")
    return ["".join(segment.split()) for segment in segments if _ALPHANUMERIC.search(segment)]


def resolve_overlaps(words: Sequence[str], counts: Counter[str]) -> list[str]:
    """Resegment each two `words` whose boundary cuts a word that `counts` has more often.

    A dictionary segmenter does not know the corpus, and may read 床 上面 有 as 床上 面有.
    """
    result: list[str] = []
    for word in words:
        previous = result[-1] if result else ""
        alternatives = (
            (previous[:start], previous[start:] + word[:end], word[end:])
            for start in range(1, min(len(previous), MAX_WORD_LENGTH))
            for end in range(1, min(len(word), MAX_WORD_LENGTH))
        )
        for before, middle, after in alternatives:
            is_more_frequent = counts[middle] > max(counts[previous], counts[word])
            if is_more_frequent and counts[before] and counts[after]:
                result[-1:] = before, middle, after
                break
        else:
            result.append(word)
    return result


def create_lemmatizer(lang: str) -> Callable[[str], str]:
    """Return a function from word to lemma: the identity if simplemma lacks `lang`."""
    code = regex.split("[-_]", lang.lower())[0]
    code = _DICTIONARY_CODES.get(code, code)
    try:
        simplemma.lemmatize("a", code)
    except ValueError:
        return str
    return cache(lambda word: simplemma.lemmatize(word, code).lower())


class _Stem(NamedTuple):
    letters: str
    is_prefix: bool


class StemIndex:
    """Finds the items whose word shares a stem, which is a long substring, with a given word."""

    def __init__(self, entries: Iterable[tuple[str, int]]) -> None:
        self._items_by_stem: defaultdict[_Stem, dict[int, None]] = defaultdict(dict)
        for word, item in entries:
            for stem, fraction in _iterate_stems(word):
                if fraction >= (MIN_PREFIX_FRACTION if stem.is_prefix else MIN_INFIX_FRACTION):
                    self._items_by_stem[stem][item] = None

    def find_items(self, word: str) -> list[int]:
        """Return the items that share a stem with `word`, longest stem first."""
        stems = (stem for stem, _ in _iterate_stems(word))
        return list({item: None for stem in stems for item in self._items_by_stem.get(stem, ())})


def _iterate_stems(word: str) -> Iterator[tuple[_Stem, float]]:
    """Yield the substrings of `word`, longest first, with their fraction of its length."""
    if any(map(str.isdecimal, word)):  # 100 and 1000 are no inflections of one another
        return
    letters = unicodedata.normalize("NFD", word)[:MAX_WORD_LENGTH]
    for length in range(len(letters), 0, -1):
        for start in range(len(letters) - length + 1):
            stem = letters[start : start + length]
            weight = MIN_STEM_LENGTH + 1 if _HAN.search(stem) else length
            if start == 0 and weight >= MIN_STEM_LENGTH:
                yield _Stem(stem, is_prefix=True), length / len(letters)
            if weight > MIN_STEM_LENGTH:
                yield _Stem(stem, is_prefix=False), length / len(letters)

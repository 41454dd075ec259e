"""Text normalisation for the leak check: tokens, annotations and filler words."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

import regex

from slt_fairseq.text.cleaning import compute_sentence_key
from slt_fairseq.text.unspaced_scripts import UNSPACED_SCRIPTS

type Tokens = tuple[str, ...]

_UNSPACED_CHARACTER_CLASS = f"[{UNSPACED_SCRIPTS}]"
_TOKEN = regex.compile(
    rf"{_UNSPACED_CHARACTER_CLASS}\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED_CHARACTER_CLASS}]+",
    regex.V1,
)
_HAN_CHARACTER = regex.compile(r"\p{Han}")
_UNSPACED_CHARACTER = regex.compile(_UNSPACED_CHARACTER_CLASS)
# Apostrophes, invisible characters, accents, and Hebrew and Arabic vowel points.
_IGNORED_CHARACTER = regex.compile(r"['’ʼ\p{Cf}\u0300-\u036f\u05b0-\u05bc\u064b-\u0652]")
_UMLAUT_E = re.compile("(?<=[aou])e+")  # without it, ä, ae and a are equal
_LIGATURES = str.maketrans({"æ": "a", "œ": "o", "ø": "o", "ł": "l", "ı": "i"})

# A list number, a timestamp or a speaker's name.
_LINE_PREFIX = re.compile(r"\W*\d[\d:.,]*[.)、](?!\d)|\W*\d+:\d[\d:.,]*|[^:：]{1,30}[:：](?!\d)")
# [Music], (laughs), <i>
_BRACKETED_TEXT = re.compile(r"[\[(<{【（*][^\])>}】）*]{0,40}[\])>}】）*]")
_FILLER_PHRASE = re.compile(
    "you know|i mean|sagen wir mal|wie gesagt|o sea|du coup|en fait"
    "|那个|那個|就是|然后|えーっ?と|ええと|あのー|เอ่อ|อืม"
)
_HESITATIONS = (
    "ah äh ähh ähm eh ehm erm euh hm hmm mhm mm oh öhm uh uhh uhm umm ok okay 嗯 呃 啊 哦"
)
_FILLER_WORDS = {
    "de": "also auch dann doch eben eigentlich einfach halt ja mal na naja nun quasi so tja und "
    "sozusagen übrigens",
    "el": "βασικά δηλαδή ε εμ και λοιπόν",
    "en": "actually and anyway basically er just like really so um well yeah",
    "es": "bueno em entonces pues vale y",
    "fr": "alors ben bon donc et quoi voilà",
}


def tokenize_text(text: str) -> Tokens:
    """Split into words, or characters in a script without spaces, folding case and accents."""
    return tuple(chain.from_iterable(map(_tokenize_word, text.split())))


@lru_cache(2**17)
def _tokenize_word(word: str) -> Tokens:
    folded = unicodedata.normalize("NFKD", word).casefold().translate(_LIGATURES)
    folded = _UMLAUT_E.sub("", _IGNORED_CHARACTER.sub("", folded))
    return tuple(filter(None, map(compute_sentence_key, _TOKEN.findall(folded))))


def estimate_word_count(tokens: Iterable[str]) -> float:
    """Count a Han character as 2/3 of a word, and another unspaced character as 1/3."""
    return (
        sum(
            2 if _HAN_CHARACTER.match(token) else 1 if _UNSPACED_CHARACTER.match(token) else 3
            for token in tokens
        )
        / 3
    )


def get_filler_words(lang: str) -> frozenset[str]:
    """Return the filler tokens of the language code `lang`, with those common to all languages."""
    words = _FILLER_WORDS.get(re.split("[-_]", lang.lower())[0], "")
    return frozenset(tokenize_text(f"{_HESITATIONS} {words}"))


def strip_annotations(text: str) -> str:
    """Remove line prefixes, bracketed remarks and filler phrases from lower-case `text`."""
    text = _FILLER_PHRASE.sub(" ", _BRACKETED_TEXT.sub(" ", text))
    for _ in range(2):  # such as a number and then a name
        if prefix := _LINE_PREFIX.match(text):
            text = text[prefix.end() :]
    return text

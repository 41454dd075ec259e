"""Recognises the scripts that are written without spaces between words."""

from collections.abc import Iterable

import regex

ZERO_WIDTH_SPACE = "\u200b"

# Contents of a character class. The first is Thai, Lao, Khmer, Myanmar and the Tai scripts.
UNSPACED_ALPHABETS = r"\p{Line_Break=Complex_Context}\p{Javanese}\p{Balinese}"
UNSPACED_SCRIPTS = (
    rf"{UNSPACED_ALPHABETS}\p{{Tibetan}}\p{{Han}}\p{{Hira}}\p{{Kana}}ー\p{{Bopo}}\p{{Yi}}"
)

_UNSPACED_RUN = regex.compile(rf"[[{UNSPACED_SCRIPTS}]&&[\p{{L}}\p{{M}}]]+", regex.V1)
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")


def has_unspaced_script(texts: Iterable[str]) -> bool:
    """Return whether `texts` have more characters of such scripts than words of other scripts.

    >>> has_unspaced_script(["我用iPhone"]), has_unspaced_script(["雨 heißt Regen"])
    (True, False)
    """
    text = " ".join(texts)
    if not _UNSPACED_RUN.search(text):
        return False
    character_count = sum(map(len, _UNSPACED_RUN.findall(text)))
    return character_count > len(_WORD.findall(_UNSPACED_RUN.sub(" ", text)))

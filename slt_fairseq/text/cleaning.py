"""Text conventions that all corpora share."""

import re
import unicodedata

import regex

from slt_fairseq.text.unspaced_scripts import UNSPACED_ALPHABETS, ZERO_WIDTH_SPACE

# NUL, word joiner and byte order mark, which exports and pasting leave behind.
_INVISIBLE = re.compile("[\x00\u2060\ufeff]")
# Group 1 is a zero-width space that separates two words. All others are removed.
_LETTER, _VISIBLE = rf"[{UNSPACED_ALPHABETS}\p{{Tibetan}}]", r"[^\s\u200b]"
_ZERO_WIDTH_SPACES = regex.compile(
    rf"(?|(?<={_LETTER})(\u200b)+(?={_VISIBLE})|(?<={_VISIBLE})(\u200b)+(?={_LETTER})|\u200b+)"
)


def clean_text(text: str) -> str:
    """Normalise to NFC and collapse white space. Keep case and punctuation of any width."""
    text = _INVISIBLE.sub("", text)
    if ZERO_WIDTH_SPACE in text:
        text = _ZERO_WIDTH_SPACES.sub(r"\1", text)
    return " ".join(unicodedata.normalize("NFC", text).split())


class _AlphanumericTable(dict[int, int | None]):
    """A `str.translate` table that keeps letters, marks and digits."""

    def __missing__(self, code: int) -> int | None:
        self[code] = code if unicodedata.category(chr(code))[0] in "LMN" else None
        return self[code]


_ALPHANUMERIC_TABLE = _AlphanumericTable()


def compute_sentence_key(text: str) -> str:
    """Return a key that ignores case, punctuation, spacing and character width."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_ALPHANUMERIC_TABLE)

"""Learns a corpus's orthography from its training sentences, and applies it to external text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.numbers import spell_numbers
from slt_fairseq.text.unspaced_scripts import ZERO_WIDTH_SPACE, has_unspaced_script

OUTLIER_FRACTION = 0.01  # a feature of at most this fraction of the sentences is an outlier

_APOSTROPHES = "'’‘ʼ`´"
# Interchangeable marks, besides those that differ only in width.
_EQUIVALENT_MARKS = (".。", ",、", "-‐‑–—", _APOSTROPHES, '"“”„«»「」')
_SPOKEN_SYMBOLS = "%‰&#@§"  # punctuation to Unicode, but words to a speaker
_MARK = re.compile(r"[^\w ]|[_ʼ]")
_QUOTED = re.compile('["„«「]([^"“”«»「」]*)["“»」]')
_FULLWIDTH_ALPHANUMERIC = re.compile("[０-９Ａ-Ｚａ-ｚ]")
_SPACE_BEFORE_MARK = re.compile(r" (?=[.,;:!?](?: |$))")


@dataclass(frozen=True)
class TextNormalizer:
    lang: str
    sentences: frozenset[str]  # returned unchanged, outliers included
    characters: frozenset[str]
    is_lowercase: bool
    has_digits: bool
    unspaced: bool  # the script has no spaces between words
    has_spaces: bool
    detached_marks: frozenset[str]  # marks that are always separate tokens, as in `regen .`

    @classmethod
    def from_sentences(cls, training_sentences: Iterable[str], lang: str) -> TextNormalizer:
        sentences = frozenset(map(clean_text, training_sentences))
        characters = _collect_characters(sentences)
        max_outlier_count = OUTLIER_FRACTION * len(sentences)
        words = {word for sentence in sentences for word in sentence.split()}
        has_digits = (
            sum(any(map(str.isdecimal, sentence)) for sentence in sentences) > max_outlier_count
        )
        characters = frozenset(c for c in characters if has_digits or not c.isdecimal())
        attached_characters = set("".join(word for word in words if len(word) > 1))
        unspaced = has_unspaced_script(sentences)
        return cls(
            lang=lang,
            sentences=sentences,
            characters=characters,
            is_lowercase=sum(sentence != sentence.lower() for sentence in sentences)
            <= max_outlier_count,
            has_digits=has_digits,
            unspaced=unspaced,
            has_spaces=not unspaced
            or sum(" " in sentence for sentence in sentences) > max_outlier_count,
            detached_marks=frozenset(filter(_is_punctuation, characters - attached_characters)),
        )

    def normalize(self, sentence: str) -> str:
        """Return `sentence` in the corpus's orthography. Characters without an equivalent stay."""
        text = clean_text(sentence)
        if text in self.sentences:
            return text
        text = _FULLWIDTH_ALPHANUMERIC.sub(
            lambda match: self._find_equivalent_character(match[0]) or _to_halfwidth(match[0]), text
        )
        if not self.has_digits:
            text = spell_numbers(text, self.lang)
        if self.is_lowercase:
            text = text.replace("İ", "i").lower()
        if '"' not in self.characters and self.characters.issuperset("“”"):
            text = _QUOTED.sub(r"“\1”", text)
        text = " ".join(_MARK.sub(self._normalize_mark, text).split())
        if not self.has_spaces:
            return text.replace(" ", "")
        return text if self.detached_marks else _SPACE_BEFORE_MARK.sub("", text)

    def has_unknown_characters(self, text: str) -> bool:
        """Return whether the normalised `text` has a character outside the corpus's alphabet.

        No corpus shows all capitals, all digits or all Chinese characters, so those are allowed.
        """
        if self.characters.issuperset(text):
            return False
        return not all(
            character == " "
            or character.swapcase() in self.characters
            or (self.has_digits and character in "0123456789")
            or (self.unspaced and _is_uncased_letter(character))
            for character in set(text) - self.characters
        )

    def _normalize_mark(self, match: re.Match[str]) -> str:
        mark, text = match[0], match.string
        before, after = text[: match.start()][-1:], text[match.end() : match.end() + 1]
        if mark in self.detached_marks:
            return f" {mark} "
        if mark in self.characters:
            return mark
        if mark in ("\N{SOFT HYPHEN}", ZERO_WIDTH_SPACE):
            return ""
        is_sign = mark in "-−–" and not (before.islower() or before.isupper())
        if after.isdecimal() and (is_sign or (mark in ".,:/" and before.isdecimal())):
            return mark  # part of a number, which would change without it
        if form := self._find_equivalent_character(mark):
            return f" {form} " if form in self.detached_marks else form
        if mark in _APOSTROPHES:
            return ""
        return " " if _is_punctuation(mark) else mark

    def _find_equivalent_character(self, character: str) -> str:
        """Return the corpus's form of `character`, or an empty string."""
        halfwidth = _to_halfwidth(character)
        equivalents = next((marks for marks in _EQUIVALENT_MARKS if halfwidth in marks), "")
        forms = (form for c in (halfwidth, *equivalents) for form in (c, _to_fullwidth(c)))
        return next((form for form in (character, *forms) if form in self.characters), "")


def _collect_characters(sentences: Collection[str]) -> frozenset[str]:
    """Return the characters in use, except outlier punctuation and marks of the wrong width."""
    counts = Counter("".join(sentences))
    marks = set(filter(_is_punctuation, counts))
    if sum(not marks.isdisjoint(sentence) for sentence in sentences) > OUTLIER_FRACTION * len(
        sentences
    ):
        fullwidth_forms = {
            mark: "。" if mark == "." else _to_fullwidth(_to_halfwidth(mark)) for mark in marks
        }
        marks = {
            mark
            for mark, fullwidth in fullwidth_forms.items()
            if counts[mark] * 10 < counts[fullwidth]
        }
    return frozenset(counts.keys() - marks)


def _is_uncased_letter(character: str) -> bool:
    """Return whether it is one. Spacing marks count only in unspaced scripts, as vowels."""
    category = unicodedata.category(character)
    return category in ("Lo", "Mn") or (category == "Mc" and has_unspaced_script([character]))


def _is_punctuation(character: str) -> bool:
    return (
        unicodedata.category(character)[0] == "P"
        and _to_halfwidth(character) not in _SPOKEN_SYMBOLS
    )


def _to_halfwidth(character: str) -> str:
    return unicodedata.normalize("NFKC", character)


def _to_fullwidth(character: str) -> str:
    is_ascii = len(character) == 1 and "!" <= character <= "~"
    return chr(ord(character) - ord("!") + ord("！")) if is_ascii else character

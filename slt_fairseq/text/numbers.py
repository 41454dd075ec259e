"""Converts numerals to words. Ambiguous ones, such as `A7` or `3.5.24`, are kept."""

import re
from functools import lru_cache
from typing import NamedTuple

from num2words import CONVERTER_CLASSES, num2words


class _NumberLocale(NamedTuple):
    """The separators and words of a language that num2words does not provide."""

    decimal_mark: str
    group_mark: str
    point: str
    plus: str
    minus: str
    to: str
    degrees: str
    percent: str


_NUMBER_LOCALES = {
    "de": _NumberLocale(",", ".", "komma", "plus", "minus", "bis", "Grad", "Prozent"),
    "en": _NumberLocale(".", ",", "point", "plus", "minus", "to", "degrees", "percent"),
    "es": _NumberLocale(",", ".", "coma", "más", "menos", "a", "grados", "por ciento"),
}
_YEAR_RANGE = range(1100, 2000)  # said in hundreds
_MAX_DIGITS = 9
_LANGUAGES = CONVERTER_CLASSES.keys() - {"am"}  # its Amharic fails or hangs on long numbers

_DIGIT = re.compile("[0-9]")
_SPACED_GROUPS = re.compile(r"(?<![0-9.,])[0-9]{1,3}(?: [0-9]{3})+(?![0-9])")
_DEGREES = re.compile(r"(?<=[0-9]) ?(?:[°º] ?C\b|℃|°(?!\w))")
_PERCENT = re.compile(r"(?<=[0-9]) ?%(?!\w)")
_RANGE = re.compile(r"(?<![\w.,:-])([-−+]?[0-9][0-9.,]*)( ?)[-–]\2(?=[-−+]?[0-9][0-9.,]*+(?![-–]))")
_SIGN = re.compile(r"(?<![\w.,-])([-−–+])(?=[0-9])")
_NUMBER = re.compile(r"(?<!\w)(?>[0-9]+(?:[-–.,:/][0-9]+)*)(?!\w)")
_ENGLISH_ORDINAL = re.compile(r"(?<![\w.,])([0-9]{1,4})(?:st|nd|rd|th)\b")
# A German ordinal looks like the end of a sentence, so it needs an article or a month beside it.
_GERMAN_MONTH = r"(?:januar|februar|märz|april|mai|ju[nl]i|august|oktober|(?:sept|nov|dez)ember)\b"
_GERMAN_ORDINAL = re.compile(
    r"(?:\b(?P<article>(?:(?:a[bn]|auf|aus|bei|in|mit|nach|seit|vo[nr]) )?der"
    r"|d(?:e[mns]|ie|as)|[ai]m|vom|zu[mr]|beim) )?(?<![\w.,])(?P<n>[0-9]{1,3})\."
    rf"(?(article)(?= \w| ?[-–])|(?= ?{_GERMAN_MONTH})) ?",
    re.IGNORECASE,
)
_GERMAN_ONE = re.compile(r"(?<![\w.,:/-])1(?= [A-ZÄÖÜ](\w*(?:e|ung|ion|eit)\b)?)")  # before a noun


def spell_numbers(text: str, lang: str) -> str:
    """Convert the numerals of a cleaned sentence to words, if num2words supports `lang`.

    >>> spell_numbers("am 3. Mai -2,5 °C", "de")
    'am dritten Mai minus zwei komma fünf Grad'
    """
    if not _DIGIT.search(text):
        return text
    lang = re.split("[-_]", lang.lower())[0]
    if lang not in _LANGUAGES:
        return text
    text = _SPACED_GROUPS.sub(lambda match: match[0].replace(" ", ""), text)
    if lang == "de":
        text = _GERMAN_ORDINAL.sub(_spell_german_ordinal, text)
    elif lang == "en":
        text = _ENGLISH_ORDINAL.sub(
            lambda match: _spell_integer(int(match[1]), lang, "ordinal"), text
        )
    if locale := _NUMBER_LOCALES.get(lang):
        text = _PERCENT.sub(f" {locale.percent}", _DEGREES.sub(f" {locale.degrees}", text))
        text = _RANGE.sub(rf"\1 {locale.to} ", text)
        text = _SIGN.sub(lambda match: f"{locale.plus if match[1] == '+' else locale.minus} ", text)
    if lang == "de":
        text = _GERMAN_ONE.sub(lambda match: "eine" if match[1] else "ein", text)
    return _NUMBER.sub(lambda match: _spell_number(match[0], lang), text)


def _spell_german_ordinal(match: re.Match[str]) -> str:
    article = match["article"] or ""
    ending = "" if article.lower() in ("der", "die", "das") else "n"
    return f"{article} {_spell_integer(int(match['n']), 'de', 'ordinal')}{ending} ".lstrip()


@lru_cache(4096)
def _spell_number(numeral: str, lang: str) -> str:
    integer_part, decimals = numeral, []
    if locale := _NUMBER_LOCALES.get(lang):
        integer_part, mark, fraction = numeral.partition(locale.decimal_mark)
        if mark:
            if not fraction.isdecimal():
                return numeral
            decimals = [locale.point, *(_spell_integer(int(digit), lang) for digit in fraction)]
        if re.fullmatch(rf"[0-9]{{1,3}}(\{locale.group_mark}[0-9]{{3}})+", integer_part):
            integer_part = integer_part.replace(locale.group_mark, "")
    if (
        not integer_part.isdecimal()
        or len(integer_part) > _MAX_DIGITS
        or (integer_part[0] == "0" and integer_part != "0")
    ):
        return numeral
    is_year = lang in ("de", "en") and integer_part == numeral and int(integer_part) in _YEAR_RANGE
    return " ".join(
        [_spell_integer(int(integer_part), lang, "year" if is_year else "cardinal"), *decimals]
    )


@lru_cache(4096)
def _spell_integer(number: int, lang: str, kind: str = "cardinal") -> str:
    return str(num2words(number, lang=lang, to=kind))

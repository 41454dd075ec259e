"""Maps a corpus's language code to a multilingual tokenizer's language tag."""

import logging
import re
from collections.abc import Sequence
from typing import Any

logger = logging.getLogger(__name__)

_NLLB_TAG = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")


def select_language_tag(tokenizer: Any, lang: str) -> int | None:
    """Set the tokenizer's tag to that of `lang`.

    If it has tags but none for `lang`, return the id of its default tag, which must be omitted.
    """
    if not (tags := _list_language_tags(tokenizer)):
        return None
    if tag := find_language_tag(lang, tags):
        tokenizer.src_lang = tag
        return None
    logger.warning(
        f"--text-encoder {tokenizer.name_or_path} has no language tag for --lang {lang}, so "
        "sentences are encoded without a tag; a model pretrained on that language may do better"
    )
    default = tokenizer.src_lang
    token = getattr(tokenizer, "lang_code_to_token", {}).get(default, default)
    return tokenizer.convert_tokens_to_ids(token)


def _list_language_tags(tokenizer: Any) -> list[str]:
    """Return the valid values of `src_lang`: `de_DE` (mBART), `deu_Latn` (NLLB) or `de` (M2M)."""
    if not hasattr(tokenizer, "src_lang"):
        return []
    tags = getattr(tokenizer, "lang_code_to_id", None)
    return list(tags or filter(_NLLB_TAG.fullmatch, tokenizer.get_added_vocab()))


def find_language_tag(lang: str, tags: Sequence[str]) -> str | None:
    """Return the tag of the language `lang`, a two- or three-letter code with optional subtags."""
    from langcodes import Language, LanguageTagError  # of the gfslt extra

    def parse_code(code: str) -> Language:
        return Language.get(code.removesuffix("_XX"))

    def get_macrolanguage(language: Language) -> str | None:
        code = language.prefer_macrolanguage().language
        return "nb" if code == "no" else code  # written Norwegian defaults to Bokmål

    try:
        requested = parse_code(lang)
    except LanguageTagError:
        return None
    candidates = [
        tag for tag in tags if get_macrolanguage(parse_code(tag)) == get_macrolanguage(requested)
    ]
    script = requested.prefer_macrolanguage().maximize().script
    return max(candidates, key=lambda tag: parse_code(tag).script == script, default=None)

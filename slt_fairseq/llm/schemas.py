"""Language names and JSON schema builders, shared by all prompts."""

import re
from typing import Any

LANGUAGE_NAMES = {
    **{"ar": "Arabic", "cs": "Czech", "da": "Danish", "de": "German", "el": "Greek"},
    **{"en": "English", "es": "Spanish", "fi": "Finnish", "fr": "French", "hi": "Hindi"},
    **{"hu": "Hungarian", "it": "Italian", "ja": "Japanese", "ko": "Korean", "nl": "Dutch"},
    **{"no": "Norwegian", "pl": "Polish", "pt": "Portuguese", "ru": "Russian", "sv": "Swedish"},
    **{"th": "Thai", "tr": "Turkish", "uk": "Ukrainian", "vi": "Vietnamese", "zh": "Chinese"},
}


def format_language_name(lang: str) -> str:
    """Return a name such as `Chinese (zh-TW)`, or `ISO 639 (xx)` for an unlisted code."""
    return f"{LANGUAGE_NAMES.get(re.split('[-_]', lang.lower())[0], 'ISO 639')} ({lang})"


def build_object_schema(**fields: dict[str, Any]) -> dict[str, Any]:
    """Return the strict schema of an object with these fields."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def build_array_schema(max_items: int, item_schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema of 1 to `max_items` items. A short answer is billed, so it is valid."""
    return {"type": "array", "items": item_schema, "minItems": 1, "maxItems": max_items}


def compute_max_string_length(text: str) -> int:
    """Return the character limit of an answer string like `text`: over twice its length.

    It is rounded, since providers compile each distinct schema. A server that enforces the limit
    ends the string there, so a string of this length counts as truncated.
    """
    return min(100 * (len(text) // 50 + 1), 1900)  # llama.cpp cannot enforce over 2,000


def build_string_schema(max_length: int) -> dict[str, Any]:
    return {"type": "string", "maxLength": max_length}


def estimate_max_string_tokens(text: str) -> int:
    """Return an estimated upper bound on the tokens of a JSON string like `text`."""
    return len(text.encode()) // 2 + 10

"""The value types of recipe options. Each parses text as a user types it.

Decimal numbers stay text, so that they enter commands and directory names as they were typed.
"""

import re
import shlex
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

_POSITIVE = "[1-9][0-9]{0,8}"
_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE]-?[0-9]+)?"


def require_pattern(pattern: str, description: str) -> BeforeValidator:
    def validate_text(value: Any) -> Any:
        if not re.fullmatch(pattern, str(value)):
            raise ValueError(f"it must be {description}")
        return value

    return BeforeValidator(validate_text)


def _parse_boolean(value: Any) -> bool:
    if format_value(value) not in ("true", "false"):
        raise ValueError("choose from: true false")
    return format_value(value) == "true"


def _check_quotes(text: str) -> str:
    try:
        shlex.split(text)
    except ValueError:
        raise ValueError("it has an unclosed quote") from None
    return text


def format_value(value: object) -> str:
    """Return `value` as it is typed on the command line."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return str(value).removesuffix(".0").replace("e+", "e")
        case list() | tuple():
            return shlex.join(map(format_value, value))
    return str(value)


Boolean = Annotated[bool, BeforeValidator(_parse_boolean)]
WholeNumber = Annotated[int, require_pattern(f"0|{_POSITIVE}", "a whole number")]
PositiveInt = Annotated[int, require_pattern(_POSITIVE, "a whole number from 1 up")]
ProcessCount = Annotated[int, require_pattern("[1-9][0-9]{0,2}", "a whole number from 1 to 999")]
GpuCount = Annotated[int, require_pattern("0|[1-9][0-9]?", "a whole number below 100")]
TokenCount = Annotated[int, require_pattern("[1-9][0-9]{0,14}", "a whole number from 1 up")]
Number = Annotated[str, require_pattern(_NUMBER, "a number")]
Ratio = Annotated[str, require_pattern(f"{_NUMBER}|all", "a number, or all")]
Tag = Annotated[
    str, require_pattern("[A-Za-z0-9._-]*", "letters, digits, dots, hyphens and underscores")
]
Language = Annotated[
    str, require_pattern("[A-Za-z]{2,3}([-_][A-Za-z0-9]+)*", "the text's language code, such as en")
]
Landmarks = Annotated[
    str,
    require_pattern(
        "( *(body|upper_body|hands|face|mouth)( +|$))+",
        "any of body, upper_body, hands, face and mouth",
    ),
]
Flags = Annotated[str, AfterValidator(_check_quotes)]  # split as a shell would, with no expansion

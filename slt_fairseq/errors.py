"""The error that users see as one line, with no traceback."""

import errno
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

ERROR_PREFIX = "error: "
NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class SltError(Exception):
    """An error in the user's input or environment. The message names the cause and the fix."""


def format_error_line(error: BaseException | str) -> str:
    if isinstance(error, OSError) and error.strerror:
        cause = error.strerror + "; make room, and run it again" * (error.errno in NO_SPACE_ERRNOS)
        error = f"{error.filename}: {cause}" if error.filename else cause
    return ERROR_PREFIX + escape_control_characters(" ".join(str(error).splitlines()))


def format_truncated_list(names: Sequence[str], max_count: int = 3) -> str:
    """Return the first `max_count` names and a count of the others: `a, b, c and 7 more`."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return escape_control_characters(", ".join(names[:max_count])) + suffix


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return `; did you mean X?` if one of `known_names` is similar to `name`."""
    matches = get_close_matches(name, list(known_names), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""


def escape_control_characters(text: str) -> str:
    """Replace control characters except tab and LF, which a terminal would interpret."""
    return _CONTROL_CHARACTER.sub(get_control_picture, text)


def get_control_picture(match: re.Match[str]) -> str:
    """Return the character's symbol in Unicode's Control Pictures block, or else U+FFFD."""
    return chr(0x2400 + ord(match[0])) if match[0] < " " else "\ufffd"

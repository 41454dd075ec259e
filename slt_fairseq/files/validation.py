"""Validates stored settings against their schema."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from slt_fairseq.errors import SltError


def validate_stored[T](schema: type[T], content: object, source: Path | str) -> T:
    """Return `content` as a `schema`, or raise SltError with `source` and the invalid field."""
    try:
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "content"
        raise SltError(f"{source} has an invalid {field}: {first['msg']}") from None

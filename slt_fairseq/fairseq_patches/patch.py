"""The two kinds of patch: a wrapper around a function, and a replacement of an attribute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

type Call = Callable[..., Any]


@dataclass(frozen=True)
class Wrapper:
    """Wraps the function `owner.attribute` in `parts`, of which the first is outermost.

    A part is called as `part(call_next, *args, **kwargs)`. The last one's `call_next` is fairseq's
    function.
    """

    owner: object  # a module or class, or None for a module that is not loaded
    attribute: str
    parts: Sequence[Call]

    def create_value(self) -> Call:
        original = call = getattr(self.owner, self.attribute)
        for part in reversed(self.parts):
            call = partial(part, call)
        return wraps(original)(lambda *args, **kwargs: call(*args, **kwargs))


@dataclass(frozen=True)
class Replacement:
    """Replaces `owner.attribute` with `value`."""

    owner: object
    attribute: str
    value: object

    def create_value(self) -> object:
        return self.value


def is_slt_task(task: object) -> bool:
    """Return whether `task` is a `SignTask`, which this layer cannot import."""
    return hasattr(task, "check_training")

"""Lookup by name, with an error that lists the valid names."""

from collections.abc import Iterator, Mapping

from slt_fairseq.errors import SltError, format_suggestion, format_truncated_list

MAX_LISTED_NAMES = 10


class UnknownNameError(SltError, KeyError):
    """Also a KeyError, which `Mapping.get` and the `in` operator rely on."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would show its repr


class NamedItems[T](Mapping[str, T]):
    """A read-only mapping. `item_kind` and `owner` name its items and itself in errors."""

    def __init__(self, items: Mapping[str, T], item_kind: str, owner: str) -> None:
        self._items, self._item_kind, self._owner = items, item_kind, owner

    def __getitem__(self, name: str) -> T:
        if name in self._items:
            return self._items[name]
        names = list(self._items)
        raise UnknownNameError(
            f"{self._owner} has no {self._item_kind} {name!r}; it has "
            f"{format_truncated_list(names, MAX_LISTED_NAMES) or 'none'}"
            f"{format_suggestion(str(name), names)}"
        )

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._items)

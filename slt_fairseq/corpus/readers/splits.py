"""Naming, choosing and drawing splits."""

import hashlib
from collections.abc import Mapping, Sequence

from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.errors import SltError
from slt_fairseq.text.table import TableRow

SPLIT_ALIASES = {
    **{split: split for split in SPLITS},
    "training": "train",
    "development": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "testing": "test",
}


def parse_split(row: TableRow) -> str:
    split = SPLIT_ALIASES.get(row["split"].lower())
    if split is None:
        raise row.build_error(f"split is {row['split']!r}; it must be train, dev or test")
    return split


def resolve_split_by(options: ReaderOptions, corpus: str, choices: Sequence[str]) -> str:
    """Return the validated `options.split_by`, or the first of `choices` if it is empty."""
    choice = options.split_by.lower() or choices[0]
    if choice not in choices:
        raise SltError(f"{corpus} has no --split_by {options.split_by}; use {' or '.join(choices)}")
    return choice


def draw_splits(sizes: Mapping[str, int], seed: int, dev: float, test: float) -> dict[str, str]:
    """Assign 3 or more groups to splits, with about the fractions `dev` and `test` of the clips.

    `sizes` counts the clips of each group. Their order does not matter, and no split stays empty.
    A split whose fraction is 0 is not drawn, and then 2 groups suffice.
    """
    remaining = sorted(sizes, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    total = sum(sizes.values())
    split_by_group = dict.fromkeys(sizes, "train")
    for split, fraction, reserved_count in (("test", test, 2 if dev else 1), ("dev", dev, 1)):
        if not fraction:
            continue
        missing_count = round(fraction * total)
        selected: list[str] = []
        for name in remaining:  # add a group if that reduces the distance to the target size
            if sizes[name] < 2 * missing_count and len(selected) < len(remaining) - reserved_count:
                selected.append(name)
                missing_count -= sizes[name]
        split_by_group |= dict.fromkeys(selected or [min(remaining, key=sizes.__getitem__)], split)
        remaining = [name for name in remaining if split_by_group[name] == "train"]
    return split_by_group

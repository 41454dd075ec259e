"""Pickles of many clips: a list of records that have a `name`, or a dict of records by name.

NumPy is imported on first use, since the recipes' planner imports this module through the catalog.
"""

import re
from pathlib import Path
from typing import Any

from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text

PickleRecord = dict[str, Any]

_SPLIT_PREFIX = re.compile("^(train|dev|val|test)/")


def load_records(path: Path) -> list[tuple[str, PickleRecord]]:
    """Return (key, record) pairs in file order. A key repeats only for copies of one clip."""
    from slt_fairseq.corpus.restricted_unpickler import load_pickle

    content = load_pickle(path)
    if isinstance(content, dict):
        keys, records = list(content), [to_record(value) for value in content.values()]
    elif isinstance(content, list):
        records = [to_record(value) for value in content]
        keys = [record.get("name") for record in records]
    else:
        raise SltError(f"{path} holds no list or dict of clips")
    for number, (key, record) in enumerate(zip(keys, records, strict=True), 1):
        if not record or not isinstance(key, str | int) or not clean_text(str(key)):
            raise SltError(f"{path}: entry {number} is not a clip's record with a name")
    names = [clean_text(str(key)) for key in keys]
    names = _strip_row_numbers(names, records) or names
    if duplicate_name := _find_name_collision(names, records):
        raise SltError(f"{path} holds two different clips named {duplicate_name}")
    return list(zip(names, records, strict=True))


def to_record(value: Any) -> PickleRecord:
    """Return a dict unchanged, an array as a record's features, and otherwise an empty record."""
    import numpy as np

    if isinstance(value, np.ndarray):
        return {"sign": value}
    return value if isinstance(value, dict) else {}


def strip_split_prefix(key: str) -> str:
    return _SPLIT_PREFIX.sub("", key)


def has_keypoints(record: PickleRecord) -> bool:
    return "keypoints" in record or "keypoint" in record


def has_features(record: PickleRecord) -> bool:
    """Return whether `record` has features. A label file's `sign` is empty, 1-D or all zeros."""
    import numpy as np

    sign = record.get("sign")
    return has_keypoints(record) or (
        isinstance(sign, np.ndarray)
        and sign.dtype.kind in "fiub"
        and sign.ndim > 1
        and sign.size > len(sign)
        and bool(sign.any())
    )


def _strip_row_numbers(names: list[str], records: list[PickleRecord]) -> list[str] | None:
    """Remove the row numbers that the paraphrase authors' export appends to ids, or return None."""
    labels = (record.get(field) for record in records for field in ("gloss", "signer"))
    if len(names) < 2 or not all(isinstance(label, str) and not label for label in labels):
        return None
    if not all(re.fullmatch(f".+{row}", name) for row, name in enumerate(names)):
        return None
    ids = [name.removesuffix(str(row)) for row, name in enumerate(names)]
    return None if _find_name_collision(ids, records) else ids


def _find_name_collision(names: list[str], records: list[PickleRecord]) -> str | None:
    """Return a name that two different clips share, or None."""
    import numpy as np

    record_by_name: dict[str, PickleRecord] = {}
    for name, record in zip(names, records, strict=True):
        other = record_by_name.setdefault(name, record)
        if other is not record and not (
            "sign" in record and np.array_equal(record["sign"], other.get("sign", ()))
        ):
            return name
    return None

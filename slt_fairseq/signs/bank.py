"""The sign bank: the span of each sign in the training clips. It holds no features."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, cast, get_args

import numpy as np

from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.text.table import read_table, write_table

FORMAT = FileFormat("bank", 2)
SIGNS_FILE = "bank.tsv"
SUMMARY = "bank.json"
UNALIGNED_FILE = "unaligned.tsv"


# An outlier is listed for review and never drawn. A rest has no gloss, and may be empty.
SpanKind = Literal["aligned", "annotated", "dictionary", "outlier", "rest_before", "rest_after"]
REST_KINDS = ("rest_before", "rest_after")
USABLE_KINDS = ("aligned", "annotated", "dictionary")  # of the signs that samples are drawn from


class SignInstance(NamedTuple):
    """One occurrence of a gloss, or a rest: frames `start` to `end`, half-open, of clip `id`."""

    id: str
    signer: str
    gloss: str
    start: int
    end: int
    confidence: float
    kind: SpanKind = "aligned"


def write_bank(
    directory: Path,
    signs: Sequence[SignInstance],
    unaligned: Sequence[tuple[str, str]],
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    """Write `signs`, ordered by clip and time, and the (id, reason) of `unaligned` clips."""
    usable = [sign for sign in signs if sign.kind in USABLE_KINDS]
    summary = {
        **settings,
        "clips": len({sign.id for sign in signs}),
        "unaligned": len(unaligned),
        "signs": len(usable),
        "glosses": len({sign.gloss for sign in usable}),
        "outliers": sum(sign.kind == "outlier" for sign in signs),
    }
    write_table(directory / UNALIGNED_FILE, ["id", "reason"], unaligned)
    # Without the column of kinds, the table and the steps that read it equal those of version 1.
    width = None if any(sign.kind != "aligned" for sign in signs) else -1
    write_table(directory / SIGNS_FILE, SignInstance._fields[:width], (s[:width] for s in signs))
    FORMAT.write_json(directory / SUMMARY, summary)
    return summary


def read_spans(directory: Path) -> list[SignInstance]:
    """Return every row of a bank: its signs, outliers and rests."""
    FORMAT.read_json(directory / SUMMARY)
    spans = []
    for row in read_table(directory / SIGNS_FILE, SignInstance._fields[:-1], ours=True):
        try:
            start, end, confidence = int(row["start"]), int(row["end"]), float(row["confidence"])
        except ValueError as error:
            raise row.build_error(str(error)) from None
        kind = cast(SpanKind, row["kind"] or "aligned")
        if kind not in get_args(SpanKind):
            raise row.build_error(f"kind must be one of {', '.join(get_args(SpanKind))}: {kind}")
        if not 0 <= start < end + (kind in REST_KINDS):
            raise row.build_error(f"expected 0 <= start < end, got start={start}, end={end}")
        labels = row["id"], row["signer"], row["gloss"]
        spans.append(SignInstance(*labels, start, end, confidence, kind))
    if not spans:
        raise SltError(f"the bank in {directory} holds no signs")
    return spans


def read_signs(directory: Path) -> list[SignInstance]:
    """Return a bank's signs, outliers included, without its rests."""
    return [span for span in read_spans(directory) if span.kind not in REST_KINDS]


class SpanGroups:
    """Spans grouped by keys 0 to `key_count` - 1, for vectorised sampling."""

    def __init__(self, spans: np.ndarray, keys: np.ndarray, key_count: int) -> None:
        self.spans = spans[np.argsort(keys, kind="stable")]
        self.counts = np.bincount(keys, minlength=key_count)
        self._group_offsets = np.cumsum(self.counts) - self.counts

    def sample_spans(self, keys: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return (n, 3) spans, sampled uniformly from the group of each of `keys`."""
        return self.spans[self._group_offsets[keys] + rng.integers(self.counts[keys])]


class SignBank:
    """Signs, the transitions between them and the rests around them, by gloss and signer.

    Spans refer to their clip by its index in `clips`.
    """

    def __init__(self, rows: Sequence[SignInstance]) -> None:
        self.clips, clip_indices = _assign_indices(row.id for row in rows)
        self.signers, signer_indices = _assign_indices(row.signer for row in rows)
        starts, ends = np.array([(row.start, row.end) for row in rows]).T
        spans = np.stack([clip_indices, starts, ends], 1).astype(np.int32)
        kinds = np.array([row.kind for row in rows])
        is_sign = ~np.isin(kinds, REST_KINDS)
        usable = np.flatnonzero(np.isin(kinds, USABLE_KINDS))
        self.glosses, gloss_indices = _assign_indices(
            rows[index].gloss for index in usable.tolist()
        )
        self.spans = spans[usable]
        self.clip_signers = np.zeros(len(self.clips), np.int64)
        self.clip_signers[clip_indices] = signer_indices

        gloss_count, signer_count = len(self.glosses), len(self.signers)
        self.by_gloss = SpanGroups(self.spans, gloss_indices, gloss_count)
        keys = signer_indices[usable] * gloss_count + gloss_indices
        self.by_signer = SpanGroups(self.spans, keys, signer_count * gloss_count)
        self.has_gloss = self.by_signer.counts.reshape(signer_count, gloss_count) > 0

        # The gap after each sign but a clip's last. Empty gaps preserve the length distribution.
        is_gap = (clip_indices[:-1] == clip_indices[1:]) & is_sign[:-1] & is_sign[1:]
        # Except in a recogniser's bank, a long gap may hold a sign that is not listed.
        if not np.isin(kinds, ("aligned", "dictionary")).all():
            is_gap &= starts[1:] - ends[:-1] <= np.median((ends - starts)[is_sign]) / 2
        non_final = np.flatnonzero(is_gap)
        gaps = np.stack(
            [clip_indices[non_final], ends[non_final], starts[non_final + 1]], 1
        ).astype(np.int32)
        self.transitions = SpanGroups(gaps, signer_indices[non_final], signer_count)
        self.rests_before, self.rests_after = (
            SpanGroups(spans[kinds == kind], signer_indices[kinds == kind], signer_count)
            for kind in REST_KINDS
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls(read_spans(directory))


def _assign_indices(names: Iterable[str]) -> tuple[dict[str, int], np.ndarray]:
    indices: dict[str, int] = {}
    return indices, np.array([indices.setdefault(name, len(indices)) for name in names])

"""Contamination audits as a table."""

from collections.abc import Mapping
from pathlib import Path

from slt_fairseq.report.markdown import TextTable, format_markdown_table
from slt_fairseq.sentences.audit import (
    CLOSE_BLEU_THRESHOLD,
    CLOSEST_MATCHES_FILE,
    FORMAT,
    HELD_OUT_SPLITS,
    SUMMARY,
    TRAIN_SPLIT,
    PoolStatistics,
)
from slt_fairseq.workdir.step_record import is_up_to_date

HEADING = "Closeness to dev and test"
LEGEND = (
    "Cells are dev / test. Mean, Close and Exact describe each item's best sentence BLEU-4 against "
    f"a held-out clip; close is {CLOSE_BLEU_THRESHOLD} or more. Closer counts the held-out clips "
    "that the data matches better than train does, and Leaked those that train lacks and the data "
    "contains, word for word or apart from a filler."
)
CLOSEST_MATCHES_PATTERN = f"exp/*/audit/{CLOSEST_MATCHES_FILE}"

_FIELD_LABELS = {"gloss": "glosses", "text": "sentences"}
_PER_ITEM_LABELS = {"mean": "Mean", "close": "Close %", "exact": "Exact %"}
_PER_HELD_OUT_LABELS = {"closer_than_train": "Closer", "leaked": "Leaked"}


def format_audit_section(workdir: Path) -> list[str]:
    """Return the Markdown blocks for RESULTS.md, or [] if no audit is up to date."""
    if not (pools := read_current_audits(workdir)):
        return []
    return [
        f"## {HEADING}",
        format_audit_table(pools),
        f"{LEGEND} The closest pairs are in `{CLOSEST_MATCHES_PATTERN}`.",
    ]


def read_current_audits(workdir: Path) -> dict[str, PoolStatistics]:
    """Return the statistics of each up-to-date exp/<experiment>/audit, by row label."""
    rows: dict[str, PoolStatistics] = {}
    for path in sorted(workdir.glob(f"exp/*/audit/{SUMMARY}")):
        if is_up_to_date(workdir, path.parent.relative_to(workdir)):
            experiment, pools = path.parent.parent.name, FORMAT.read_json(path)["pools"]
            rows.setdefault(TRAIN_SPLIT, pools.pop(TRAIN_SPLIT))
            for pool, statistics in pools.items():
                rows[f"{experiment}: {pool}" if len(pools) > 1 else experiment] = statistics
    return rows


def format_audit_table(pools: Mapping[str, PoolStatistics]) -> str:
    return format_markdown_table(*build_audit_table(pools))


def build_audit_table(pools: Mapping[str, PoolStatistics]) -> TextTable:
    rows = []
    for field, label in _FIELD_LABELS.items():
        for name, statistics in pools.items():
            if splits := statistics.get(field):
                count = next(iter(splits.values()))["per_item"]["count"]
                cells = [_format_cell(splits, "per_item", key, ".2f") for key in _PER_ITEM_LABELS]
                is_train = name == TRAIN_SPLIT
                for key in _PER_HELD_OUT_LABELS:
                    cells.append("" if is_train else _format_cell(splits, "per_held_out", key, ","))
                rows.append(["real train" if is_train else name, label, f"{count:,}", *cells])
    return TextTable(
        ["Data", "Field", "Items", *_PER_ITEM_LABELS.values(), *_PER_HELD_OUT_LABELS.values()], rows
    )


def _format_cell(splits: Mapping[str, dict], view: str, key: str, format_spec: str) -> str:
    return " / ".join(
        format(splits[split][view][key], format_spec) if split in splits else "-"
        for split in HELD_OUT_SPLITS
    )

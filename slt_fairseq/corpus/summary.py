"""Stage 1's summary of a corpus: its text, corpus.json and rejected.tsv."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from slt_fairseq.corpus.data_directory import REJECTED_FILE
from slt_fairseq.corpus.reader_types import ALL_SPLITS_KEY, Corpus, RejectedClip
from slt_fairseq.corpus.statistics import CorpusStatistics, compute_corpus_statistics
from slt_fairseq.files import FileFormat
from slt_fairseq.files.validation import validate_stored
from slt_fairseq.text.table import write_table

CORPUS_FORMAT = FileFormat("corpus", 1)
SUMMARY_FILE = "corpus.json"
MAX_REJECTED_LISTED = 20
NOT_COMPARABLE_NOTE = "so scores are not comparable with published ones"

Statistics = Mapping[str, Any]
SummaryRow = tuple[str, list[str]]  # a label, and a cell per split


def write_summary(directory: Path, corpus: Corpus) -> str:
    """Write corpus.json and rejected.tsv to `directory`, and return the summary as text."""
    summary = compute_corpus_statistics(corpus)
    rejected = [
        RejectedClip(*(re.sub("[\t\r\n]+", " ", cell) for cell in r)) for r in corpus.rejected
    ]
    CORPUS_FORMAT.write_json(directory / SUMMARY_FILE, summary)
    write_table(directory / REJECTED_FILE, RejectedClip._fields, rejected)
    blocks = [
        _format_table(summary),
        _format_published_comparison(summary),
        _format_rejected_clips(rejected, directory / REJECTED_FILE),
        "\n".join(corpus.notes),
    ]
    return "\n\n".join(filter(None, blocks))


def read_summary(directory: Path) -> CorpusStatistics | None:
    path = directory / SUMMARY_FILE
    if not path.exists():
        return None
    return validate_stored(CorpusStatistics, CORPUS_FORMAT.read_json(path), path)


def differs_from_published(size: Statistics) -> bool:
    return size["published"] not in (None, size["clips"])


def format_count_and_percent(count: int, total: int) -> str:
    return f"{count:,} ({100 * count / total:.1f} %)" if total else ""


def _format_table(summary: Statistics) -> str:
    sizes = dict(summary["splits"])
    unassigned_count = summary[ALL_SPLITS_KEY]["rejected"] - sum(
        size["rejected"] for size in sizes.values()
    )
    if unassigned_count or summary[ALL_SPLITS_KEY]["published"] is not None:
        sizes[ALL_SPLITS_KEY] = summary[ALL_SPLITS_KEY]
    lines: list[SummaryRow] = [("", list(sizes))]
    for key, label in (
        ("clips", "clips"),
        ("published", "  published"),
        ("rejected", "  rejected"),
    ):
        lines.append((label, ["" if s[key] is None else f"{s[key]:,}" for s in sizes.values()]))
    lines += _iterate_content_rows(summary["splits"], summary["unit"])
    rows = [(label, cells) for label, cells in lines if any(cells)]
    label_width = max(len(label) for label, _ in rows)
    width = 2 + max(len(cell) for _, cells in rows for cell in cells)
    return "\n".join(
        (label.ljust(label_width) + "".join(cell.rjust(width) for cell in cells)).rstrip()
        for label, cells in rows
    )


def _iterate_content_rows(splits: Mapping[str, Statistics], unit: str) -> Iterator[SummaryRow]:
    def format_cells(column: str, key: str, total_key: str = "") -> list[str]:
        row = []
        for split, statistics in splits.items():
            counts = statistics[column]
            if not counts["clips"] or (split == "train" and key in ("in_train", "unseen_tokens")):
                row.append("")
            else:
                row.append(
                    format_count_and_percent(counts[key], counts[total_key])
                    if total_key
                    else f"{counts[key]:,}"
                )
        return row

    yield "signers", format_cells("signer", "unique")
    yield "  clips by one in train", format_cells("signer", "in_train", "clips")
    for column, sequences, token in (
        ("text", "sentences", unit),
        ("gloss", "gloss sequences", "gloss"),
    ):
        yield f"unique {sequences}", format_cells(column, "unique", "clips")
        yield "  clips with one in train", format_cells(column, "in_train", "clips")
        yield f"{token} types", format_cells(column, "types")
        yield "  seen once", format_cells(column, "seen_once", "types")
        yield f"{token} tokens", format_cells(column, "tokens")
        yield "  out of vocabulary", format_cells(column, "unseen_tokens", "tokens")


def _format_published_comparison(summary: Statistics) -> str:
    sizes = {**summary["splits"], "the corpus": summary[ALL_SPLITS_KEY]}
    differences = [
        f"{name} has {size['clips']:,} instead of {size['published']:,}"
        for name, size in sizes.items()
        if differs_from_published(size)
    ]
    if differences:
        return (
            f"warning: the clip counts differ from the published ones ({'; '.join(differences)}), "
            f"{NOT_COMPARABLE_NOTE}"
        )
    has_published_counts = any(size["published"] is not None for size in sizes.values())
    return "The clip counts equal the published ones." if has_published_counts else ""


def _format_rejected_clips(rejected: Sequence[RejectedClip], path: Path) -> str:
    if not rejected:
        return ""
    lines = [f"Rejected clips (all are in {path}):"]
    for clip in rejected[:MAX_REJECTED_LISTED]:
        split = f" ({clip.split})" if clip.split else ""
        media = f" ({clip.media})" if clip.media not in clip.reason else ""
        lines.append(f"  {clip.id}{split}: {clip.reason}{media}")
    if len(rejected) > MAX_REJECTED_LISTED:
        lines.append(f"  and {len(rejected) - MAX_REJECTED_LISTED:,} more")
    return "\n".join(lines)

"""Joins a table of hypotheses with tables of references by id."""

import logging
from collections.abc import Sequence
from pathlib import Path

from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.limits import MAX_SCORED_LENGTH
from slt_fairseq.text.table import read_table

logger = logging.getLogger(__name__)


def join_tables(
    hypothesis_path: Path, reference_path: Path, column: str = "text", *, ours: bool = False
) -> tuple[list[str], list[str]]:
    """Return the cleaned hypotheses and the references in `column`, in the references' order.

    Both tables must hold the same ids, once each. A clip without glosses is unannotated: it is
    left out of a join on `gloss`, with a warning, and needs no hypothesis.
    """
    hypotheses, references = join_multi_reference_tables(
        hypothesis_path, [reference_path], column, ours=ours
    )
    return hypotheses, [text for (text,) in references]


def join_multi_reference_tables(
    hypothesis_path: Path,
    reference_paths: Sequence[Path],
    column: str = "text",
    *,
    ours: bool = False,
) -> tuple[list[str], list[list[str]]]:
    """Join like `join_tables`, with one reference from each table that has the clip."""
    hypotheses, reference_names = (
        _read_column(hypothesis_path, "text", ours),
        " + ".join(map(str, reference_paths)),
    )
    references: dict[str, list[str]] = {}
    for path in reference_paths:
        for clip_id, text in _read_column(path, column, ours).items():
            references.setdefault(clip_id, []).extend([text] if text else [])
    if any(map(hypothesis_path.samefile, reference_paths[1:])):
        raise SltError(
            f"{hypothesis_path} would be its own further reference; take it out of --ref"
        )
    scored_ids = [clip_id for clip_id, reference in references.items() if reference]
    empty_ids = [clip_id for clip_id, reference in references.items() if not reference]
    if empty_ids and (column != "gloss" or not scored_ids):
        raise SltError(
            f"{reference_names} has no {column} to score against for "
            f"{format_truncated_list(empty_ids)}"
        )

    errors = []
    if missing := [clip_id for clip_id in scored_ids if clip_id not in hypotheses]:
        errors.append(f"lacks {format_truncated_list(missing)}")
    if extra := [clip_id for clip_id in hypotheses if clip_id not in references]:
        errors.append(f"has no reference for {format_truncated_list(extra)}")
    if errors:
        raise SltError(
            f"{hypothesis_path} must have the same ids as {reference_names}, but it "
            f"{', and '.join(errors)}"
        )

    if empty_ids:
        logger.warning(
            "%s: left out %s, with no gloss in %s",
            hypothesis_path,
            format_truncated_list(empty_ids),
            reference_names,
        )
    return [hypotheses[clip_id] for clip_id in scored_ids], [
        references[clip_id] for clip_id in scored_ids
    ]


def _read_column(path: Path, column: str, ours: bool) -> dict[str, str]:
    texts: dict[str, str] = {}
    duplicate_lines: dict[str, int] = {}
    for row in read_table(path, ["id", column], ours=ours):
        clip_id = clean_text(row["id"])
        if not clip_id:
            raise row.build_error("the id is empty")
        if clip_id in texts:
            duplicate_lines.setdefault(clip_id, row.line)
        texts[clip_id] = clean_text(row[column])
        if len(texts[clip_id]) > MAX_SCORED_LENGTH and not ours:
            raise row.build_error(
                f"{column} has over {MAX_SCORED_LENGTH:,} characters; put one sentence a row"
            )
    if duplicate_lines:
        locations = [f"{clip_id} (line {line})" for clip_id, line in duplicate_lines.items()]
        raise SltError(
            f"{path} needs one row per id, but it repeats {format_truncated_list(locations)}"
        )
    if not texts:
        raise SltError(f"{path} has a header but no rows")
    return texts

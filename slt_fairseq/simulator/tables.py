"""Reads clip specifications from several tables, such as manifests, and their frame counts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.simulator.clip_specs import ClipSpec, parse_frame_count, read_clip_specs
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import TableRow, read_table


def read_clip_spec_tables(tables: Sequence[Path], signer_count: int) -> list[ClipSpec]:
    """Read all `tables`. A row's split defaults to its file's stem.

    For a single table, that default applies only if the stem is train, dev or test.
    """
    specs, tables_by_id = [], dict[str, Path]()
    for table in tables:
        split = table.stem if len(tables) > 1 or table.stem in SPLITS else ""
        for spec in read_clip_specs(table, signer_count):
            if spec.id in tables_by_id:
                raise SltError(
                    f"{tables_by_id[spec.id]} and {table} both list {spec.id}; "
                    "give each clip its own id"
                )
            tables_by_id[spec.id] = table
            specs.append(replace(spec, split=spec.split or split))
    return specs


def assign_frame_counts(specs: Sequence[ClipSpec], lengths_table: Path) -> list[ClipSpec]:
    """Set each spec's `n_frames` from `lengths_table`, which may list other ids too."""
    rows: dict[str, TableRow] = {}
    for row in read_table(lengths_table, ["id", "n_frames"]):
        first_row = rows.setdefault(clean_text(row["id"]), row)
        if first_row["n_frames"] != row["n_frames"]:
            raise row.build_error(f"the id {row['id']} has another length on line {first_row.line}")
    if missing_ids := [
        spec.id for spec in specs if spec.id not in rows or not rows[spec.id]["n_frames"]
    ]:
        raise SltError(
            f"{lengths_table} gives no n_frames for {format_truncated_list(missing_ids)}; "
            "add a row for each"
        )
    return [
        replace(spec, n_frames=parse_frame_count(rows[spec.id], len(spec.glosses)))
        for spec in specs
    ]

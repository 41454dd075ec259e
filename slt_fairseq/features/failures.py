"""Stage 2 processes all clips before it fails, so that one run reports every invalid one."""

from collections.abc import Mapping
from pathlib import Path

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.files.ownership import remove_output
from slt_fairseq.text.table import write_table

FAILURES_FILENAME = "failed.tsv"


def raise_on_failures(directory: Path, failures: Mapping[Clip, str]) -> None:
    """List any `failures` in a table in `directory`, and raise `SltError` with the first."""
    table_path = directory / FAILURES_FILENAME
    remove_output(table_path)
    if not failures:
        return
    rows = [(clip.id, clip.media, " ".join(cause.split())) for clip, cause in failures.items()]
    write_table(table_path, ["id", "media", "reason"], rows)
    clip_id, media, cause = rows[0]
    cause = cause if media in cause else f"{media} (clip {clip_id}): {cause}"
    others = f" {len(rows) - 1:,} more are in {table_path.resolve()}." if rows[1:] else ""
    raise SltError(
        f"{cause}.{others} Repair or remove {'them' if others else 'it'} and run again; "
        "no other clip is decoded or tracked twice"
    )

"""Parses fairseq-generate's output, which has hypotheses by row index and in batch order."""

import re
from pathlib import Path

from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.text.table import write_table

_HYPOTHESIS_PATTERN = re.compile(r"^D-(\d+)\t[^\t\n]*\t(.*)\n", re.MULTILINE)


def collect_hypotheses(generated_path: Path, manifest: Path, output: Path) -> None:
    """Write each clip's best hypothesis with its id to `output`, in the order of `manifest`."""
    ids = [clip_id.id for clip_id in read_manifest(manifest)]
    hypotheses: dict[int, str] = {}
    content = generated_path.read_text(encoding="utf-8", errors="replace")
    for index, text in _HYPOTHESIS_PATTERN.findall(content):
        hypotheses.setdefault(int(index), text)  # with --nbest, the best comes first
    if missing := [clip_id for index, clip_id in enumerate(ids) if index not in hypotheses]:
        raise SltError(
            f"{generated_path} has no hypothesis for {format_truncated_list(missing)} of {manifest}"
        )
    if len(hypotheses) > len(ids):
        raise SltError(
            f"{generated_path} has {len(hypotheses)} hypotheses, "
            f"but {manifest} has {len(ids)} clips"
        )
    write_table(
        output, ["id", "text"], ((clip_id, hypotheses[index]) for index, clip_id in enumerate(ids))
    )

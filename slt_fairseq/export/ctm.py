"""Alignments as CTM: id, channel, start, duration, gloss and confidence, a sign on each line."""

import re
from pathlib import Path
from urllib.parse import quote

from slt_fairseq.export.alignments import AlignedClip
from slt_fairseq.files import write_text

CTM_FILENAME = "alignments.ctm"

# Whitespace separates the fields, and ;; starts a comment.
_RESERVED_CHARACTERS = re.compile(r"[\s%]|^;")


def write_ctm(path: Path, clips: list[AlignedClip]) -> None:
    """Write `clips` sorted by id, with times relative to each clip's start, as in Kaldi."""
    clips_by_id = {
        _RESERVED_CHARACTERS.sub(lambda match: quote(match[0]), aligned.clip.id): aligned
        for aligned in clips
    }
    lines = (
        f"{clip_id} 1 {(sign.start - clips_by_id[clip_id].start) / 1000:.3f} "
        f"{(sign.end - sign.start) / 1000:.3f} {sign.gloss} {sign.confidence:.3f}\n"
        for clip_id in sorted(clips_by_id)
        for sign in clips_by_id[clip_id].signs
    )
    write_text(path, "".join(lines))

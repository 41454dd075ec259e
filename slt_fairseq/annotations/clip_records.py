"""What a file of `slt annotate` stores about its clips, in a header property that ELAN keeps."""

import json
from collections.abc import Mapping
from typing import NamedTuple

CLIPS_PROPERTY = "slt_fairseq.clips"


class ClipRecord(NamedTuple):
    """A clip's times in the file, in milliseconds. Edits of its sentence do not change them."""

    start: int
    end: int
    last_frame_end: int  # up to a frame after `end`, where a sentence ends inside a frame
    origin: str = ""  # of its signs: annotated (by --sign_boundaries), aligned, or empty for none


def format_clip_records(records: Mapping[str, ClipRecord]) -> str:
    return json.dumps(records, separators=(",", ":"))


def parse_clip_records(text: str) -> dict[str, ClipRecord]:
    """Return the records by clip id. Raise ValueError if `text` is malformed."""
    try:
        return {
            clip_id: ClipRecord(int(start), int(end), int(last_frame_end), str(origin))
            for clip_id, (start, end, last_frame_end, origin) in json.loads(text).items()
        }
    except ValueError, TypeError, AttributeError:
        raise ValueError(f"its property {CLIPS_PROPERTY} is malformed") from None

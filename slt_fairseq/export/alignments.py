"""Converts a bank's sign boundaries from frames to milliseconds."""

from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.report.lexicon import read_lexicon
from slt_fairseq.signs.bank import SIGNS_FILE, SignInstance, read_signs
from slt_fairseq.signs.spotted import SPOTTED_FILE


class AlignedClip(NamedTuple):
    """All times, including those of `signs`, are milliseconds from the start of the media."""

    clip: Clip
    start: int
    end: int
    last_frame_end: int  # up to a frame from `end`
    signs: list[SignInstance]  # with outliers; empty if the clip could not be aligned
    discovered_words: dict[str, str]  # by gloss; empty if the clip's glosses were given


def read_alignments(data: DataDirectory, bank_directory: Path | None) -> list[AlignedClip]:
    """Return every training clip with its signs, in the manifest's order.

    Without `bank_directory`, the signs are those that `slt discover` spotted.
    """
    if data.feats == "gloss":
        raise SltError(f"{data.path} was prepared with --feats gloss, and so has no times")
    clips, store = data.read_clips("train"), FeatureStore(data.get_store_path("train"))
    indices = store.get_clip_indices([clip.id for clip in clips], data.get_manifest_path("train"))
    fps = store.settings.get("fps", data.footage.fps)
    lexicon = read_lexicon(data)
    if bank_directory:
        source, all_signs = bank_directory / SIGNS_FILE, read_signs(bank_directory)
    elif lexicon:
        source, all_signs = data.path / SPOTTED_FILE, lexicon.spotted_signs
    else:
        raise SltError(f"--bank is required, since {data.path} has no discovered signs")
    signs = defaultdict(list)
    for sign in all_signs:
        if sign.kind != "dictionary":
            signs[sign.id].append(sign)
    discovered_words: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for sign in lexicon.spotted_signs if lexicon else ():
        entry = lexicon and lexicon.entries.get(sign.gloss)
        discovered_words[sign.id][sign.gloss] = ", ".join(entry.words) if entry else ""

    def build_mismatch_error(clip_id: str, cause: str) -> SltError:
        return SltError(
            f"{source} does not fit {data.path}: clip {clip_id} {cause}; "
            "give the data directory that the bank was made from, or run slt align (stage 4) again"
        )

    if unknown_ids := signs.keys() - {clip.id for clip in clips}:
        raise build_mismatch_error(min(unknown_ids), "is not in the training split")
    aligned = []
    for clip, frame_count in zip(clips, store.n_frames[indices].tolist(), strict=True):
        clip_signs = signs[clip.id]
        # A bank may omit uncertain signs, and an annotation may rename or add any.
        remaining_glosses = iter(clip.gloss.split())
        if not all(s.gloss in remaining_glosses for s in clip_signs if s.kind != "annotated"):
            raise build_mismatch_error(clip.id, "has other glosses")
        if any(previous.end > following.start for previous, following in pairwise(clip_signs)):
            raise build_mismatch_error(clip.id, "has signs that overlap")
        if clip_signs and clip_signs[-1].end > frame_count:
            raise build_mismatch_error(clip.id, f"has only {frame_count} frames")
        times = _convert_to_milliseconds(clip, clip_signs, frame_count, 1000 / fps)
        aligned.append(AlignedClip(clip, *times, discovered_words[clip.id]))
    return aligned


def _convert_to_milliseconds(
    clip: Clip, signs: list[SignInstance], frame_count: int, frame_duration: float
) -> tuple[int, int, int, list[SignInstance]]:
    """Return the `start`, `end`, `last_frame_end` and `signs` of an `AlignedClip`."""
    start = round(1000 * (clip.start or 0))
    last_frame_end = start + round(frame_count * frame_duration)
    end = last_frame_end if clip.end is None else round(1000 * clip.end)
    end = max(end, start + max(1, len(signs)))
    timed_signs = []
    for index, sign in enumerate(signs):
        # The last frame may reach past the clip's end. Each sign keeps at least a millisecond,
        # and only one that includes the last frame ends with the clip.
        limit = end - max(len(signs) - 1 - index, sign.end < frame_count)
        first, last = (
            start + round(boundary * frame_duration) for boundary in (sign.start, sign.end)
        )
        timed_signs.append(sign._replace(start=min(first, limit - 1), end=min(last, limit)))
    return start, end, last_frame_end, timed_signs

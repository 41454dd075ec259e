"""The aspect ratio of keypoints with normalised coordinates.

Stage 1 needs no coordinates, so it only records that the ratio is missing. Stage 2 requires it.
"""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import SPLITS, Clip
from slt_fairseq.corpus.media_paths import is_video_or_frames
from slt_fairseq.corpus.reader_types import Corpus
from slt_fairseq.corpus.registry import CorpusSpec
from slt_fairseq.errors import SltError
from slt_fairseq.media.opening import is_container, open_recording
from slt_fairseq.media.recording import Recording
from slt_fairseq.pose.anatomy import select_sample_indices

logger = logging.getLogger(__name__)

_OPTION_NAME = "--y_scale (--y-scale for slt prepare)"


def resolve_y_scale(corpus: Corpus, spec: CorpusSpec, feats: str) -> float:
    """Return the default of `--y_scale`. If there is none, set `corpus.needs_y_scale` and warn."""
    y_scale = corpus.footage.y_scale
    is_for_pixels = y_scale == (spec.y_scale if spec.frame_size else 1)
    if not is_for_pixels or feats not in ("pose", "imported"):
        return y_scale
    if not (recording := _find_normalized_clip(corpus.splits.values(), corpus.footage.fps)):
        return y_scale
    if not spec.frame_size:
        corpus.needs_y_scale = True
        logger.warning(f"stage 2 will stop: {recording.build_aspect_ratio_error(_OPTION_NAME)}")
        return y_scale
    width, height = spec.frame_size
    return y_scale * height / width


def check_aspect_ratio(data: DataDirectory) -> None:
    """Raise `SltError` if `data` was prepared without the `--y_scale` that its keypoints need."""
    splits = map(data.read_clips, SPLITS)
    if data.needs_y_scale and (recording := _find_normalized_clip(splits, data.footage.fps)):
        raise recording.build_aspect_ratio_error(_OPTION_NAME)


def _find_normalized_clip(splits: Iterable[Sequence[Clip]], fps: float) -> Recording | None:
    """Return a clip with normalised coordinates, from a sample of each split's media files."""
    for clips in splits:
        files = list({clip.media: clip for clip in reversed(clips)}.values())[::-1]
        for clip in (files[index] for index in select_sample_indices(len(files))):
            if not clip.media or is_video_or_frames(clip.media, clip.part):
                continue
            with suppress(SltError):  # stage 2 reports unreadable media
                recording = open_recording(clip, fps)
                if recording.has_normalized_coordinates():
                    return recording
                # A container of many clips is slow to load, so one stands for the corpus.
                if clip.part and is_container(clip.media, clip.part):
                    return None
    return None

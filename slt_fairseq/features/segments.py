"""Checks the times of segments against the duration of their media, in stage 1."""

from functools import cache
from pathlib import Path

from slt_fairseq.corpus.media_paths import parse_frame_range
from slt_fairseq.corpus.reader_types import Corpus, RejectedClip
from slt_fairseq.errors import SltError
from slt_fairseq.media.opening import is_container, open_recording
from slt_fairseq.media.recording import describe_segment_overrun


def reject_overrunning_segments(corpus: Corpus) -> None:
    """Move the clips whose segments lie beyond their media to the rejected clips."""

    @cache
    def read_duration_and_fps(media: str) -> tuple[float, float] | None:
        try:
            recording = open_recording(Path(media), corpus.footage.fps)
        except SltError:  # stage 2 reports unreadable media
            return None
        return recording.duration, recording.fps

    for split, clips in corpus.splits.items():
        kept = []
        for clip in clips:
            frames, reason = parse_frame_range(clip.part), None
            is_segment = clip.media and (clip.start or clip.end or frames)
            is_checked = is_segment and not is_container(clip.media, clip.part)
            if is_checked and (timing := read_duration_and_fps(clip.media)):
                duration, fps = timing
                start = frames[0] / fps if frames else clip.start
                reason = describe_segment_overrun(duration, start, clip.end)
            if reason:
                corpus.rejected.append(RejectedClip(clip.id, split, reason, clip.media))
            else:
                kept.append(clip)
        clips[:] = kept

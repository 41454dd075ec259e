"""RGB features: videos as square JPEG frames at one frame rate."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.features.clip_cache import ClipCache, ClipJob
from slt_fairseq.features.failures import raise_on_failures
from slt_fairseq.features.store_writer import write_frame_store
from slt_fairseq.files import write_atomically
from slt_fairseq.media.cropping import WHOLE_FRAME
from slt_fairseq.media.opening import select_video_clips
from slt_fairseq.media.recording import Recording
from slt_fairseq.media.video import Video


def compress_clips(
    data: DataDirectory, clips: Sequence[Clip], fps: float, size: int, job_count: int
) -> tuple[dict[Clip, Path], dict[Clip, str]]:
    """Return the path of each clip's cached JPEGs, and each failed clip's error."""
    compress_clip = partial(_compress_clip, fps=fps, size=size)
    return _create_cache(data, fps, size).populate(compress_clip, clips, job_count, "compressing")


def write_rgb_stores(
    data: DataDirectory, splits: Mapping[str, Sequence[Clip]], fps: float, size: int, job_count: int
) -> None:
    """Write each split's store. Until all are written, the clips stay in a cache directory."""
    clips = [clip for split in splits.values() for clip in split]
    video_clips = set(select_video_clips(clips))
    for clip in clips:
        if clip not in video_clips:
            raise clip.build_error("is no video or directory of frames, which --feats rgb needs")
    paths, failures = compress_clips(data, clips, fps, size, job_count)
    raise_on_failures(data.features, failures)
    for split, split_clips in splits.items():
        write_frame_store(
            data.get_store_path(split),
            [clip.id for clip in split_clips],
            [_load_array(paths[clip], "sizes") for clip in split_clips],
            (_load_array(paths[clip], "jpegs") for clip in split_clips),
            _build_store_settings(fps, size),
        )
    _create_cache(data, fps, size).clear()


def _build_store_settings(fps: float, size: int) -> dict[str, object]:
    return {"kind": "rgb", "size": size, "fps": fps, "stride": 1}


def _create_cache(data: DataDirectory, fps: float, size: int) -> ClipCache:
    return ClipCache(
        data.features / "compressed", data.footage, repr(_build_store_settings(fps, size))
    )


def compute_rgb_features(recording: Recording, mirrored: bool, fps: float, size: int) -> np.ndarray:
    """Return the (T, size, size, 3) frames that a store of `recording` would give."""
    from slt_fairseq.features.jpeg import decode_jpeg

    if not isinstance(recording, Video):
        raise recording.build_error("is not a video or a directory of frames")
    jpegs = encode_signer_frames(recording, mirrored, fps, size)
    return np.stack([decode_jpeg(np.frombuffer(jpeg, np.uint8)) for jpeg in jpegs])


def encode_signer_frames(video: Video, mirrored: bool, fps: float, size: int) -> list[bytes]:
    """Return the JPEG of the signer's crop in each frame at `fps`."""
    from slt_fairseq.features.jpeg import encode_jpeg

    jpegs = []

    def encode_whole_frames() -> Iterator[np.ndarray]:
        for frame in video.iterate_frames(fps):
            jpegs.append(encode_jpeg(frame[:, ::-1] if mirrored else frame, size))
            yield frame

    # Most videos need no crop, and are decoded only once: the search reads the encoded frames.
    if video.find_crops(encode_whole_frames(), fps) == WHOLE_FRAME and jpegs:
        return jpegs
    frames = video.iterate_signer_frames(fps, mirrored=mirrored)
    return [encode_jpeg(frame, size) for frame in frames]


def _compress_clip(job: ClipJob, fps: float, size: int) -> None:
    jpegs = encode_signer_frames(job.open_video(), job.footage.mirrored, fps, size)
    with write_atomically(job.output) as path, path.open("wb") as file:
        np.savez(file, sizes=list(map(len, jpegs)), jpegs=np.frombuffer(b"".join(jpegs), np.uint8))


def _load_array(path: Path, name: str) -> np.ndarray:
    with np.load(path) as stored:
        return stored[name]

"""Encodes the previews of samples and cuts for the players in page.js."""

import base64
import tempfile
import zlib
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.report.preview import POLYLINES_BY_CSS_CLASS, build_preview

MIN_VIDEO_SIZE = 128  # smaller frames are enlarged, since H.264 subsamples chroma
MAX_CUT_FRAMES = 12  # a longer cut is shown as this many evenly spaced frames
MAX_CUT_SIZE = 96  # in pixels
CUT_CANVAS_STEP = 4  # canvas coordinates are divided by this, to fit in a byte


def build_player_data(
    store: FeatureStore, data: DataDirectory, spans: np.ndarray
) -> dict[str, Any]:
    """Return the JSON object from which page.js plays the (n, 3) `spans`."""
    kind, frames, fps = build_preview(store, data, spans)
    player_data: dict[str, Any] = {"kind": kind, "frames": len(frames), "fps": fps}
    if kind == "video":
        content = _encode_video(frames, fps)
    elif kind == "skeleton":
        content = frames.tobytes()
        player_data |= {"points": frames.shape[1], "polylines": POLYLINES_BY_CSS_CLASS}
    else:
        content = frames.T.tobytes()
        player_data |= {"rows": frames.shape[1], "features": len(store.mean)}
    return player_data | {"data": base64.b64encode(content).decode()}


def build_cut_player_data(
    store: FeatureStore, data: DataDirectory, spans: np.ndarray
) -> dict[str, Any]:
    """Return the JSON object from which page.js plays each of the (n, 3) `spans` on its own.

    `data` holds the frames of all cuts in order: a WebP image of tiles for video, and otherwise
    the deflated bytes of (values, T), each as its difference from the previous byte.
    """
    frame_counts = np.minimum(spans[:, 2] - spans[:, 1], MAX_CUT_FRAMES).tolist()
    frame_spans = [
        (clip, frame, frame + 1)
        for (clip, start, end), count in zip(spans.tolist(), frame_counts, strict=True)
        for frame in np.linspace(start, end - 1, count).round().astype(int).tolist()
    ]
    kind, frames, fps = build_preview(store, data, np.array(frame_spans))
    cuts = [{"frames": count} for count in frame_counts]
    player_data: dict[str, Any] = {"kind": kind, "fps": fps, "cuts": cuts}
    if kind == "video":
        content = _encode_tiles(frames)
    else:
        if kind == "skeleton":  # 0 remains the code of a missing point
            frames = (-(-frames.astype(int) // CUT_CANVAS_STEP)).clip(max=255)
        values = frames.astype(np.uint8).reshape(len(frames), -1).T.ravel()
        content = zlib.compress(np.diff(values, prepend=np.uint8(0)).tobytes())
    return player_data | {"data": base64.b64encode(content).decode()}


def _encode_tiles(frames: np.ndarray) -> bytes:
    """Return one image with the (T, size, size, 3) `frames` in a row."""
    from PIL import Image

    size = min(frames.shape[1], MAX_CUT_SIZE)
    image = Image.fromarray(np.hstack(list(frames))).resize((len(frames) * size, size))
    image.save(content := BytesIO(), "webp", quality=60, method=2)
    return content.getvalue()


def _encode_video(frames: np.ndarray, fps: float) -> bytes:
    from slt_fairseq.media.video_writer import write_video

    zoom = -(-MIN_VIDEO_SIZE // frames.shape[1])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sample.mp4")
        write_video(path, frames.repeat(zoom, 1).repeat(zoom, 2), fps)
        return path.read_bytes()

"""The `mediapipe` package's HolisticLandmarker. That package reports usage metrics to Google."""

import logging
import os
from collections.abc import Generator, Iterable
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from slt_fairseq.errors import SltError
from slt_fairseq.files import compute_sha256
from slt_fairseq.pose.layout import HOLISTIC_POINT_COUNT
from slt_fairseq.pose.trackers.base import BODY, FACE, HANDS
from slt_fairseq.pose.trackers.native_logging import suppress_stderr

logger = logging.getLogger(__name__)

TASK_VARIABLE = "SLT_MEDIAPIPE_TASK"
VERSION_PREFIX = "mediapipe task "


class MediaPipeTracker:
    def __init__(self) -> None:
        self._is_prepared = False
        self._task_path = Path(os.environ.get(TASK_VARIABLE, "")).absolute()
        if not self._task_path.is_file():
            raise SltError(
                f"the mediapipe tracker needs {TASK_VARIABLE} to name a holistic_landmarker.task "
                f"file, got {os.environ.get(TASK_VARIABLE, '')!r}; it reports usage to Google"
            )

    @cached_property
    def version(self) -> str:
        return VERSION_PREFIX + compute_sha256(self._task_path)[:16]

    def prepare(self) -> None:
        if self._is_prepared:
            return
        if not find_spec("mediapipe"):
            raise SltError("the mediapipe tracker is not installed; run: pip install mediapipe")
        logger.warning("the mediapipe package reports usage metrics to Google")
        with suppress_stderr():
            self._create_landmarker().close()
        self._is_prepared = True

    def track_frames(self, frames: Iterable[np.ndarray], fps: float) -> Generator[np.ndarray]:
        self.prepare()
        with suppress_stderr(), self._create_landmarker() as landmarker:
            from mediapipe import Image, ImageFormat

            for index, frame in enumerate(frames):
                milliseconds = round(1000 * index / fps)
                result = landmarker.detect_for_video(Image(ImageFormat.SRGB, frame), milliseconds)
                height, width = frame.shape[:2]
                yield _convert_result(result) * np.array([width, height, width, 1], np.float32)

    def _create_landmarker(self) -> Any:
        try:
            from mediapipe.tasks.python import BaseOptions, vision

            options = vision.HolisticLandmarkerOptions(
                BaseOptions(model_asset_path=str(self._task_path)), vision.RunningMode.VIDEO
            )
            return vision.HolisticLandmarker.create_from_options(options)
        except (ImportError, OSError) as error:
            raise SltError(
                f"mediapipe cannot be loaded ({error}); it needs libEGL and libGLESv2: "
                "apt install libegl1 libgles2"
            ) from None
        except (RuntimeError, ValueError) as error:
            raise SltError(
                f"{self._task_path} is not a HolisticLandmarker task: {error!s:.200}"
            ) from None


def _convert_result(result: Any) -> np.ndarray:
    """Return (543, 4) points, in fractions of the frame. The face's 10 iris points are dropped."""
    points = np.zeros((HOLISTIC_POINT_COUNT, 4), np.float32)
    for part, landmarks in (
        (BODY, result.pose_landmarks),
        (FACE, result.face_landmarks[: FACE.stop - FACE.start]),
        (HANDS[0], result.left_hand_landmarks),
        (HANDS[1], result.right_hand_landmarks),
    ):
        if landmarks:
            points[part] = [
                (point.x, point.y, point.z, point.visibility if part == BODY else 1)
                for point in landmarks
            ]
    return points

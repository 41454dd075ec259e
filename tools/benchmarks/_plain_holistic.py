"""MediaPipe 0.10.14's usual Holistic loop. Saves each video's landmarks as STEM.npy.

It runs in an environment of its own, on Python 3.12 or earlier.
"""

import sys
from pathlib import Path

import cv2
import mediapipe as mp
import numpy as np

PARTS = {"pose": 33, "face": 468, "left_hand": 21, "right_hand": 21}


def get_points(results: object, part: str) -> np.ndarray:
    landmarks = getattr(results, f"{part}_landmarks")
    if landmarks is None:
        return np.zeros((PARTS[part], 4))
    return np.array(
        [
            (point.x, point.y, point.z, point.visibility if part == "pose" else 1)
            for point in landmarks.landmark
        ]
    )


for path in sys.argv[1:]:
    capture = cv2.VideoCapture(path)
    width, height = capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
    rows = []
    with mp.solutions.holistic.Holistic() as holistic:
        while (frame := capture.read()[1]) is not None:
            results = holistic.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
            rows.append(np.concatenate([get_points(results, part) for part in PARTS]))
    capture.release()
    np.save(f"{Path(path).stem}.npy", np.float32(np.array(rows) * (width, height, width, 1)))

"""Holistic's networks on LiteRT, each applied to a region of a frame."""

import threading
from pathlib import Path

import numpy as np

from slt_fairseq.errors import SltError
from slt_fairseq.pose.trackers.native_logging import suppress_stderr
from slt_fairseq.pose.trackers.network_files import find_or_download_networks
from slt_fairseq.pose.trackers.regions import Region

MIN_IOU = 0.3  # intersection over union of the detections that are averaged

_thread_state = threading.local()  # an interpreter cannot be shared between threads


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


class Network:
    """A landmark network: its input is in [0, 1], and the frame's edge pixels pad the crop."""

    input_minimum = 0
    pads_with_black = False

    def __init__(self, path: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(model_content=path.read_bytes(), num_threads=1)
        self._interpreter.allocate_tensors()
        [details] = self._interpreter.get_input_details()
        self.crop_size = int(details["shape"][1])
        self._get_input = self._interpreter.tensor(details["index"])
        self._output_indices = [
            output["index"] for output in self._interpreter.get_output_details()
        ]

    def run(self, frame: np.ndarray, region: Region) -> list[np.ndarray]:
        """Return the outputs for `region` of an (H, W, 3) frame, without their batch axis."""
        import cv2

        # Coordinates are rounded to 1/32 pixel, as in the OpenCV that MediaPipe 0.10.14 contains.
        maps = cv2.convertMaps(*region.compute_grid(self.crop_size), cv2.CV_16SC2)
        border = cv2.BORDER_CONSTANT if self.pads_with_black else cv2.BORDER_REPLICATE
        crop = cv2.remap(frame, *maps, cv2.INTER_LINEAR, borderMode=border)
        np.multiply(crop, np.float32((1 - self.input_minimum) / 255), out=self._get_input()[0])
        if self.input_minimum:
            self._get_input()[0] += self.input_minimum
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index)[0] for index in self._output_indices]


class Detector(Network):
    """A single-shot detector. `anchor_counts` maps each grid's stride to its anchors per cell."""

    input_minimum = -1
    pads_with_black = True

    def __init__(self, path: Path, anchor_counts: dict[int, int]) -> None:
        super().__init__(path)
        grids = []
        for stride, count in anchor_counts.items():
            centers = np.arange(stride / 2, self.crop_size, stride)
            grids.append(np.dstack(np.meshgrid(centers, centers)).reshape(-1, 2).repeat(count, 0))
        self._anchors = np.concatenate(grids)  # (A, 2)

    def detect(self, frame: np.ndarray, region: Region) -> np.ndarray | None:
        """Return the (K, 2) keypoints of the best detection, averaged with those it overlaps."""
        return next(iter(self.detect_all(frame, region)), None)

    def detect_all(self, frame: np.ndarray, region: Region) -> list[np.ndarray]:
        """Return the (K, 2) keypoints of each object, best first, by weighted suppression."""
        regressions, logits = self.run(frame, region)  # (A, 4 + 2 K) and (A, 1)
        kept, detections = np.flatnonzero(logits >= 0), []
        while len(kept):
            scores, anchors = sigmoid(logits[kept, 0]), self._anchors[kept]
            pairs = regressions[kept].reshape(len(kept), -1, 2)
            centers, sizes, keypoints = pairs[:, 0] + anchors, pairs[:, 1], pairs[:, 2:]
            low, high, best = centers - sizes / 2, centers + sizes / 2, logits[kept].argmax()
            intersections = (high.clip(max=high[best]) - low.clip(min=low[best])).clip(0).prod(1)
            unions = sizes.prod(1) + sizes[best].prod() - intersections
            is_merged = intersections > MIN_IOU * unions
            is_merged[best] = True  # even if its box is empty
            average = np.average(keypoints + anchors[:, None], 0, scores * is_merged)
            detections.append(region.project_points(average, self.crop_size))
            kept = kept[~is_merged]
        return detections


class HolisticNetworks:
    def __init__(self, paths: dict[str, Path]) -> None:
        self.body_detector = Detector(paths["pose_detection"], {8: 2, 16: 2, 32: 6})
        self.body = Network(paths["pose_landmark_full"])
        self.hand_region = Network(paths["hand_recrop"])
        self.hand = Network(paths["hand_landmark_full"])
        self.face_detector = Detector(paths["face_detection_short_range"], {8: 2, 16: 6})
        self.face = Network(paths["face_landmark"])


def get_networks() -> HolisticNetworks:
    """Return this thread's networks, which keep no state between runs."""
    if not hasattr(_thread_state, "networks"):
        try:
            import ai_edge_litert.interpreter  # noqa: F401
            import cv2
        except ImportError as error:
            raise SltError(f"the pose tracker cannot be loaded ({error}); run slt doctor") from None
        cv2.setNumThreads(0)  # clips run in parallel instead
        paths = find_or_download_networks()
        with suppress_stderr():
            _thread_state.networks = HolisticNetworks(paths)
    return _thread_state.networks

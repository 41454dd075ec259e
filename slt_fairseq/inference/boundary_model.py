"""A small convolutional network that finds where sentences start and end.

It reads one descriptor per step, at `ACTIVITY_FPS` steps per second. Spans are half-open ranges of
steps. `boundary_training` fits it, and a packed model stores its arrays.
"""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.ndimage import median_filter
from torch import Tensor
from torch.nn import functional as F

from slt_fairseq.errors import SltError
from slt_fairseq.inference.pauses import Span
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.models.settings import WEIGHTS_FILE

BOUNDARY_MODEL_KEY = "boundaries"  # the prefix of its arrays in the weights file
COMPONENT_COUNT = 32  # principal components of the descriptors
HIDDEN_SIZE = 48
DILATIONS = (1, 2, 4, 8, 1)
CONTEXT_STEP_COUNT = sum(DILATIONS) + 1  # on either side of a step
MAX_Z_SCORE = 5.0
THUMBNAIL_SIZE = 16  # pixels a side of an RGB frame's descriptor

SENTENCE_BONUS = 3.0  # offsets the start and end logits, which are spread over several steps
FAST_MOTION_GAP_LOGIT = -2.0  # the maximum for a step that is faster than the corpus's median

NETWORK_SHAPES = {
    "input.weight": (HIDDEN_SIZE, COMPONENT_COUNT + 1),
    "input.bias": (HIDDEN_SIZE,),
    **{f"layer{i}.weight": (HIDDEN_SIZE, 3 * HIDDEN_SIZE) for i in range(len(DILATIONS))},
    **{f"layer{i}.bias": (HIDDEN_SIZE,) for i in range(len(DILATIONS))},
    "output.weight": (3, HIDDEN_SIZE),
    "output.bias": (3,),
}


class BoundaryLogits(NamedTuple):
    """The (T,) log-odds that a step is a sentence's first, its last, or in no sentence."""

    start: np.ndarray
    end: np.ndarray
    gap: np.ndarray

    def compute_cut_scores(self, spans: list[Span]) -> list[float]:
        """Return the evidence for the boundary between each two consecutive `spans`."""
        pairs = pairwise(spans)
        return [float(self.end[end - 1] + self.start[start]) for (_, end), (start, _) in pairs]


class BoundaryModel:
    """`arrays` holds the network's weights, and these statistics of the corpus:

    - `mean`, `std` (dim,) and `projection` (dim, COMPONENT_COUNT), which reduce descriptors. The
      median distance between consecutive training steps is 1 after the projection.
    - `duration` (3,): the mean and deviation of a sentence's log step count, and its minimum count.
    - `cut_threshold` (1,): a cut score that no single dev clip reached.
    """

    def __init__(self, arrays: Mapping[str, Tensor]) -> None:
        self.arrays = dict(arrays)

    @classmethod
    def load(cls, packed: PackedModel) -> Self | None:
        """Return the boundary model of `packed`, or None if it has none."""
        if not (arrays := packed.read_weights(BOUNDARY_MODEL_KEY)):
            return None
        dim = get_descriptor_size(packed.feature_settings)
        shapes = NETWORK_SHAPES | {"mean": (dim,), "std": (dim,), "duration": (3,)}
        shapes |= {"projection": (dim, COMPONENT_COUNT), "cut_threshold": (1,)}
        for name, shape in shapes.items():
            array = arrays.get(name)
            if (
                array is None
                or (array.shape, array.dtype) != (shape, torch.float32)
                or not array.isfinite().all()
                or (name in ("std", "duration") and not (array > 0).all())
            ):
                raise SltError(
                    f"{packed.directory / WEIGHTS_FILE} has an invalid {BOUNDARY_MODEL_KEY}.{name}"
                    f", expected finite float32 values of the shape {shape}; pack the model again"
                )
        return cls(arrays)

    @property
    def min_step_count(self) -> int:
        return math.ceil(self.arrays["duration"][2])

    @property
    def cut_threshold(self) -> float:
        return float(self.arrays["cut_threshold"])

    def project_features(self, features: np.ndarray) -> np.ndarray:
        """Reduce (T, ...) model inputs, one per step, to (T, COMPONENT_COUNT)."""
        mean, std, projection = (self.arrays[key].numpy() for key in ("mean", "std", "projection"))
        z_scores = (compute_descriptors(features) - mean) / std
        return z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE) @ projection

    @torch.no_grad()
    def compute_logits(self, components: np.ndarray) -> BoundaryLogits:
        """Score (T, COMPONENT_COUNT) `components`, as if a freeze preceded and followed them."""
        padded = np.pad(components, ((CONTEXT_STEP_COUNT, CONTEXT_STEP_COUNT), (0, 0)), "edge")
        logits = run_network(self.arrays, torch.from_numpy(append_log_speed(padded))[None])[0]
        start, end, gap = logits[CONTEXT_STEP_COUNT:-CONTEXT_STEP_COUNT].double().numpy().T
        # Signing that is unlike the corpus's must not be discarded as rest.
        is_fast = median_filter(compute_speed(components), 5) > 1
        return BoundaryLogits(
            start, end, np.where(is_fast, np.minimum(gap, FAST_MOTION_GAP_LOGIT), gap)
        )

    def decode_spans(self, logits: BoundaryLogits, region: Span, max_length: int) -> list[Span]:
        """Return the most probable sentences in `region`, by semi-Markov Viterbi decoding."""
        offset, stop = region
        start, end, gap = (values[offset:stop] for values in logits)
        max_length = min(max_length, stop - offset)
        log_mean, log_std, _ = self.arrays["duration"].tolist()
        lengths = np.arange(max_length, 0, -1)
        priors = SENTENCE_BONUS - ((np.log(lengths) - log_mean) / log_std) ** 2 / 2
        priors[lengths < min(self.min_step_count, max_length // 2)] = -np.inf
        scores = np.zeros(len(gap) + 1)  # of the best segmentation of the first steps
        last_lengths = np.zeros(len(gap) + 1, int)  # of its last sentence; 0 if it ends in a gap
        for index in range(1, len(scores)):
            first = max(0, index - max_length)
            candidates = scores[first:index] + start[first:index] + priors[first - index :]
            best = candidates.argmax()
            scores[index] = scores[index - 1] + gap[index - 1]
            if (score := candidates[best] + end[index - 1]) > scores[index]:
                scores[index], last_lengths[index] = score, index - first - best
        spans, index = [], len(gap)
        while index:
            if length := int(last_lengths[index]):
                spans.append((offset + index - length, offset + index))
            index -= length or 1
        return spans[::-1]


def get_descriptor_size(feature_settings: Mapping[str, Any]) -> int:
    return THUMBNAIL_SIZE**2 if feature_settings["kind"] == "rgb" else feature_settings["dim"]


def compute_descriptors(features: np.ndarray) -> np.ndarray:
    """Return (T, dim) float32: the features, or grey thumbnails of (T, H, W, 3) frames."""
    if features.ndim == 2:
        return features.astype(np.float32)
    from PIL import Image

    size, box = (THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BOX
    thumbnails = [Image.fromarray(frame).convert("L").resize(size, box) for frame in features]
    return np.array(thumbnails, np.float32).reshape(len(features), -1)


def compute_speed(components: np.ndarray) -> np.ndarray:
    """Return each step's (T,) distance from the previous one."""
    return np.linalg.norm(np.diff(components, axis=0, prepend=components[:1]), axis=1)


def append_log_speed(components: np.ndarray) -> np.ndarray:
    """Return the network's (T, COMPONENT_COUNT + 1) input."""
    return np.column_stack([components, np.log(compute_speed(components) + 0.003)])


def run_network(weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
    """Map (B, T, COMPONENT_COUNT + 1) to the (B, T, 3) fields of `BoundaryLogits`."""

    def apply_linear(name: str, x: Tensor) -> Tensor:
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = apply_linear("input", x).relu()
    for index, dilation in enumerate(DILATIONS):
        # At this size, a linear layer on shifted copies is faster than a dilated conv1d.
        windows = torch.cat([x.roll(dilation, 1), x, x.roll(-dilation, 1)], -1)
        x = x + apply_linear(f"layer{index}", windows).relu()
    return apply_linear("output", x)

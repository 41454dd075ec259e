"""Fits a `BoundaryModel` to training clips that are concatenated into one long recording."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adam import adam

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.inference.boundary_model import (
    BOUNDARY_MODEL_KEY,
    COMPONENT_COUNT,
    MAX_Z_SCORE,
    NETWORK_SHAPES,
    BoundaryModel,
    append_log_speed,
    compute_descriptors,
    get_descriptor_size,
    run_network,
)
from slt_fairseq.inference.pauses import ACTIVITY_FPS, compute_sample_indices

MIN_CLIP_COUNT = 100  # a smaller corpus gets no boundary model
MIN_CLIP_STEP_COUNT = 5
# Limits on what is read of a split, which make the cost independent of the corpus's size.
MAX_STEP_COUNT, MAX_VALUE_COUNT = 50_000, 30_000_000
PCA_STEP_COUNT = 4_000

MAX_UPDATE_COUNT, BATCH_SIZE, CROP_STEP_COUNT = 400, 8, 128
LEARNING_RATE = 0.015
JOINED_CLIPS_PER_UPDATE = 12
CLIPS_PER_SIGNER_TURN = 8
OFFSET_STD = 0.05  # of a constant that is added to each crop, as another signer or camera would
MIN_DURATION_FACTOR = 0.6  # times the first percentile of the clips' durations
MIN_LOG_DURATION_STD = 0.25
MIN_CUT_SCORE, CUT_THRESHOLD_MARGIN = -7.0, 2.0


def fit_boundary_weights(data: DataDirectory) -> dict[str, Tensor]:
    """Return the boundary model's entries of the weights file; none if it cannot be fitted."""
    if data.feats == "gloss" or not all(data.get_store_path(s).exists() for s in ("train", "dev")):
        return {}
    rng = np.random.default_rng(0)
    clips = _sample_descriptors(data, "train", rng)
    if len(clips) < MIN_CLIP_COUNT:
        return {}
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # the weights must not depend on it
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = _fit_model(data, clips, rng)
    finally:
        torch.set_num_threads(thread_count)
    return {f"{BOUNDARY_MODEL_KEY}.{name}": array for name, array in model.arrays.items()}


def _fit_model(
    data: DataDirectory, clips: dict[str, np.ndarray], rng: np.random.Generator
) -> BoundaryModel:
    model = BoundaryModel(_compute_statistics(list(clips.values()), rng))
    clips_by_signer = defaultdict(list)
    for clip in data.read_clips("train"):
        if clip.id in clips:
            clips_by_signer[clip.signer].append(model.project_features(clips[clip.id]))
    update_count = min(MAX_UPDATE_COUNT, len(clips))
    components, targets = _join_clips(
        list(clips_by_signer.values()), update_count * JOINED_CLIPS_PER_UPDATE, rng
    )
    model.arrays |= _train_network(append_log_speed(components), targets, update_count)
    cut_scores = [MIN_CUT_SCORE]
    for descriptors in _sample_descriptors(data, "dev", rng).values():
        logits = model.compute_logits(model.project_features(descriptors))
        spans = model.decode_spans(logits, (0, len(descriptors)), len(descriptors))
        cut_scores += logits.compute_cut_scores(spans)
    model.arrays["cut_threshold"] = torch.tensor([max(cut_scores) + CUT_THRESHOLD_MARGIN])
    return model


def _sample_descriptors(
    data: DataDirectory, split: str, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the (T, dim) descriptors of random clips of `split`, by id."""
    store = FeatureStore(data.get_store_path(split))
    fps = store.settings.get("fps", data.footage.fps)
    remaining_count = min(MAX_STEP_COUNT, MAX_VALUE_COUNT // get_descriptor_size(store.settings))
    clips = {}
    for index in rng.permutation(len(store.ids)):
        rows = store.offsets[index] + compute_sample_indices(store.n_frames[index], fps)
        clip_id = store.ids[index]
        if MIN_CLIP_STEP_COUNT <= len(rows) <= remaining_count and clip_id not in store.no_signer:
            clips[clip_id] = compute_descriptors(store.read_rows(rows))
            remaining_count -= len(rows)
    return clips


def _compute_statistics(clips: list[np.ndarray], rng: np.random.Generator) -> dict[str, Tensor]:
    steps = np.concatenate(clips)
    indices = rng.integers(1, len(steps), PCA_STEP_COUNT)
    mean, std = steps[indices].mean(0, np.float64), steps[indices].std(0, np.float64)
    std = np.maximum(std, 0.1 * np.median(std[std > 0]) if std.any() else 1.0)
    previous, current = (
        ((steps[rows] - mean) / std).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        for rows in (indices - 1, indices)
    )
    rank = min(COMPONENT_COUNT, len(mean))
    _, singular_values, axes = torch.svd_lowrank(torch.from_numpy(current).float(), rank)
    # Partial whitening keeps the small components, such as handshapes, without amplifying noise.
    projection = (axes / (singular_values + 0.01 * singular_values[0] + 1e-6).sqrt()).numpy()
    speed = np.linalg.norm((current - previous) @ projection, axis=1)
    projection /= np.median(speed[speed > 0]) if speed.any() else 1.0
    lengths = np.array([len(clip) for clip in clips])
    arrays = {
        "mean": mean,
        "std": std,
        "projection": np.pad(projection, ((0, 0), (0, COMPONENT_COUNT - rank))),
        "duration": [
            np.log(lengths).mean(),
            max(np.log(lengths).std(), MIN_LOG_DURATION_STD),
            MIN_DURATION_FACTOR * np.percentile(lengths, 1),
        ],
    }
    return {
        name: torch.from_numpy(np.ascontiguousarray(array, np.float32))
        for name, array in arrays.items()
    }


def _join_clips(
    clips_by_signer: list[list[np.ndarray]], clip_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a recording's (T, COMPONENT_COUNT) components and its (T, 3) targets."""
    signer_weights = np.array([len(clips) for clips in clips_by_signer])
    parts, spans, step_count = [clips_by_signer[0][0][:1]], [], 1
    for index in range(clip_count):
        if index % CLIPS_PER_SIGNER_TURN == 0:
            signer = rng.choice(len(signer_weights), p=signer_weights / signer_weights.sum())
            clips = clips_by_signer[signer]
        clip = _augment_clip(clips[rng.integers(len(clips))], rng)
        if rng.random() < 0.4:
            other_clip = clips[rng.integers(len(clips))]
            postures = parts[-1][-1], clip[0], other_clip[0], other_clip[-1]
            parts.append(_sample_rest(parts[-1][-1], postures[rng.integers(4)], clip[0], rng))
            step_count += len(parts[-1])
        parts.append(clip)
        spans.append((step_count, step_count + len(clip)))
        step_count += len(clip)
    components, targets = np.concatenate(parts), np.zeros((step_count + 1, 3), np.float32)
    targets[:, 2] = 1
    for start, end in spans:
        targets[start:end, 2] = 0
        targets[start - 1 : start + 2, 0] = targets[end - 2 : end + 1, 1] = 0.5, 1, 0.5
        # Continuous signing has no discontinuity at a boundary, so most are interpolated.
        if (radius := rng.integers(4)) and start > radius:
            first, last = start - radius - 1, start + radius
            components[first : last + 1] = _interpolate_rows(
                components[[first, last]], np.linspace(0, 1, last - first + 1)
            )
    return components, targets[:-1]


def _augment_clip(clip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change the speed of `clip`, and sometimes trim it or hold one of its inner steps."""
    trim_counts = rng.integers(0, min(3, len(clip) // 8) + 1, 2) * (rng.random() < 0.3)
    first, last = trim_counts[0], len(clip) - 1 - trim_counts[1]
    step_count = max(MIN_CLIP_STEP_COUNT, round((last - first + 1) * rng.uniform(0.8, 1.25)))
    indices = np.linspace(first, last, step_count).round().astype(int)
    if rng.random() < 0.15:
        position = rng.integers(step_count // 4, 3 * step_count // 4)
        indices = np.insert(indices, [position] * rng.integers(2, 11), indices[position])
    return clip[indices]


def _sample_rest(
    previous: np.ndarray, posture: np.ndarray, following: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a freeze of `previous`, or a movement to `posture` and on to `following`."""
    step_count = round(ACTIVITY_FPS * math.exp(rng.uniform(math.log(0.2), math.log(4))))
    if rng.random() < 0.35:
        return np.tile(previous, (step_count, 1))
    transition_count = min(float(rng.integers(1, 5)), step_count / 2)
    times = [-1, transition_count - 1, step_count - transition_count, step_count]
    positions = np.interp(np.arange(step_count), times, [0, 1, 1, 2])
    rest = _interpolate_rows(np.stack([previous, posture, following]), positions)
    jitter_speed = rng.uniform(0, 0.7) ** 4  # mostly far below the median speed of 1
    noise = rng.standard_normal(rest.shape, np.float32)
    return rest + noise * (jitter_speed / math.sqrt(2 * COMPONENT_COUNT))


def _interpolate_rows(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    indices = np.minimum(positions.astype(int), len(rows) - 2)
    weights = (positions - indices).astype(np.float32)[:, None]
    return (1 - weights) * rows[indices] + weights * rows[indices + 1]


def _train_network(inputs: np.ndarray, targets: np.ndarray, update_count: int) -> dict[str, Tensor]:
    weights = {
        name: (torch.randn(shape) * (len(shape) - 1) / math.sqrt(2 * shape[-1])).requires_grad_()
        for name, shape in NETWORK_SHAPES.items()
    }
    parameters = list(weights.values())
    means, variances = ([torch.zeros_like(each) for each in parameters] for _ in range(2))
    step_counts = [torch.zeros(()) for _ in parameters]
    all_inputs, all_targets = torch.from_numpy(inputs), torch.from_numpy(targets)
    for update in range(update_count):
        starts = torch.randint(len(inputs) - CROP_STEP_COUNT, (BATCH_SIZE, 1))
        indices = starts + torch.arange(CROP_STEP_COUNT)
        batch = all_inputs[indices]
        batch[..., :-1] += OFFSET_STD * torch.randn(BATCH_SIZE, 1, COMPONENT_COUNT)
        loss = F.binary_cross_entropy_with_logits(run_network(weights, batch), all_targets[indices])
        gradients = list(torch.autograd.grad(loss, parameters))
        learning_rate = LEARNING_RATE * min((update + 1) / 10, 1 - update / update_count)
        with torch.no_grad():  # the functional form, as torch.optim.Adam imports torch._dynamo
            adam(
                *(parameters, gradients, means, variances, [], step_counts),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.98,
                lr=learning_rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
    return {name: weight.detach() for name, weight in weights.items()}

"""The span dataset for training: with synthetic samples and augmentation, redrawn each epoch."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.data.span_dataset import SpanDataset, TargetSpec
from slt_fairseq.data.token_store import TokenStore
from slt_fairseq.errors import format_truncated_list
from slt_fairseq.features.store import Store
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.sentences.synthetic_samples import SyntheticSource
from slt_fairseq.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# Samples are sorted by length times log-normal noise, so that batches differ in each epoch.
LENGTH_NOISE_SIGMA = 0.05
# Random stream ids, distinct from those of the synthetic source.
_EPOCH_STREAM, _SAMPLE_STREAM, _TARGET_STREAM = 0, 3, 4


@dataclass(frozen=True)
class AugmentationConfig:
    speed_jitter: float = 0.0  # each sample is resampled to a speed within 1 ± this
    frame_drop: float = 0.0  # the probability of dropping each frame
    frame_repeat: float = 0.0  # the probability of duplicating each frame
    spatial_transform: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None


class TrainingDataset(SpanDataset):
    """The real clips, then `ratio` synthetic samples per real clip, or with None all of them.

    A real clip also has up to `paraphrase_count` of its `paraphrases` as targets.
    A sample that is longer than `max_frames`, or than a batch, is subsampled evenly and never
    dropped. All draws depend on (seed, epoch, index) alone.
    """

    # If the iterator were reused, its workers and batches would stay those of the first epoch.
    can_reuse_epoch_itr_across_epochs = False

    def __init__(
        self,
        clips: Sequence[Clip],
        store: Store,
        target: TargetSpec,
        glosses: Vocabulary,
        *,
        seed: int,
        max_frames: int,
        augmentation: AugmentationConfig,
        synthetic: SyntheticSource | None = None,
        ratio: float | None = None,
        paraphrases: Mapping[str, Sequence[str]] | None = None,
        paraphrase_count: int = 0,
    ) -> None:
        super().__init__(clips, store, target, glosses)
        self.seed, self.batch_limit, self.augmentation = seed, max_frames, augmentation
        self.synthetic, self.ratio = synthetic, ratio
        self._paraphrases, self._paraphrase_count = paraphrases or {}, paraphrase_count
        self._real_spans, self._pair_indices = self.spans, np.zeros(0, np.int64)
        self._has_warned = False
        self._sample_epoch(1)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self._sample_epoch(epoch)

    def _sample_epoch(self, epoch: int) -> None:
        self.epoch, clip_count = epoch, len(self.clips)
        if self.synthetic:
            count = self.ratio * clip_count if self.ratio else len(self.synthetic.pairs)
            self._pair_indices, synthetic_spans = self.synthetic.sample_epoch(
                max(1, round(count)), self.seed, epoch
            )
            self.spans = self._real_spans + synthetic_spans
        rng = np.random.default_rng([self.seed, _EPOCH_STREAM, epoch])
        augmentation = self.augmentation
        self._lengths = self.spans.compute_lengths(self.store.stride)
        speeds = 1 + augmentation.speed_jitter * rng.uniform(-1, 1, len(self))
        self._resampled_lengths = np.maximum(1, (self._lengths / speeds).round().astype(np.int64))
        self._kept_counts = self._resampled_lengths - rng.binomial(
            self._resampled_lengths - 1, augmentation.frame_drop
        )
        self.sizes = self._kept_counts + rng.binomial(self._kept_counts, augmentation.frame_repeat)
        cost = self.sizes
        if isinstance(self.store, TokenStore):  # the targets then cost more than the input
            cost = (
                cost
                + 4
                * self._target_sizes[
                    np.append(np.arange(clip_count), clip_count + self._pair_indices)
                ]
            )
        self._order = np.argsort(cost * rng.lognormal(0, LENGTH_NOISE_SIGMA, len(self)))

    def get_labels(self, index: int) -> Clip | GlossTextPair:
        if self.synthetic and index >= len(self.clips):
            return self.synthetic.pairs[self._pair_indices[index - len(self.clips)]]
        return self.clips[index]

    def get_paraphrases(self, index: int) -> Sequence[list[int]]:
        texts = self._paraphrases.get(self.clips[index].id, ()) if index < len(self.clips) else ()
        if len(texts) > self._paraphrase_count:
            rng = np.random.default_rng([self.seed, _TARGET_STREAM, self.epoch, index])
            texts = [texts[i] for i in rng.permutation(len(texts))[: self._paraphrase_count]]
        return [self.target.vocabulary.encode(text) for text in texts]

    @cached_property
    def _target_sizes(self) -> np.ndarray:
        """The target token counts of the real clips, then of all synthetic pairs."""
        labels = chain(self.clips, self.synthetic.pairs if self.synthetic else ())
        column, vocabulary = self.target
        return np.array([len(vocabulary.encode(getattr(label, column))) for label in labels])

    def read_frames(self, index: int) -> np.ndarray:
        if not self._lengths[index]:
            return self.store.blank_row
        augmentation = self.augmentation
        steps = _compute_evenly_spaced_indices(self._resampled_lengths[index], self._lengths[index])
        if augmentation.frame_drop or augmentation.frame_repeat or augmentation.spatial_transform:
            rng = np.random.default_rng([self.seed, _SAMPLE_STREAM, self.epoch, index])
            kept_steps = rng.permutation(steps)[: self._kept_counts[index]]
            steps = np.sort(
                np.concatenate([kept_steps, kept_steps[: self.sizes[index] - len(kept_steps)]])
            )
        steps = steps[_compute_evenly_spaced_indices(self.num_tokens(index), len(steps))]
        frames = self.store.read_spans(self.spans[index], steps)
        if not augmentation.spatial_transform:
            return frames
        if frames.dtype == np.float16:  # NumPy casts ten times slower
            frames = torch.from_numpy(frames).float().numpy()
        return augmentation.spatial_transform(frames, rng)

    def set_batch_limit(self, max_tokens: int) -> None:
        self.batch_limit = min(self.batch_limit, max_tokens)

    def ordered_indices(self) -> np.ndarray:
        long_indices = np.flatnonzero(self.sizes > self.batch_limit).tolist()
        if long_indices and not self._has_warned:
            self._has_warned = True
            clip_ids = [self.clips[index].id for index in long_indices if index < len(self.clips)]
            logger.warning(
                f"shortened to {self.batch_limit} frames: {len(clip_ids)} training clips "
                f"({format_truncated_list(clip_ids) or 'none'}) and "
                f"{len(long_indices) - len(clip_ids)} synthetic samples"
            )
        return self._order


def _compute_evenly_spaced_indices(count: int, length: int) -> np.ndarray:
    """Return `count` evenly spaced indices below `length`."""
    return (2 * np.arange(count) + 1) * length // (2 * count)

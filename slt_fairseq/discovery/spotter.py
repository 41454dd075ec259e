"""Trains a window classifier from the unordered units of each clip, and applies it.

The classifier gives p(unit | window), with a last class for background. Let prior(unit) be the
fraction of steps whose sentence holds the unit, and prior(background) = 1. Then

    ratio = sum of p(class | window) / prior(class), over the sentence's units and background

has the mean 1 over all sentences, whatever the classifier: it is p(sentence | window) over
p(sentence). Training maximises its logarithm. A window therefore gains most from the rarest word
that it reliably predicts, so an article gains nothing beside the nouns that it agrees with.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from slt_fairseq.discovery.network import WindowEncoder, build_output_layer
from slt_fairseq.discovery.windows import WindowReader
from slt_fairseq.progress import track_progress

BATCH_SIZE = 512  # windows
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
MIN_RATIO = 1e-3  # bounds the loss of a window whose sentence is wrong
UNLABELLED, IGNORED = -1, -2


class Spotter:
    def __init__(self, windows: WindowReader, seed: int, cpu: bool) -> None:
        self._windows = windows
        self._device = torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")
        self._rng = np.random.default_rng(seed)
        torch.manual_seed(seed)
        self._encoder = WindowEncoder(windows.store).to(self._device)
        self._output_layer: nn.Module = nn.Identity()
        self.priors = np.ones(1, np.float32)  # (units + 1,)

    def train(
        self,
        clip_units: Sequence[np.ndarray],
        unit_count: int,
        update_count: int,
        labels: np.ndarray | None = None,
    ) -> None:
        """Train the encoder further, with a new output layer for `unit_count` units.

        `labels` (steps,) restricts each step to one class, unless it is `UNLABELLED` or `IGNORED`.
        """
        step_counts = self._windows.step_counts
        totals = np.zeros(unit_count + 1)
        classes = [np.append(np.unique(units), unit_count) for units in clip_units]
        for clip_classes, step_count in zip(classes, step_counts, strict=True):
            totals[clip_classes] += step_count
        self.priors = (totals.clip(1) / step_counts.sum()).astype(np.float32)
        self._output_layer = build_output_layer(self.priors).to(self._device)
        network = nn.Sequential(self._encoder, self._output_layer).train()
        optimizer = torch.optim.AdamW(
            network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
        )
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, LEARNING_RATE, update_count, pct_start=0.1, cycle_momentum=False
        )
        with track_progress("discovery", update_count, "update") as progress:
            for _ in range(update_count):
                steps = self._rng.integers(self._windows.step_offsets[-1], size=BATCH_SIZE)
                allowed = [classes[clip] for clip in self._windows.find_clips(steps)]
                rows = np.arange(BATCH_SIZE).repeat([len(row) for row in allowed])
                columns = np.concatenate(allowed)
                weights = 1 / self.priors[columns]
                if labels is not None:
                    row_labels = labels[steps][rows]
                    weights *= (row_labels == UNLABELLED) | (row_labels == columns)
                inputs = self._to_device(self._windows.read_windows(steps, self._rng))
                row_indices = self._to_device(rows)
                terms = network(inputs).softmax(-1)[row_indices, self._to_device(columns)]
                ratios = terms.new_full((BATCH_SIZE,), MIN_RATIO).index_add(
                    0, row_indices, terms * self._to_device(weights)
                )
                optimizer.zero_grad()
                (-ratios.log().mean()).backward()
                optimizer.step()
                schedule.step()
                progress.update()

    def iterate_outputs(self, windows: WindowReader) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each clip's (steps, units + 1) probabilities and (steps, dim) embeddings."""
        self._encoder.eval()
        for first, stop in pairwise(windows.step_offsets):
            batches = [
                self._classify(
                    windows.read_windows(np.arange(start, min(start + BATCH_SIZE, stop)))
                )
                for start in range(first, stop, BATCH_SIZE)
            ]
            probabilities, embeddings = map(np.concatenate, zip(*batches, strict=True))
            yield probabilities, embeddings

    @torch.inference_mode()
    def _classify(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        embeddings = self._encoder(self._to_device(windows))
        return self._output_layer(embeddings).softmax(-1).cpu().numpy(), embeddings.cpu().numpy()

    def _to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

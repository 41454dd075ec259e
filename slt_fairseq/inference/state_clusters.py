"""Out-of-distribution detection: the distance of encoder states from those of the training clips.

The training states are summarised by k-means centroids and one shared covariance. Neither keeps
the order of the states, and each centroid is a mean over several clips, so no clip is stored.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_CLUSTER_COUNT = 128
MIN_CLIPS_PER_CLUSTER = 5
COVARIANCE_SHRINKAGE = 0.01  # the weight of the isotropic covariance
TARGET_FALSE_ALARM_RATE = 0.02


@dataclass(frozen=True)
class StateClusters:
    whitening: np.ndarray  # (width, width): maps the covariance within clusters to the identity
    centroids: np.ndarray  # (clusters, width), whitened

    @classmethod
    def fit(cls, clip_states: Sequence[np.ndarray]) -> Self:
        """Fit the (steps, width) states of at least `MIN_CLIPS_PER_CLUSTER` training clips."""
        from scipy.cluster.vq import kmeans2, vq  # slow to import, and only packing needs it

        states = np.concatenate(clip_states, dtype=np.float64)
        clip_indices = np.arange(len(clip_states)).repeat([len(each) for each in clip_states])
        cluster_count = min(MAX_CLUSTER_COUNT, len(states) // MIN_CLIPS_PER_CLUSTER)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # empty clusters
            centroids, labels = kmeans2(states, cluster_count, minit="points", rng=0)
        memberships = np.unique(np.stack([labels, clip_indices]), axis=1)
        clip_counts = np.bincount(memberships[0], minlength=cluster_count)
        centroids = centroids[clip_counts >= MIN_CLIPS_PER_CLUSTER]
        if not len(centroids):
            centroids = states.mean(0, keepdims=True)

        residuals = states - centroids[vq(states, centroids)[0]]
        covariance = residuals.T @ residuals / len(residuals)
        ridge = max(COVARIANCE_SHRINKAGE * covariance.diagonal().mean(), 1e-6)
        covariance[np.diag_indices_from(covariance)] += ridge
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        return cls(
            *(np.ascontiguousarray(each, "f") for each in (whitening, centroids @ whitening))
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], width: int) -> Self:
        """Raise `ValueError` or `TypeError` unless `arrays` are the fields for this `width`."""
        clusters = cls(**arrays)
        shapes = clusters.whitening.shape, clusters.centroids.shape
        if (shapes[0], shapes[1][1:]) != ((width, width), (width,)) or not clusters.centroids.size:
            raise ValueError(f"the shapes {shapes} do not match embed_dim={width}")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("a value is NaN or infinite")
        return clusters

    def compute_distance(self, states: np.ndarray) -> float:
        """Return the mean squared Mahalanobis distance per dimension to the nearest centroids.

        `states` holds one clip's (steps, width) encoder states.
        """
        points, centroids = (states @ self.whitening).astype(float), self.centroids.astype(float)
        nearest = ((centroids**2).sum(1) - 2 * points @ centroids.T).argmin(1)
        return float(((points - centroids[nearest]) ** 2).mean())


def select_threshold(dev_distances: Sequence[float]) -> tuple[float, float]:
    """Return a distance threshold, and its false alarm rate on new clips distributed as dev's.

    The threshold is the split conformal quantile for `TARGET_FALSE_ALARM_RATE`, or the largest
    distance if there are too few for that rate.
    """
    count = len(dev_distances)
    rank = min(count, math.ceil((count + 1) * (1 - TARGET_FALSE_ALARM_RATE)))
    return sorted(dev_distances)[rank - 1], 1 - rank / (count + 1)

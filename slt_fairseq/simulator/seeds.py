"""Random generators that depend only on a key, not on the process or on earlier samples."""

import hashlib
import json

import numpy as np


def compute_stable_hash(*key: int | str) -> int:
    """Return a 64-bit hash that, unlike `hash`, is the same in every process."""
    return int.from_bytes(hashlib.sha256(json.dumps(key).encode()).digest()[:8])


def create_keyed_rng(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(compute_stable_hash(*key))

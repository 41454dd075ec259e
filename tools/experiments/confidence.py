"""Measure a packed model's confidence on all of test, and its flag on input derived from test.

The model must read poses or imported features. With the demo's workdir, the test sentences are
also performed by other simulated signers, and in other simulated sign languages.
"""

import argparse
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np

from slt_fairseq import Translator
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.inference.calibration import BATCH_SIZE, evaluate_confidence, score_clips
from slt_fairseq.simulator.signer import Simulator

DERIVED_CLIP_COUNT = 200
DEMO_SEED = 1


def iterate_conditions(data: DataDirectory) -> Iterator[tuple[str, list[np.ndarray], list[str]]]:
    """Yield each condition's name, (T, dim) features and references."""
    store, clips = FeatureStore(data.get_store_path("test")), data.read_clips("test")
    indices = store.get_clip_indices([clip.id for clip in clips], "test")
    features = [store.read_rows(np.arange(*store.offsets[i : i + 2])) for i in indices]
    yield "test", features, [clip.text for clip in clips]

    rng = np.random.default_rng(0)
    subset = rng.permutation(len(clips))[:DERIVED_CLIP_COUNT]
    features, clips = [features[i] for i in subset], [clips[i] for i in subset]
    references, columns = [clip.text for clip in clips], rng.permutation(len(store.mean))
    freeze_frame_count = round(data.footage.fps / 2)
    transforms = {
        "frozen for 0.5 s at both ends": lambda x: np.pad(
            x, [(freeze_frame_count,) * 2, (0, 0)], "edge"
        ),
        "reversed in time": lambda x: x[::-1].copy(),
        "shuffled features": lambda x: x[:, columns],
        "noise": lambda x: rng.normal(store.mean, store.std, x.shape),
    }
    for name, transform in transforms.items():
        yield name, list(map(transform, features)), references
    if not data.simulated:
        return
    other_language, other_signs = Simulator(DEMO_SEED + 1), Simulator(DEMO_SEED)
    other_signs._get_sign = other_language._get_sign
    for name, simulator, signer_prefix in (
        ("other signers, same signs", Simulator(DEMO_SEED), "new-"),
        ("other signers, other signs", other_language, ""),
        ("same signers, other signs", other_signs, ""),
    ):
        poses = [
            simulator.perform(clip.gloss.split(), signer_prefix + clip.signer, clip.id)[0]
            for clip in clips
        ]
        yield name, [each.reshape(len(each), -1) for each in poses], references


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("model", type=Path, help="a packed model with a confidence")
    args = parser.parse_args()
    data, translator = DataDirectory(args.data), Translator(args.model, cpu=True)
    networks, settings = translator.networks, translator.model.settings.confidence
    if not (settings and networks.clusters):
        parser.error(f"{args.model} has no confidence")
    for name, features, references in iterate_conditions(data):
        batches = batched(features, BATCH_SIZE, strict=False)
        sample = score_clips(batches, references, networks, networks.clusters, data)
        evaluations = evaluate_confidence(settings, sample)
        flagged = sum(signals["distance"] > settings.max_distance for signals in sample.signals)
        print(f"{name}: {flagged} of {len(features)} flagged")
        for subset, evaluation in evaluations.items():
            values = (f"{key} {value:.3g}" for key, value in evaluation if value is not None)
            print(f"  {subset}: {', '.join(values)}")


if __name__ == "__main__":
    main()

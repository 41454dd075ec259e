"""Synthetic samples a second, against one h5py read for each span and a concatenation.

Our time includes drawing each epoch's spans from the bank, as training does. The baseline is given
those spans, and keeps the same file open. Both read from the page cache. The clips have
PHOENIX-2014T's lengths and glosses and hold noise; the bank cuts them evenly.
"""

import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import h5py
import numpy as np

from benchmarks._phoenix import prepare_corpus
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.features.spans import to_steps
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.features.store_writer import StoreWriter
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.sentences.synthetic_samples import BankSpanSampler, SyntheticSource
from slt_fairseq.signs.bank import SignBank, SignInstance

# Each method's usual input: its width and stride, and how spans are drawn.
CASES = {
    "stitching, poses": (357, 1, "one_signer"),
    "SignBT, embeddings": (512, 4, "any_signer"),
}
ROUND_COUNT = 5


def run(scratch_directory: Path) -> float:
    """Return the lower of the cases' ratios."""
    data = DataDirectory(prepare_corpus(scratch_directory))
    return min(
        _compare_reading(name, *_build_source(data, scratch_directory, *case))
        for name, case in CASES.items()
    )


def _build_source(
    data: DataDirectory, directory: Path, dim: int, stride: int, sampling: str
) -> tuple[SyntheticSource, FeatureStore]:
    clips, lengths = data.read_clips("train"), FeatureStore(data.get_store_path("train")).n_frames
    writer, rng = StoreWriter(directory / f"{sampling}.h5"), np.random.default_rng(0)
    noise, signs = rng.normal(size=(10_000, dim)).astype(np.float16), []
    for clip, length in zip(clips, lengths.tolist(), strict=True):
        writer.add_clip(clip.id, rng.choice(noise, -(-length // stride)))
        signs += _segment_uniformly(clip, length, transitions=sampling == "one_signer")
    writer.write([clip.id for clip in clips], {"kind": "embedding", "dim": dim, "stride": stride})
    store, pairs = (
        FeatureStore(writer.path),
        [GlossTextPair(clip.gloss, clip.text) for clip in clips],
    )
    return SyntheticSource(pairs, BankSpanSampler(pairs, SignBank(signs), sampling, store)), store


def _segment_uniformly(clip: Clip, length: int, transitions: bool) -> list[SignInstance]:
    """A transition takes the last quarter of a gloss's interval."""
    glosses = clip.gloss.split()
    boundaries = pairwise(length * n // len(glosses) for n in range(len(glosses) + 1))
    return [
        SignInstance(
            clip.id, clip.signer, gloss, start, end - transitions * ((end - start) // 4), 1
        )
        for gloss, (start, end) in zip(glosses, boundaries, strict=True)
    ]


def _compare_reading(name: str, source: SyntheticSource, store: FeatureStore) -> float:
    count, rounds = len(source.pairs), []
    with h5py.File(store.path, "r", locking=False) as file:
        frames = file["frames"]
        for epoch in range(1, ROUND_COUNT + 1):
            start_time = time.perf_counter()
            _, samples = source.sample_epoch(count, seed=1, epoch=epoch)
            for n in range(count):
                store.read_spans(samples[n])
            slt_seconds = time.perf_counter() - start_time

            slices = [_compute_row_slices(store, samples[n]) for n in range(count)]
            start_time = time.perf_counter()
            for rows in slices:
                _read_rows(frames, rows)
            rounds.append((slt_seconds, time.perf_counter() - start_time))
        for n, rows in enumerate(slices):
            if store.read_spans(samples[n]).tobytes() != _read_rows(frames, rows).tobytes():
                raise SltError(f"{name}: sample {n} differs from what h5py reads")
    slt_rate, baseline_rate = (count / median(seconds) for seconds in zip(*rounds, strict=True))
    print(
        f"{name}, {len(samples.spans) / count:.1f} spans a sample: {slt_rate:,.0f} samples/s, "
        f"against {baseline_rate:,.0f}: {slt_rate / baseline_rate:.2f}x"
    )
    return slt_rate / baseline_rate


def _compute_row_slices(store: FeatureStore, spans: np.ndarray) -> list[slice]:
    clip, start, end = spans.T
    limits = store.offsets[clip] + to_steps(start, end, store.stride)
    return [slice(*pair) for pair in limits.T.tolist()]


def _read_rows(frames: h5py.Dataset, rows: list[slice]) -> np.ndarray:
    return np.concatenate([frames[span] for span in rows])

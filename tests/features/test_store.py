import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader, Dataset

from slt_fairseq.corpus.data_directory import CONFIG_FILE, DATA_FORMAT, DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.features.spans import to_steps
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.features.store_writer import StoreWriter
from slt_fairseq.features.vectors import write_vector_stores
from slt_fairseq.pose.processing import PoseSettings
from slt_fairseq.pose.trackers.registry import create_tracker


def save_clips(directory, arrays):
    for index, array in enumerate(arrays):
        np.save(directory / f"{index}.npy", array)
    return [
        Clip(f"a/../{index}", "", "", "t", str(directory / f"{index}.npy"))
        for index in range(len(arrays))
    ]


def import_clips(directory, clips):
    DATA_FORMAT.write_json(
        directory / CONFIG_FILE, {"lang": "en", "simulated": False, "features": "."}
    )
    data = DataDirectory(directory)
    write_vector_stores(data, {"store": clips}, PoseSettings(25), 1, create_tracker())
    return FeatureStore(directory / "store.h5")


def import_arrays(directory, arrays):
    return import_clips(directory, save_clips(directory, arrays))


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    return [rng.normal(1000, 2, (rng.integers(1, 30), 3, 2)).astype("f4") for _ in range(40)]


def test_spans_and_statistics_read_back(tmp_path, arrays):
    arrays[1] = np.asfortranarray(arrays[1]).astype(">f8")
    store = import_arrays(tmp_path, arrays)
    flat = [array.reshape(len(array), 6) for array in arrays]
    joined = store.read_spans(np.array([[1, 0, len(flat[1])], [0, 2, 5]]))
    assert np.array_equal(joined, np.concatenate([flat[1], flat[0][2:5]]))
    assert np.allclose(store.mean, np.concatenate(flat).mean(0))
    assert np.allclose(store.std, np.concatenate(flat).std(0))


def test_adjacent_segments_partition_an_array(tmp_path):
    (clip,) = save_clips(tmp_path, [np.arange(50.0)[:, None]])
    times = [(None, 0.4), (0.4, 1.01), (1.01, 2.5)]
    clips = [replace(clip, id=str(start), start=start, end=end) for start, end in times]
    store = import_clips(tmp_path, clips)
    assert store.n_frames.tolist() == [10, 16, 24]
    assert store.rows[:, 0].tolist() == list(range(50))


@pytest.mark.parametrize("stride", [1, 2, 4, 8])
def test_spans_cover_all_steps_at_any_stride_and_none_is_empty(stride):
    rng = np.random.default_rng(stride)
    for shortest in (1, stride):
        cuts = np.concatenate([[0], rng.integers(shortest, 20, 200).cumsum()])
        start, stop = to_steps(cuts[:-1], cuts[1:], stride)
        assert (start < stop).all()
        assert (start[0], stop[-1]) == (0, -(-cuts[-1] // stride))
        assert (start[1:] <= stop[:-1]).all()
    assert np.array_equal(start[1:], stop[:-1])


def test_a_store_of_embeddings_is_read_in_clip_frames(tmp_path):
    steps = np.arange(5.0)[:, None]
    writer = StoreWriter(tmp_path / "s.h5")
    writer.add_clip("a", steps)
    writer.write(["a"], {"kind": "embedding", "dim": 1, "stride": 4})
    assert FeatureStore(tmp_path / "s.h5").read_spans(np.array([[0, 8, 18]])).tolist() == [
        [2],
        [3],
        [4],
    ]


class FirstFrameDataset(Dataset):
    def __init__(self, store):
        self.store = store

    def __len__(self):
        return len(self.store.ids)

    def __getitem__(self, index):
        return self.store.read_spans(np.array([[index, 0, 1]]))[0]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_read_after_the_parent_has(tmp_path, arrays, context):
    dataset = FirstFrameDataset(import_arrays(tmp_path, arrays))
    initial_size = len(pickle.dumps(dataset))
    dataset[0]
    assert len(pickle.dumps(dataset)) == initial_size
    loader = DataLoader(dataset, num_workers=2, multiprocessing_context=context)
    assert np.array_equal([row[0].numpy() for row in loader], [a[0].ravel() for a in arrays])


@pytest.mark.parametrize(
    ("invalid", "cause"),
    [
        (np.array([[0, 1], [np.nan, 0]]), "NaN in frame 1"),
        (np.full((2, 2), np.inf, "f2"), "infinite or huge value in frame 0"),
        (np.full((2, 2), 1e300), "infinite or huge value"),
        (np.zeros((2, 3)), r"shape \(3,\), but most clips have the frame shape \(2,\)"),
        (np.zeros((0, 2)), "needs numbers"),
        (np.zeros(4), "needs numbers"),
        (np.array([[{}, {}]]), "not a readable array"),
        (np.zeros((50_001, 2)), "the limit is 50,000"),
    ],
)
def test_invalid_arrays_are_reported_and_the_old_store_is_kept(tmp_path, invalid, cause):
    valid = [np.ones((2, 2))] * 2
    before = import_arrays(tmp_path, valid).path.read_bytes()
    with pytest.raises(SltError, match=rf"2.npy \(clip a/../2\) .*{cause}"):
        import_arrays(tmp_path, [*valid, invalid])
    assert (tmp_path / "store.h5").read_bytes() == before


@pytest.mark.parametrize("size", [0, 5, 40, 140])
def test_a_truncated_array_is_reported(tmp_path, size):
    clips = save_clips(tmp_path, [np.ones((9, 2))])
    (tmp_path / "0.npy").write_bytes((tmp_path / "0.npy").read_bytes()[:size])
    with pytest.raises(SltError, match=r"0\.npy .* not a readable array"):
        import_clips(tmp_path, clips)


def test_a_newer_store_is_rejected(tmp_path, arrays):
    path = import_arrays(tmp_path, arrays).path
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 2
    with pytest.raises(SltError, match="store format version 2"):
        FeatureStore(path)

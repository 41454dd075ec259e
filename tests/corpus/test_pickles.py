import gzip
import io
import pickle
import subprocess
import sys
import tracemalloc
from collections import OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from slt_fairseq.corpus.restricted_unpickler import load_pickle
from slt_fairseq.errors import SltError

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


class PickledCall:
    """Pickles as a call, and then the setting of a state."""

    def __init__(self, function, *args, state=None):
        self.reduced = function, args, state

    def __reduce__(self):
        return self.reduced


@pytest.fixture
def load_bytes(tmp_path):
    def load_bytes(data):
        (tmp_path / "file").write_bytes(data)
        return load_pickle(tmp_path / "file")

    return load_bytes


def serialize_storage(tensor):
    """Return the bytes that torch passes to `_load_from_bytes`."""
    return tensor._typed_storage().__reduce__()[1][0]


def build_pickled_tensor(storage, offset, shape, strides):
    storage = PickledCall(torch.storage._load_from_bytes, storage)
    return PickledCall(torch._utils._rebuild_tensor_v2, storage, offset, shape, strides, False, {})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_data_round_trips(load_bytes, protocol, pack):
    content = [
        {"text": "雨，größer", "n": 2**70, "none": None, "b": (b"b", "b", b"", b"\xff\x00")},
        OrderedDict(a={1, 2}),
        defaultdict(dict, a={"x": 1.5}),
    ]
    assert load_bytes(pack(pickle.dumps(content, protocol))) == content


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_and_scalars_round_trip(load_bytes, protocol):
    block = np.random.default_rng(0).uniform(0, 99, (9, 8, 7))
    content = [
        *(block.astype(code) for code in ["f2", "f4", ">f4", "f8", "i8", "u1", "?"]),
        *(block.T, block.transpose(1, 0, 2), block[::2, 1:], block[:0], np.array(3.0)),
        *(np.array(["a", "größer"]), np.float16(1.5), np.int64(7), np.bool_(True)),
        *(np.str_("雨"), np.str_("")),
    ]
    for got, saved in zip(load_bytes(pickle.dumps(content, protocol)), content, strict=True):
        assert type(got) is type(saved) and got.dtype.name == saved.dtype.name
        assert np.array_equal(got, saved)


@pytest.mark.parametrize("module", [b"numpy.core", b"numpy._core"])
def test_both_numpy_versions_are_read(load_bytes, module):
    data = pickle.dumps([np.arange(3), np.float32(2)], 2).replace(b"numpy._core", b"numpy.core")
    array, scalar = load_bytes(data.replace(b"numpy.core", module))
    assert array.tolist() == [0, 1, 2] and scalar == 2


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_tensors_load_as_arrays(load_bytes, protocol):
    block = torch.arange(60.0).reshape(3, 4, 5)
    kinds = ["half", "float", "double", "bool", "uint8", "int8", "int16", "int32", "int64"]
    content = [
        *(block.to(getattr(torch, kind)) for kind in kinds),
        *(block[1:, ::2], block.permute(2, 0, 1), block[2, 3, 4], block[:0], torch.Tensor()),
        torch.nn.Parameter(block),
    ]
    for got, saved in zip(load_bytes(pickle.dumps(content, protocol)), content, strict=True):
        np.testing.assert_array_equal(got, saved.detach().numpy(), strict=True)
    assert load_bytes(pickle.dumps(torch.tensor([1.5, -2]).bfloat16(), protocol)).tolist() == [
        1.5,
        -2,
    ]


def test_tensors_of_old_torch_and_of_a_gpu(load_bytes):
    storage = serialize_storage(torch.arange(6.0))
    on_gpu = storage.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:3")
    assert on_gpu != storage
    old = PickledCall(
        torch._utils._rebuild_tensor,
        PickledCall(torch.storage._load_from_bytes, storage),
        1,
        (2,),
        (3,),
    )
    content = load_bytes(pickle.dumps([old, build_pickled_tensor(on_gpu, 0, (2, 3), (3, 1))]))
    assert [array.tolist() for array in content] == [[1, 4], [[0, 1, 2], [3, 4, 5]]]


def test_loading_tensors_imports_no_torch(tmp_path):
    (tmp_path / "file").write_bytes(pickle.dumps(torch.ones(3)))
    script = (
        "import sys; from slt_fairseq.corpus.restricted_unpickler import load_pickle;"
        "print(load_pickle(sys.argv[1]).sum(), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "file"], text=True)
    assert printed == "3.0 False\n"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_code_is_rejected_even_inside_a_tensor(load_bytes, tmp_path, protocol):
    marker = tmp_path / "marker"
    malicious = pickle.dumps(PickledCall(open, str(marker), "w"), protocol)
    for data in malicious, pickle.dumps(build_pickled_tensor(malicious, 0, (1,), (1,)), protocol):
        with pytest.raises(SltError, match=r"file asks for '_?io.open', which could run code"):
            load_bytes(data)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Path("x"), "asks for 'pathlib"),
        (np.array([{}]), "array of objects"),
        (np.zeros(2, [("a", "O")]), "array of objects"),
        (PickledCall(np.ndarray, (1,), "O", b"12345678"), "not a pickle"),
        (PickledCall(OrderedDict, state={"items": 1}), "attributes"),
        (PickledCall(bytes, 2**40), "not a pickle"),
    ],
)
def test_objects_are_rejected(load_bytes, content, message):
    with pytest.raises(SltError, match=message):
        load_bytes(pickle.dumps(content))


def test_a_dtype_s_flags_and_an_array_s_shape_are_not_trusted(load_bytes):
    function, args, _ = np.zeros(1).__reduce__()
    dtype = PickledCall(np.dtype, "i8", False, True, state=(3, "<", None, None, None, -1, -1, 63))
    array = load_bytes(
        pickle.dumps(PickledCall(function, *args, state=(1, (1,), dtype, False, bytes(8))))
    )
    assert array.tolist() == [0] and not array.dtype.hasobject
    with pytest.raises(SltError, match="damaged"):
        load_bytes(
            pickle.dumps(PickledCall(function, *args, state=(1, (9**9,), dtype, False, bytes(8))))
        )


@pytest.mark.parametrize(
    "view",
    [(0, (7,), (1,)), (1, (6,), (1,)), (-1, (2,), (1,)), (0, (2,), (-1,)), (0, (9**9,), (0,))],
)
def test_a_tensor_stays_within_its_data(load_bytes, view):
    with pytest.raises(SltError, match="larger than its data"):
        load_bytes(pickle.dumps(build_pickled_tensor(serialize_storage(torch.arange(6.0)), *view)))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_truncated_anywhere_is_rejected(load_bytes, pack):
    data = pack(pickle.dumps([{"sign": torch.ones(2, 3), "points": np.ones(3)}]))
    for end in range(len(data)):
        with pytest.raises(SltError, match="cut short"):
            load_bytes(data[:end])


def test_a_changed_byte_never_passes_gzip(load_bytes):
    data = gzip.compress(pickle.dumps(np.random.default_rng(0).random(40)))
    for offset in range(20, len(data) - 10):
        with pytest.raises(SltError):
            load_bytes(data[:offset] + bytes([data[offset] ^ 16]) + data[offset + 1 :])


@pytest.mark.parametrize("zipped", [True, False])
def test_other_files_are_rejected(load_bytes, zipped):
    saved = io.BytesIO()
    torch.save({}, saved, _use_new_zipfile_serialization=zipped)
    with pytest.raises(SltError, match="not a pickle" if zipped else "torch.save"):
        load_bytes(saved.getvalue())


def test_a_decompression_bomb_is_rejected(load_bytes):
    with pytest.raises(SltError, match="over 100 times its size"):
        load_bytes(gzip.compress(pickle.dumps(bytes(40 << 20))))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_memory_stays_near_the_data_s_size(tmp_path, protocol, kind):
    arrays = [np.random.default_rng(n).random((25, 1024), np.float32) for n in range(40)]
    (tmp_path / "file").write_bytes(gzip.compress(pickle.dumps([*map(kind, arrays)], protocol), 0))
    tracemalloc.start()
    loaded = load_pickle(tmp_path / "file")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array_equal(loaded, arrays) and peak < 1.3 * 40 * arrays[0].nbytes

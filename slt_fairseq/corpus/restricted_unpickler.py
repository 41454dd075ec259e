"""Loads untrusted pickles as data: each global maps to a substitute here, or is rejected.

The substitutes validate their arguments, since NumPy's constructors trust a pickle's memory layout.
They use the standard library's Python unpickler, whose opcode handlers can be replaced.
"""

import gzip
import io
import math
import pickle
import re
import zlib
from collections import OrderedDict
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from slt_fairseq.corpus.media_paths import GZIP_MAGIC
from slt_fairseq.errors import SltError

# A file may unpack to this many times its size, plus the allowance.
MAX_COMPRESSION_RATIO, SIZE_ALLOWANCE_BYTES = 100, 16 << 20
_CHUNK_BYTES = 1 << 20


def load_pickle(path: Path | str) -> Any:
    """Load a plain or gzipped pickle. Tensors become NumPy arrays; arrays may be read-only."""
    with Path(path).open("rb") as file:
        limit = MAX_COMPRESSION_RATIO * Path(path).stat().st_size + SIZE_ALLOWANCE_BYTES
        stream: Any = file
        if file.peek(2).startswith(GZIP_MAGIC):
            stream = io.BufferedReader(_SizeLimitedStream(gzip.GzipFile(fileobj=file), limit))
        try:
            unpickler = _RestrictedUnpickler(stream, encoding="utf-8")
            content = unpickler.load()
            unpickler.memo.clear()  # it refers to the unpickler, and would keep the data alive
            if stream.read(1):  # which also makes gzip compare its checksum
                raise _RejectedPickleError(
                    "holds more than one pickle, as a file from torch.save does"
                )
        except _RejectedPickleError as error:
            raise SltError(f"{path} {error}") from None
        except MemoryError:
            raise SltError(f"{path} is damaged, or too large for this machine's memory") from None
        except EOFError, gzip.BadGzipFile, zlib.error:
            raise SltError(f"{path} is cut short or damaged; download it again") from None
        except OSError:
            raise
        except Exception:  # bad bytes can raise anything
            raise SltError(f"{path} is not a pickle, or is cut short or damaged") from None
    return content


class _RejectedPickleError(Exception):
    """Its message completes a sentence that begins with the file's path."""


class _SizeLimitedStream(io.RawIOBase):
    def __init__(self, stream: gzip.GzipFile, limit: int) -> None:
        self.stream, self.limit = stream, limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.stream.readinto(memoryview(buffer)[:_CHUNK_BYTES])
        if self.stream.tell() > self.limit:
            raise _RejectedPickleError(
                f"unpacks to over {MAX_COMPRESSION_RATIO} times its size; "
                "if you trust it, gunzip it"
            )
        return count


@dataclass
class _DtypeProxy:
    """A dtype that takes its byte order from the pickled state, and ignores the state's flags."""

    dtype: np.dtype


def _build_dtype(code: str, *_: Any) -> _DtypeProxy:
    if not re.fullmatch(r"[biufSU]\d+", code):
        raise _RejectedPickleError(
            "holds an array of objects or records; only numbers and text are read"
        )
    return _DtypeProxy(np.dtype(code))


def _build_array(data: bytes, dtype: _DtypeProxy, shape: Any, order: str, axes: Any = None) -> Any:
    array = np.frombuffer(_require_bytes(data), dtype.dtype)
    if axes is None:
        return array.reshape(shape, order="F" if order == "F" else "C")
    return array.reshape(shape).transpose(axes)


def _build_scalar(dtype: _DtypeProxy, data: bytes) -> Any:
    return np.frombuffer(_require_bytes(data), dtype.dtype)[0] if data else np.str_()


def _require_bytes(data: Any = b"") -> bytes:
    if not isinstance(data, bytes):
        raise TypeError
    return data


def _load_storage(data: bytes) -> np.ndarray:
    """Parse a torch storage: five pickles (the fourth has the type), a count and the values."""
    stream = io.BytesIO(_require_bytes(data))
    kind = [_StorageUnpickler(stream).load() for _ in range(5)][3]
    count = int.from_bytes(stream.read(8), "little")
    values = np.frombuffer(data, _STORAGE_DTYPES[kind], count, stream.tell())  # a view, not a copy
    return (values.astype(np.uint32) << 16).view(np.float32) if kind == "BFloat16" else values


def _rebuild_tensor(
    storage: np.ndarray, offset: int, shape: Any, strides: Any, *rest: Any
) -> np.ndarray:
    if math.prod(map(int, shape)) == 0:
        return np.empty(shape, storage.dtype)
    last_index = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    if min(offset, *shape, *strides, 0) < 0 or max(last_index + 1, math.prod(shape)) > storage.size:
        raise _RejectedPickleError("holds a tensor that is larger than its data")
    if any(rest[2:]):
        raise _RejectedPickleError("holds a negated view of a tensor, which is not read")
    item_size = storage.itemsize
    return np.ndarray(
        shape, storage.dtype, storage, offset * item_size, [n * item_size for n in strides]
    )


_STORAGE_DTYPES = {
    **{"Half": "<f2", "BFloat16": "<u2", "Float": "<f4", "Double": "<f8", "Bool": "?"},
    **{"Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8"},
}
# None marks a global that is only ever an argument, so that calling it fails.
_ALLOWED_GLOBALS: dict[str, Any] = {
    "builtins.bytearray": _require_bytes,
    "builtins.bytes": _require_bytes,
    "builtins.dict": None,
    "builtins.list": None,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda *_: {},
    "numpy.dtype": _build_dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": _build_scalar,
    "numpy.core.numeric._frombuffer": _build_array,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch.storage._load_from_bytes": _load_storage,
}


def _build_forbidden_error(name: str) -> _RejectedPickleError:
    return _RejectedPickleError(
        f"asks for {name[:80]!r}, which could run code; a pickle may hold only lists, dicts, "
        "text, numbers, arrays and tensors"
    )


class _RestrictedUnpickler(pickle._Unpickler):
    stack: list[Any]
    memo: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        qualified_name = qualified_name.replace("__builtin__.", "builtins.")
        if qualified_name == "_codecs.encode":
            return self._encode_latin1
        if qualified_name not in _ALLOWED_GLOBALS:
            raise _build_forbidden_error(f"{module}.{name}")
        return _ALLOWED_GLOBALS[qualified_name]

    def _encode_latin1(self, text: str, _: str) -> bytes:
        """Convert bytes that protocols up to 2 store as text, and drop the text from the memo."""
        if len(text) > 1:  # single characters are shared with real text
            for key, value in list(islice(reversed(self.memo.items()), 3)):
                if value is text or (isinstance(value, tuple) and value and value[0] is text):
                    self.memo[key] = None
        return text.encode("latin1")

    def _load_build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, _DtypeProxy):
            target.dtype = target.dtype.newbyteorder(state[1])
        elif isinstance(target, np.ndarray) and target.size == 0:
            _, shape, dtype, fortran, data = state
            _build_array(data, dtype, shape, "C")  # raises unless the data fill the shape
            target.__setstate__((1, shape, dtype.dtype, fortran, data))
        else:
            raise _build_forbidden_error("an object's attributes to be set")

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch.copy()
    dispatch[pickle.BUILD[0]] = _load_build
    # A bytearray would be allocated at its claimed size before any of it is read.
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]


class _StorageUnpickler(_RestrictedUnpickler):
    """Loads the pickles inside a storage, which name only its type. The device is ignored."""

    def find_class(self, module: str, name: str) -> str:
        kind = name.removesuffix("Storage")
        if module not in ("torch", "torch.cuda") or kind not in _STORAGE_DTYPES:
            raise _build_forbidden_error(f"{module}.{name}")
        return kind

    def persistent_load(self, pid: Any) -> str:
        if any(pid[5:]):
            raise _RejectedPickleError(
                "holds a storage view from torch 0.3 or older, which is not read"
            )
        return pid[1]

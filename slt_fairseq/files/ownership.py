"""Decides which files the product may replace or delete: those it wrote, while unmodified.

A record is the SHA-256 of what was written. It is stored before the file gets its final name,
so a kill at any point leaves a recorded file. A directory of outputs keeps its records in an
append-only index, which is copied with it. A single output in a user's directory keeps
its record in an extended attribute, so that no extra file appears there.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from slt_fairseq.errors import SltError
from slt_fairseq.files import signatures

INDEX_NAME = ".slt_outputs"

_INDEX_HEADER = b'{"format": "slt_fairseq.outputs", "version": 1}\n'
_XATTR_NAME = "user.slt_fairseq.sha256"
# Writing one of these starts an index. `slt table` and `slt init` write the last two alone.
_INDEXED_NAMES = set(signatures.list_output_names()) - {"corpus.tsv", "README.md"}
_SCRATCH_ENTRY = re.compile(r"([0-9a-f]{16}|[0-9a-f]{64})(\.slt)?(\.tmp)?")


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_replaceable(path: Path) -> bool:
    """Return whether `path` is absent, empty, or an unmodified output of the product."""
    return _find_conflict(path) is None


def check_replaceable(*paths: Path) -> None:
    """Raise SltError for the first of `paths` that must not be replaced."""
    for path in paths:
        if conflict := _find_conflict(path):
            raise SltError(
                f"the result would overwrite {path.parent.resolve() / path.name}, "
                f"which {conflict}; move it, or choose another --output or --workdir"
            )


def record_output(path: Path, content_path: Path) -> None:
    """Record that the product writes the content of `content_path` to `path`."""
    if signatures.is_self_identifying(path, content_path):
        return
    digest = compute_sha256(content_path)
    if path.name not in _INDEXED_NAMES and not (path.parent / INDEX_NAME).exists():
        with suppress(OSError, AttributeError):  # not every file system or OS has attributes
            os.setxattr(content_path, _XATTR_NAME, digest.encode())
            return
    _append_to_index(path, digest)


def index_output(path: Path) -> None:
    """Record an existing output, which any program may have written, in its directory's index."""
    if path.is_file() and not signatures.is_self_identifying(path, path):
        _append_to_index(path, compute_sha256(path))


def remove_output(path: Path) -> None:
    """Delete `path` if it is an unmodified output of the product, and otherwise keep it."""
    if is_replaceable(path):
        path.unlink(missing_ok=True)


def remove_scratch_directory(directory: Path) -> None:
    """Delete the entries of `directory` that are named by a digest, then itself if it is empty."""
    for path in list(directory.iterdir()) if directory.is_dir() else ():
        if _SCRATCH_ENTRY.fullmatch(path.name):
            (shutil.rmtree if path.is_dir() else os.unlink)(path)
    with suppress(OSError):
        directory.rmdir()


def _find_conflict(path: Path) -> str | None:
    """Return why `path` must not be replaced, or None."""
    if path.is_symlink():
        return "is a symbolic link"
    if not path.exists():
        return None
    if not path.is_file():
        return "is not a file"
    if not path.stat().st_size or signatures.is_self_identifying(path, path):
        return None
    index, attribute = _read_index(path.parent), _read_xattr(path)
    if attribute or _format_entry(path.name, "") in index:
        digest = compute_sha256(path)
        is_unmodified = digest == attribute or _format_entry(path.name, digest) in index
        return None if is_unmodified else "was modified after slt wrote it"
    if signatures.has_signature(path):
        return None
    if not index and path.name in signatures.list_declared_outputs(path.parent):
        return None
    return "was not written by slt"


def _append_to_index(path: Path, digest: str) -> None:
    directory = path.parent
    with (directory / INDEX_NAME).open("a+b") as file:
        with suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        index, entry = file.read(), _format_entry(path.name, digest)
        if entry in index:
            return
        if not index:  # once an index exists, metadata files do not declare their tables
            entry = _INDEX_HEADER + _format_existing_entries(directory) + entry
        elif not index.endswith(b"\n"):  # a full disk truncated the last line
            entry = b"\n" + entry
        file.write(entry)
        file.flush()
        os.fsync(file.fileno())


def _format_existing_entries(directory: Path) -> bytes:
    """Return index entries for the outputs that were written to `directory` without an index."""
    paths = (directory / name for name in sorted(signatures.list_declared_outputs(directory)))
    return b"".join(
        _format_entry(path.name, _read_xattr(path) or compute_sha256(path))
        for path in paths
        if path.is_file() and not signatures.is_self_identifying(path, path)
    )


def _format_entry(name: str, digest: str) -> bytes:
    return f"{digest}\t{json.dumps(name)}\n".encode()


def _read_index(directory: Path) -> bytes:
    with suppress(FileNotFoundError):
        return (directory / INDEX_NAME).read_bytes()
    return b""


def _read_xattr(path: Path) -> str | None:
    with suppress(OSError, AttributeError):
        return os.getxattr(path, _XATTR_NAME).decode(errors="replace")
    return None

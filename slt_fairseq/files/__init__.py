"""Atomic file writes, and the version header of every stored format."""

import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO, FileIO
from pathlib import Path
from typing import Any

from slt_fairseq.errors import NO_SPACE_ERRNOS, SltError
from slt_fairseq.files.ownership import check_replaceable, record_output
from slt_fairseq.files.ownership import compute_sha256 as compute_sha256

TEMPORARY_SUFFIX = ".slt.tmp"  # unlikely in a user's file name; a rerun reuses a stale file


@contextmanager
def add_path_to_errors(path: Path | str) -> Iterator[None]:
    """Re-raise an OSError from writing with `path` as its file name."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.errno in NO_SPACE_ERRNOS or not error.filename):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has written it.

    Unless `overwrite` is set, a user's file at `path` is kept, and raises SltError if it differs.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(path.name + TEMPORARY_SUFFIX)
    try:
        with add_path_to_errors(path):
            yield temporary_path
            with temporary_path.open("rb") as file:
                os.fsync(file.fileno())
            try:
                if not overwrite:
                    check_replaceable(path)
            except SltError:
                if path.is_file() and filecmp.cmp(temporary_path, path, shallow=False):
                    return
                raise
            record_output(path, temporary_path)
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_input_not_overwritten(source: Path, *outputs: Path) -> None:
    """Raise SltError if one of `outputs` is the input `source`.

    `check_replaceable` permits that when the input is an unmodified output of an earlier command.
    """
    paths = (path.with_name(path.name + end) for path in outputs for end in ("", TEMPORARY_SUFFIX))
    if source.exists() and any(path.exists() and path.samefile(source) for path in paths):
        raise SltError(f"the result would overwrite {source}; choose another --output")


def append_to_log(log: FileIO, text: str) -> None:
    """Write `text` unbuffered, so that a full disk raises here and not again on closing."""
    unwritten = text.encode(errors="surrogateescape")
    with add_path_to_errors(str(log.name)):
        while unwritten:
            unwritten = unwritten[log.write(unwritten) :]


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def copy_file(source: Path, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        shutil.copy(source, temporary_path)


def serialize_npy(array: Any) -> bytes:
    """Return `array` in .npy format. np.save to a real file may not report a full disk."""
    import numpy as np

    np.save(content := BytesIO(), array)
    return content.getvalue()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def compute_stat_key(path: Path | os.DirEntry[str]) -> str:
    """Return a key of size and timestamps, which changes with the file's content."""
    stat = path.stat()
    return f"{stat.st_size}/{stat.st_mtime_ns}/{stat.st_ctime_ns}"


def hash_lines(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()


@dataclass(frozen=True)
class FileFormat:
    """A stored format, with the newest version that this release reads."""

    name: str
    version: int

    @property
    def version_header(self) -> dict[str, Any]:
        return {"format": f"slt_fairseq.{self.name}", "version": self.version}

    def check_header(self, stored: Any, source: Path | str) -> None:
        """Raise SltError unless `stored` is a mapping with a header that this release reads."""
        if not isinstance(stored, Mapping) or stored.get("format") != self.version_header["format"]:
            raise SltError(f"{source} is not in slt_fairseq's {self.name} format")
        if stored["version"] > self.version:
            raise SltError(
                f"{source} has {self.name} format version {stored['version']}, and this release "
                f"reads up to {self.version}; upgrade slt_fairseq"
            )

    def write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        write_json(path, {**self.version_header, **content})

    def read_json(self, path: Path) -> dict[str, Any]:
        try:
            stored = json.loads(path.read_bytes())
        except ValueError:
            stored = None
        self.check_header(stored, path)
        return {key: value for key, value in stored.items() if key not in self.version_header}

"""The output directory of an export. export.json ties it to one set of settings."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slt_fairseq.errors import SltError
from slt_fairseq.export.tables import TABLE_FILENAMES
from slt_fairseq.files import FileFormat, compute_sha256
from slt_fairseq.files.signatures import EXPORT_STAGING_DIRECTORY

EXPORT_FORMAT = FileFormat("export", 1)
SUMMARY_FILENAME = "export.json"
CLIPS_DIRECTORY = "clips"
_OUTPUT_HINT = "choose another --output"


@dataclass(frozen=True)
class ExportDirectory:
    path: Path
    settings: dict[str, Any]  # all that the samples depend on

    @property
    def staging_directory(self) -> Path:
        """The directory in which files are written, before they are renamed into place."""
        return self.path / EXPORT_STAGING_DIRECTORY

    def check_compatibility(self) -> None:
        """Raise SltError if the directory holds another export, or a user's conflicting files."""
        if not (self.path / SUMMARY_FILENAME).exists():
            conflicts = [
                name
                for name in (CLIPS_DIRECTORY, EXPORT_STAGING_DIRECTORY, *TABLE_FILENAMES)
                if (self.path / name).exists()
            ]
            if conflicts:
                raise SltError(
                    f"{self.path / conflicts[0]} was not written by slt export; {_OUTPUT_HINT}"
                )
            return
        stored = EXPORT_FORMAT.read_json(self.path / SUMMARY_FILENAME)
        for name, value in self.settings.items():
            if stored["settings"].get(name) != value:
                raise SltError(f"{self.path} holds an export whose {name} differs; {_OUTPUT_HINT}")
        for name in TABLE_FILENAMES:
            table = self.path / name
            if table.exists() and compute_sha256(table) != stored["tables"].get(name):
                raise SltError(f"{table} is not as slt export wrote it; move it, or {_OUTPUT_HINT}")

    def iterate_sample_numbers(self, prefix: str, suffix: str) -> Iterator[int]:
        """Yield the number of each finished sample."""
        if (self.path / CLIPS_DIRECTORY).is_dir():
            pattern = re.compile(rf"{re.escape(prefix)}(\d{{7,}}){re.escape(suffix)}")
            with os.scandir(self.path / CLIPS_DIRECTORY) as entries:
                matches = (pattern.fullmatch(entry.name) for entry in entries)
                yield from (int(match[1]) for match in matches if match)

    def get_free_bytes(self) -> int:
        path = self.path.absolute()
        return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free

    @contextmanager
    def open_transaction(self, count: int) -> Iterator[None]:
        """Lock the directory and delete its tables. On success, commit the staged tables."""
        self.path.mkdir(parents=True, exist_ok=True)
        with _lock_directory(self.path):
            self.check_compatibility()
            for name in TABLE_FILENAMES:
                (self.path / name).unlink(missing_ok=True)
            self._write_summary(count, {})
            if self.staging_directory.exists():
                shutil.rmtree(self.staging_directory)
            self.staging_directory.mkdir()
            (self.path / CLIPS_DIRECTORY).mkdir(exist_ok=True)
            yield
            staged = [name for name in TABLE_FILENAMES if (self.staging_directory / name).exists()]
            self._write_summary(
                count, {name: compute_sha256(self.staging_directory / name) for name in staged}
            )
            for name in staged:
                (self.staging_directory / name).rename(self.path / name)
            shutil.rmtree(self.staging_directory)

    def _write_summary(self, count: int, tables: dict[str, str]) -> None:
        content = {"settings": self.settings, "count": count, "tables": tables}
        EXPORT_FORMAT.write_json(self.path / SUMMARY_FILENAME, content)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SltError(f"another export is writing to {directory}; wait for it") from None
        yield
    finally:
        os.close(descriptor)

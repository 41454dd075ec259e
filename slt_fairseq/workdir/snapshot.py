"""Detects changes to the files that a workdir's report depends on, without reading them."""

import os
from pathlib import Path

from slt_fairseq import __version__
from slt_fairseq.files import compute_stat_key, hash_lines
from slt_fairseq.workdir.step_record import STEP_FILE, StepRecord

# These exclude exp/old.
_STEP_DIRECTORY_PATTERNS = ("data", "data_discovered*", "dump/*", "dump/*/*", "exp/*/*")
_LAST_STAGE = 12


def compute_snapshot_digest(workdir: Path, *extra_paths: Path) -> str:
    """Return a digest of the sizes and times of the steps' files, inputs and `extra_paths`."""
    paths = {workdir / path for path in extra_paths}
    for pattern in _STEP_DIRECTORY_PATTERNS:
        for directory in (path.parent for path in workdir.glob(f"{pattern}/{STEP_FILE}")):
            record = StepRecord.load(directory)
            if record and record.stage <= _LAST_STAGE:
                with os.scandir(directory) as entries:
                    paths.update(Path(entry) for entry in entries if entry.is_file())
                paths.update(workdir / entry.path for entry in record.inputs)
    states = (f"{path} {compute_stat_key(path)}" for path in sorted(paths) if path.exists())
    return hash_lines([__version__, *states])

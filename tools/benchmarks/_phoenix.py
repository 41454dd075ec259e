"""PHOENIX-2014T's real text, glosses and clip lengths, with simulated features."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import yaml

from benchmarks._measure import measure_command
from slt_fairseq.corpus.data_directory import CONFIG_FILE, DataDirectory
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.errors import SltError
from slt_fairseq.features.store_writer import StoreWriter
from slt_fairseq.text.table import read_table

FEATURE_DIM = 128
BIN_DIRECTORY = Path(shutil.which("slt") or sys.executable).parent


def get_real_data_path(name: str) -> Path:
    path = Path(os.environ.get("SLT_TEST_DATA", ""), "phoenix14t", name).absolute()
    if not path.exists():
        raise SltError(f"set SLT_TEST_DATA to a directory with phoenix14t/{name}")
    return path


def get_shared_directory(
    scratch_directory: Path, name: str, populate: Callable[[Path], object]
) -> Path:
    """Return a directory that `populate` fills once, for all benchmarks."""
    directory = scratch_directory.with_name(f"_{name}")
    if not (directory / "finished").exists():
        directory.mkdir(exist_ok=True)
        populate(directory)
        (directory / "finished").touch()
    return directory


def prepare_corpus(scratch_directory: Path) -> Path:
    """Return a data directory in which each frame is its gloss's random vector plus noise."""
    return get_shared_directory(scratch_directory, "phoenix", _write_corpus) / "data"


def _write_corpus(directory: Path) -> None:
    prepare_arguments = "prepare --name phoenix14t --lang de --feats gloss --output data --corpus"
    measure_command(
        BIN_DIRECTORY / "slt",
        *prepare_arguments.split(),
        get_real_data_path("annotations"),
        cwd=directory,
    )
    config = directory / "data" / CONFIG_FILE
    config.write_text(yaml.safe_dump({**yaml.safe_load(config.read_text()), "feats": "imported"}))
    data, rng = DataDirectory(directory / "data"), np.random.default_rng(0)
    rows = read_table(get_real_data_path("frame_counts.tsv"), ["id", "n_frames"])
    lengths = {row["id"]: int(row["n_frames"]) for row in rows}
    gloss_vectors = rng.normal(size=(len(data.gloss_vocabulary), FEATURE_DIM))
    noise = rng.normal(0, 0.5, (10_000, FEATURE_DIM))
    for split in SPLITS:
        writer, clips = StoreWriter(data.get_store_path(split)), data.read_clips(split)
        for clip in clips:
            glosses, frame_count = (
                np.array(data.gloss_vocabulary.encode(clip.gloss)),
                lengths[clip.id],
            )
            frames = gloss_vectors[glosses[np.arange(frame_count) * len(glosses) // frame_count]]
            writer.add_clip(clip.id, (frames + rng.choice(noise, frame_count)).astype(np.float16))
        writer.write(
            [clip.id for clip in clips], {"kind": "embedding", "dim": FEATURE_DIM, "stride": 1}
        )

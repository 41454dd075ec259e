"""Writes a simulated corpus: clips, tables, and a metadata file with their settings."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from slt_fairseq.corpus.media_paths import SIMULATED_POSES_SUFFIX, SIMULATED_VIDEO_SUFFIX
from slt_fairseq.errors import SltError
from slt_fairseq.files import (
    TEMPORARY_SUFFIX,
    FileFormat,
    add_path_to_errors,
    serialize_npy,
    write_text,
)
from slt_fairseq.files.ownership import check_replaceable, remove_output
from slt_fairseq.simulator.clip_specs import ClipSpec
from slt_fairseq.simulator.seeds import compute_stable_hash
from slt_fairseq.simulator.signer import FPS, Simulator
from slt_fairseq.simulator.videos import render_videos
from slt_fairseq.text.table import read_table, write_table

SIMULATION_FORMAT = FileFormat("simulation", 1)
METADATA_FILENAME, CLIPS_DIRECTORY = "simulated.json", "clips"
CORPUS_FILENAME, BOUNDARIES_FILENAME, PAIRS_FILENAME = "corpus.tsv", "boundaries.tsv", "pairs.tsv"
MONOLINGUAL_FILENAME = "monolingual.txt"
TABLE_FILENAMES = (CORPUS_FILENAME, BOUNDARIES_FILENAME, PAIRS_FILENAME, MONOLINGUAL_FILENAME)

_CORPUS_COLUMNS = ("id", "split", "signer", "gloss", "text", "media")
_MAX_STEM_LENGTH = 80


def write_corpus(
    directory: Path,
    simulator: Simulator,
    specs: Sequence[ClipSpec],
    pairs: Sequence[tuple[str, str]] | None,
    monolingual: Sequence[str] | None,
    settings: Mapping[str, Any],
    video_size: int | None = None,
    job_count: int = 1,
) -> int:
    """Simulate `specs` into `directory`, replacing any earlier run. Return the frame count.

    The clips are poses, or videos if `video_size` is set.

    The metadata is written first, so that a rerun recognises an interrupted run's files. The corpus
    table is written last, so that it exists only if the corpus is complete.
    """
    media_paths = _build_media_paths(
        [spec.id for spec in specs],
        SIMULATED_VIDEO_SUFFIX if video_size else SIMULATED_POSES_SUFFIX,
    )
    rows = [
        (spec.id, spec.split, spec.signer, " ".join(spec.glosses), spec.text, media_paths[spec.id])
        for spec in specs
    ]
    hashes = {CORPUS_FILENAME: _hash_rows(rows)} | (
        {} if pairs is None else {PAIRS_FILENAME: _hash_rows(pairs)}
    )
    if monolingual is not None:
        hashes[MONOLINGUAL_FILENAME] = _hash_rows([monolingual])
    _remove_previous_simulation(
        directory,
        [*hashes, BOUNDARIES_FILENAME],
        (directory / path for path in media_paths.values()),
    )
    metadata = {"seed": simulator.seed, "difficulty": simulator.difficulty, "fps": FPS, **settings}
    metadata |= {"video_size": video_size} if video_size else {}
    SIMULATION_FORMAT.write_json(directory / METADATA_FILENAME, metadata | {"hashes": hashes})
    (directory / CLIPS_DIRECTORY).mkdir(exist_ok=True)

    boundaries, frame_count = [], 0
    for spec in specs:
        poses, spans = simulator.perform(spec.glosses, spec.signer, spec.id, spec.n_frames)
        if not video_size:
            with add_path_to_errors(path := directory / media_paths[spec.id]):
                path.write_bytes(serialize_npy(poses))
        frame_count += len(poses)
        for gloss, span in zip(spec.glosses, spans.tolist(), strict=True):
            boundaries.append((spec.id, gloss, *span))
    if video_size:
        render_videos(
            simulator,
            {directory / media_paths[spec.id]: spec for spec in specs},
            video_size,
            job_count,
        )

    write_table(directory / BOUNDARIES_FILENAME, ["id", "gloss", "start", "end"], boundaries)
    if pairs is not None:
        write_table(directory / PAIRS_FILENAME, ["gloss", "text"], pairs)
    if monolingual is not None:
        write_text(directory / MONOLINGUAL_FILENAME, "".join(f"{text}\n" for text in monolingual))
    write_table(directory / CORPUS_FILENAME, _CORPUS_COLUMNS, rows)
    return frame_count


def _build_media_paths(clip_ids: Sequence[str], suffix: str) -> dict[str, str]:
    """Return a safe path for each id, with a hash if it was escaped or collides ignoring case."""
    id_counts, paths = Counter(map(str.lower, clip_ids)), {}
    for clip_id in clip_ids:
        name = re.sub("[^A-Za-z0-9_-]", "_", clip_id)[:_MAX_STEM_LENGTH]
        if name != clip_id or id_counts[name.lower()] > 1:
            name += f".{compute_stable_hash(clip_id):016x}"
        paths[clip_id] = f"{CLIPS_DIRECTORY}/{name}{suffix}"
    return paths


def _remove_previous_simulation(
    directory: Path, tables: Sequence[str], clip_paths: Iterable[Path]
) -> None:
    """Delete an earlier simulation. Raise SltError if a user's file would be overwritten."""
    owned_names = set()
    if (directory / METADATA_FILENAME).exists():
        hashes = SIMULATION_FORMAT.read_json(directory / METADATA_FILENAME).get("hashes", {})
        unmodified_names = {
            name for name in hashes if _hash_table_file(directory / name) == hashes[name]
        }
        owned_names = {CLIPS_DIRECTORY, BOUNDARIES_FILENAME, *unmodified_names}
    for name in [*tables, CLIPS_DIRECTORY]:
        path = directory / name
        in_use = any(path.iterdir()) if name == CLIPS_DIRECTORY and path.is_dir() else path.exists()
        if in_use and name not in owned_names:
            raise SltError(
                f"{path} was not written by slt simulate; move it or choose another --output"
            )
    check_replaceable(*(directory / name for name in (METADATA_FILENAME, *tables)), *clip_paths)
    for name in TABLE_FILENAMES:
        if name in owned_names:
            remove_output(directory / name)
    for clip in list((directory / CLIPS_DIRECTORY).glob("*")):
        if clip.name.endswith(TEMPORARY_SUFFIX):
            clip.unlink()
        elif clip.name.endswith((SIMULATED_POSES_SUFFIX, SIMULATED_VIDEO_SUFFIX)):
            remove_output(clip)


def _hash_rows(rows: Iterable[Iterable[str]]) -> str:
    return f"{compute_stable_hash(*map('|'.join, rows)):016x}"


def _hash_table_file(table: Path) -> str:
    try:
        if table.name == MONOLINGUAL_FILENAME:
            return _hash_rows([table.read_text(encoding="utf-8", errors="replace").splitlines()])
        return _hash_rows(row.cells.values() for row in read_table(table, ["gloss"], ours=True))
    except SltError, FileNotFoundError:
        return ""

"""Renders one video per clip specification, in worker processes."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from slt_fairseq.errors import SltError
from slt_fairseq.features.process_pool import run_jobs
from slt_fairseq.simulator.clip_specs import ClipSpec
from slt_fairseq.simulator.signer import FPS, Simulator


def render_videos(
    simulator: Simulator, specs_by_path: Mapping[Path, ClipSpec], size: int, job_count: int
) -> None:
    """Write each spec's video to its path, in square frames of `size` pixels."""
    tasks = list(specs_by_path.items())
    render_video = partial(_render_video, simulator.seed, simulator.difficulty, size)
    for index, cause in run_jobs(render_video, tasks, job_count, "rendering").items():
        raise SltError(f"{tasks[index][0]} was not written: {cause}")


def _render_video(seed: int, difficulty: float, size: int, task: tuple[Path, ClipSpec]) -> None:
    from slt_fairseq.media.video_writer import write_video
    from slt_fairseq.simulator.rendering import render_frames, sample_palette

    (path, spec), simulator = task, Simulator(seed, difficulty)
    points, _ = simulator.generate_landmarks(spec.glosses, spec.signer, spec.id, spec.n_frames)
    geometry, palette = simulator.get_body_geometry(spec.signer), sample_palette(spec.signer, seed)
    write_video(path, render_frames(points, geometry, palette, size), FPS)

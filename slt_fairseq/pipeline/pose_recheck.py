"""Makes an earlier release's workdir read its poses again, since that release misread some media.

Cached landmarks of correctly read videos are reused and give the same stores, so only a corpus with
misread media is trained again.
"""

from collections.abc import Iterator
from pathlib import Path

from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.corpus.media_paths import is_video_or_frames
from slt_fairseq.workdir.step_record import StepRecord, invalidate_step

MARKER = Path("dump/.poses_rechecked")


def recheck_poses(workdir: Path) -> Iterator[str]:
    """Invalidate stages 1 and 2 once, if they made poses, and yield a message for each."""
    if (workdir / MARKER).exists():
        return
    for table in workdir.glob("dump/*/detection.tsv"):
        if _can_reread(workdir, table.parent):
            for directory in (workdir / "data", table.parent):
                if (record := StepRecord.load(directory)) and record.finished:
                    invalidate_step(directory, record)
                    yield f"{directory}: is redone once, since earlier releases misread some media"
    (workdir / MARKER).parent.mkdir(exist_ok=True)
    (workdir / MARKER).touch()


def _can_reread(workdir: Path, feature_directory: Path) -> bool:
    """Return False if the landmark cache was deleted: tracking again would retrain every model."""
    manifest = workdir / "data/train.tsv"
    if (feature_directory / "landmarks").is_dir() or not manifest.exists():
        return True
    return not any(is_video_or_frames(clip.media, clip.part) for clip in read_manifest(manifest))

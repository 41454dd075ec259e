"""Caches the result of tracking or compressing each clip, keyed by its media's content hash.

A rerun, a moved corpus or an extended table reuses the entries. Several processes may fill one
cache at once.

An empty marker file beside an entry records that its signer was searched for. An entry without
one, as of an earlier release, is kept only if the search finds that it needs no crop.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from uuid import uuid4

from slt_fairseq.corpus.box import Box
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_paths import compute_media_key, list_frame_files
from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.errors import ERROR_PREFIX, SltError, format_error_line
from slt_fairseq.features.process_pool import run_jobs
from slt_fairseq.files import FileFormat, compute_sha256, hash_lines
from slt_fairseq.media.cropping import WHOLE_FRAME
from slt_fairseq.media.opening import format_clip_name, open_video
from slt_fairseq.media.signer_search import is_searchable
from slt_fairseq.media.video import Video
from slt_fairseq.pose.people import load_person_detector
from slt_fairseq.progress import track_progress

logger = logging.getLogger(__name__)

CONTENT_HASHES_FORMAT = FileFormat("contents", 1)
_CONTENT_HASHES_FILENAME = "contents.json"


@dataclass(frozen=True)
class ClipJob:
    """The arguments for processing one clip into `output`, which is written atomically."""

    clip: Clip
    footage: VideoMetadata
    output: Path
    can_search: bool = True  # false if the person detector is unavailable

    def open_video(self) -> Video:
        video = open_video(self.clip, self.footage.fps)
        video.name = format_clip_name(self.clip)
        if not (self.can_search or video.box) and is_searchable(video.size):
            return video.select_box(Box(0, 0, *video.size))
        return video


@dataclass(frozen=True)
class ClipCache:
    directory: Path
    footage: VideoMetadata
    settings: str  # everything else that an entry depends on
    prepare: Callable[[], object] = lambda: None  # called before any job; may raise SltError

    def populate(
        self, function: Callable[[ClipJob], None], clips: Sequence[Clip], job_count: int, label: str
    ) -> tuple[dict[Clip, Path], dict[Clip, str]]:
        """Create the missing entries. Return each clip's path, and each failed clip's error."""
        media = list(dict.fromkeys(clip.media for clip in clips))
        hashes = _compute_content_hashes(
            media, self.directory / _CONTENT_HASHES_FILENAME, job_count
        )
        paths, failures = {}, {}
        for clip in clips:
            if isinstance(result := hashes[clip.media], OSError):
                failures[clip] = format_error_line(result).removeprefix(ERROR_PREFIX)
            else:
                paths[clip] = self._get_entry_path(clip, result)
        self._verify_entries(paths, job_count)
        missing = {path: clip for clip, path in paths.items() if not path.exists()}
        if cached_count := sum(path not in missing for path in paths.values()):
            logger.info(f"{label}: {cached_count:,} of {len(clips):,} clips are done already")
        if missing:
            self.prepare()
        can_search = self._prepare_search(missing.values())
        jobs = [ClipJob(clip, self.footage, path, can_search) for path, clip in missing.items()]
        job_failures = run_jobs(partial(_run_staged_job, function), jobs, job_count, label)
        causes = {jobs[index].output: cause for index, cause in job_failures.items()}
        failures |= {clip: causes[path] for clip, path in paths.items() if path in causes}
        return {clip: path for clip, path in paths.items() if clip not in failures}, failures

    def clear(self) -> None:
        """Delete the cache's own files, and then its directory if that is empty."""
        for path in [
            *self.directory.glob("[0-9a-f]" * 32 + ".npz*"),
            self.directory / _CONTENT_HASHES_FILENAME,
        ]:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.directory.rmdir()

    def _prepare_search(self, clips: Iterable[Clip]) -> bool:
        """Load the person detector if a clip needs it. Return false if that fails."""
        for clip in {clip.media: clip for clip in clips if not clip.box}.values():
            with suppress(SltError):  # the clip's job reports it
                if is_searchable(open_video(clip, self.footage.fps).size):
                    return load_person_detector()
        return True

    def _verify_entries(self, paths: Mapping[Clip, Path], job_count: int) -> None:
        """Delete the unmarked entries that may show the wrong person, and mark the others."""
        unmarked = {
            path: clip
            for clip, path in paths.items()
            if not _get_marker_path(path).exists() and path.exists()
        }
        if unmarked and self._prepare_search(unmarked.values()):
            jobs = [ClipJob(clip, self.footage, path) for path, clip in unmarked.items()]
            run_jobs(_verify_entry, jobs, job_count, "finding the signer")

    def _get_entry_path(self, clip: Clip, content_hash: str) -> Path:
        fps = Path(clip.media).is_dir() and self.footage.fps  # a video file states its own
        key = repr((content_hash, clip.start, clip.end, fps, self.footage.mirrored, self.settings))
        key += str(clip.box or "")
        return self.directory / f"{hash_lines([key])[:32]}.npz"


def shard_clips(clips: Sequence[Clip], shard: slice) -> list[Clip]:
    """Return the clips of `shard`. Those of one file share a shard, so that it is read once."""
    media = set(sorted({clip.media for clip in clips})[shard])
    return [clip for clip in clips if clip.media in media]


@contextmanager
def _stage_at_unique_path(path: Path) -> Iterator[Path]:
    """Yield a unique path that then replaces `path`, which another shard may also be writing."""
    staging_path = path.with_name(f"{path.name}.{uuid4().hex}")
    yield staging_path
    staging_path.replace(path)


def _run_staged_job(function: Callable[[ClipJob], None], job: ClipJob) -> None:
    with _stage_at_unique_path(job.output) as output:
        function(replace(job, output=output))
    if job.can_search:
        _get_marker_path(job.output).touch()


def _get_marker_path(entry_path: Path) -> Path:
    return entry_path.with_name(f"{entry_path.name}.searched")


def _verify_entry(job: ClipJob) -> None:
    video = job.open_video()  # if this fails, the entry stays, unmarked
    with suppress(SltError):  # such as two signers, which the clip's own job then reports
        if job.clip.box or video.find_crops() == WHOLE_FRAME:
            _get_marker_path(job.output).touch()
            return
    job.output.unlink(missing_ok=True)


def _read_cached_hashes(index_path: Path) -> dict[str, str]:
    return CONTENT_HASHES_FORMAT.read_json(index_path)["hashes"] if index_path.exists() else {}


def _compute_hash_suffix(path: Path) -> str:
    """Return a suffix for a video that earlier releases misread, which invalidates its entries."""
    with suppress(SltError):  # the clip's job reports it
        if path.is_file() and open_video(path).needs_correction:
            return " corrected"
    return ""


def _compute_content_hashes(
    media: list[str], index_path: Path, job_count: int
) -> dict[str, str | OSError]:
    """Hash each file or frame directory, unless `index_path` has its hash and it is unmodified."""
    cached_hashes = _read_cached_hashes(index_path)

    def hash_media(name: str) -> str | OSError:
        path = Path(name)
        try:
            if (key := f"{compute_media_key(path)} {name}") not in cached_hashes:
                files = list_frame_files(path) if path.is_dir() else [path]
                cached_hashes[key] = hash_lines(map(compute_sha256, files))
            if (suffix_key := f"suffix {key}") not in cached_hashes:
                cached_hashes[suffix_key] = _compute_hash_suffix(path)
        except OSError as error:
            return error
        return cached_hashes[key] + cached_hashes[suffix_key]

    results = {}
    pool = ThreadPoolExecutor(job_count)
    try:
        with track_progress("reading", len(media), "file") as bar:
            for name, result in zip(media, pool.map(hash_media, media), strict=True):
                results[name] = result
                bar.update(1)
    finally:
        pool.shutdown(cancel_futures=True)
        if cached_hashes:
            with _stage_at_unique_path(index_path) as staging_path:
                merged = _read_cached_hashes(index_path) | cached_hashes  # other shards add some
                CONTENT_HASHES_FORMAT.write_json(staging_path, {"hashes": merged})
    return results

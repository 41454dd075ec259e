"""Writes an experiment's synthetic samples as files, and resumes an interrupted export."""

import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import cast

from tqdm import tqdm

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.export import tables
from slt_fairseq.export.directory import CLIPS_DIRECTORY, ExportDirectory
from slt_fairseq.export.inputs import ExportInputs
from slt_fairseq.export.sample_writer import SampleWriter
from slt_fairseq.export.samples import SAMPLES_PER_EPOCH, ExportSample, SampleGenerator
from slt_fairseq.features.process_pool import run_jobs
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.features.tracking import track_clips
from slt_fairseq.files import hash_lines
from slt_fairseq.media.opening import select_video_clips
from slt_fairseq.pose.trackers.registry import restore_tracker
from slt_fairseq.signs.dictionary.stored import EXTRACTION_DIRECTORY, read_entries

MAX_COUNT, MAX_SEED = 10**9, 2**32 - 1
FREE_SPACE_FACTOR = 1.2  # the required free space, as a multiple of the size estimate
SIZE_ESTIMATE_SAMPLE_COUNT = 6  # written to a temporary directory to measure bytes per frame
DISK_BLOCK_BYTES = 4096
TABLE_BYTES_PER_SAMPLE = 2000  # a high estimate

logger = logging.getLogger(__name__)


def export_samples(
    workdir: Path,
    output_directory: Path,
    *,
    method: str,
    tag: str = "",
    count: int,
    sample_format: str | None = None,
    seed: int = 1,
    job_count: int = 1,
    dry_run: bool = False,
) -> Path | None:
    """Export `count` samples and return the path of their table. `dry_run` only logs the size."""
    if count > MAX_COUNT or not 0 <= seed <= MAX_SEED:
        raise SltError(f"the limits are --count {MAX_COUNT}, and --seed from 0 to {MAX_SEED}")
    inputs = ExportInputs.from_workdir(workdir, method, tag)
    exporter = Exporter(inputs, output_directory, count, seed, sample_format, job_count)
    writer, corpus_fps = exporter.writer, inputs.data.footage.fps
    logger.info(
        f"{count:,} samples of {min(count, len(inputs.pairs)):,} pairs as {writer.format}, "
        f"at {writer.fps:g} frames a second; {len(exporter):,} are still to write"
    )
    if writer.format in ("frames", "npy") and writer.fps != corpus_fps:
        logger.warning(
            f"--format {writer.format} stores no frame rate, and the export's {writer.fps:g} "
            f"differs from the corpus's {corpus_fps:g}"
        )
    size, free_bytes = exporter.estimate_remaining_bytes(), exporter.directory.get_free_bytes()
    logger.info(f"estimated size: {_format_bytes(size)}, with {_format_bytes(free_bytes)} free")
    if dry_run:
        return None
    if FREE_SPACE_FACTOR * size > free_bytes:
        raise SltError(
            f"{output_directory} has {_format_bytes(free_bytes)} free, and needs "
            f"{_format_bytes(FREE_SPACE_FACTOR * size)}; lower --count, or choose an --output on "
            "another disk"
        )
    exporter.write_samples()
    return output_directory / tables.CORPUS_FILENAME


class Exporter:
    """An iterable of the samples that are not written yet."""

    def __init__(
        self,
        inputs: ExportInputs,
        output_directory: Path,
        count: int,
        seed: int,
        sample_format: str | None,
        job_count: int,
    ) -> None:
        self.count, self._job_count = count, job_count
        data, clips = inputs.data, inputs.data.read_clips("train")
        entries = read_entries(inputs.bank_directory)
        landmarks: dict[Clip, Path] = {}
        self.writer = SampleWriter.from_inputs(inputs, clips + entries, sample_format)
        if self.writer.tracker:
            entry_cache = inputs.bank_directory / EXTRACTION_DIRECTORY
            landmarks |= _get_landmark_paths(data, clips, data.features, job_count)
            landmarks |= _get_landmark_paths(data, entries, entry_cache, job_count)
        self.samples = SampleGenerator(inputs, seed, landmarks)
        # Another release, or another NumPy, may draw other samples from the same seed.
        first_epoch_spans = (
            f"{span.clip.id} {span.start}"
            for sample in self.samples.iterate_samples(SAMPLES_PER_EPOCH)
            for span in sample.spans
        )
        settings = {
            "method": inputs.name,
            "format": self.writer.format,
            "seed": seed,
            "draw": inputs.draw,
            "fps": self.writer.fps,
            "footage": asdict(data.footage),
            "simulated": data.simulated,
            **inputs.digests,
            "random sequence": hash_lines(first_epoch_spans),
        }
        self.directory = ExportDirectory(output_directory, settings)
        self.directory.check_compatibility()
        self._remaining_count, last_number = count, 0
        prefix, suffix = self.samples.prefix, self.writer.suffix
        for number in self.directory.iterate_sample_numbers(prefix, suffix):
            self._remaining_count -= 1
            last_number = max(last_number, number)
        if last_number > count:
            raise SltError(
                f"{output_directory} holds samples up to number {last_number}; give --count "
                f"{last_number} or more, or choose another --output"
            )

    def __len__(self) -> int:
        return self._remaining_count

    def __iter__(self) -> Iterator[ExportSample]:
        for sample in self.samples.iterate_samples(self.count):
            if not (self.directory.path / self._get_media_path(sample)).exists():
                yield sample

    def estimate_remaining_bytes(self) -> int:
        """Return the disk space that the remaining samples and the tables will take."""
        if not self._remaining_count:
            return TABLE_BYTES_PER_SAMPLE * self.count
        byte_count = frame_count = 0
        for sample in self.samples.iterate_samples(min(SIZE_ESTIMATE_SAMPLE_COUNT, self.count)):
            with tempfile.TemporaryDirectory() as directory:
                self.writer.write_sample(sample, Path(directory, "sample"))
                for path in Path(directory).rglob("*"):
                    block_count = math.ceil(path.stat().st_size / DISK_BLOCK_BYTES)
                    byte_count += block_count * DISK_BLOCK_BYTES
            frame_count += sample.frame_count
        lengths = [
            sample.frame_count
            for sample in self.samples.iterate_samples(min(10 * SAMPLES_PER_EPOCH, self.count))
        ]
        bytes_per_sample = byte_count / frame_count * sum(lengths) / len(lengths)
        return round(bytes_per_sample * self._remaining_count) + TABLE_BYTES_PER_SAMPLE * self.count

    def write_samples(self) -> None:
        staging_directory, get_path = self.directory.staging_directory, self._get_media_path
        iterate_samples = partial(self.samples.iterate_samples, self.count)
        with self.directory.open_transaction(self.count):
            write_sample = partial(_write_sample, self.writer, self.directory)
            remaining = cast(Sequence[ExportSample], self)  # run_jobs only counts and iterates
            if failures := run_jobs(write_sample, remaining, self._job_count, "exporting"):
                raise SltError(
                    f"{next(iter(failures.values()))}; {len(failures):,} samples failed, and the "
                    "others are kept for the next run"
                )
            corpus_path = staging_directory / tables.CORPUS_FILENAME
            tables.write_corpus_table(corpus_path, iterate_samples(), get_path)
            tables.write_span_table(staging_directory / tables.SPANS_FILENAME, iterate_samples())
            if self.writer.format == "frames":
                labels_path = staging_directory / tables.LABELS_FILENAME
                tables.write_labels(labels_path, iterate_samples(), get_path)

    def _get_media_path(self, sample: ExportSample) -> str:
        return f"{CLIPS_DIRECTORY}/{sample.id}{self.writer.suffix}"


def _get_landmark_paths(
    data: DataDirectory, clips: list[Clip], cache_directory: Path, job_count: int
) -> dict[Clip, Path]:
    """Return the cached landmarks of each video clip, tracking those that stage 2 did not keep."""
    video_clips = select_video_clips(clips)
    if not video_clips:
        return {}
    tracker = restore_tracker(FeatureStore(data.get_store_path("train")).settings)
    paths, failures = track_clips(video_clips, data.footage, cache_directory, job_count, tracker)
    if failures:
        raise SltError(next(iter(failures.values())))
    return paths


def _write_sample(writer: SampleWriter, directory: ExportDirectory, sample: ExportSample) -> None:
    name = sample.id + writer.suffix
    writer.write_sample(sample, directory.staging_directory / name)
    (directory.staging_directory / name).rename(directory.path / CLIPS_DIRECTORY / name)


def _format_bytes(size: float) -> str:
    return tqdm.format_sizeof(size, "B")

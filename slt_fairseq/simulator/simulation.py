"""Simulates a corpus, from the built-in language or from tables of gloss sequences."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.errors import SltError
from slt_fairseq.files import compute_sha256
from slt_fairseq.simulator.clip_specs import generate_clip_specs, generate_gloss_text_pairs
from slt_fairseq.simulator.corpus_writer import TABLE_FILENAMES, write_corpus
from slt_fairseq.simulator.language import generate_gloss_sequences, translate_glosses
from slt_fairseq.simulator.signer import Simulator
from slt_fairseq.simulator.tables import assign_frame_counts, read_clip_spec_tables

logger = logging.getLogger(__name__)

DEFAULT_COUNTS = {"train": 400, "dev": 100, "test": 200, "pairs": 3000, "monolingual": 3000}
MIN_COUNTS = {"signers": 1, "train": 1, "dev": 0, "test": 0, "pairs": 0, "monolingual": 0}
MAX_MONOLINGUAL_COUNT = 1_000_000
VALID_VIDEO_SIZES = range(16, 1025, 2)  # H.264 needs even dimensions


@dataclass(frozen=True)
class SimulationOptions:
    """The options of `slt simulate`. Error messages name them by their flags."""

    seed: int = 1
    difficulty: float = 1.0
    signer_count: int = 4
    counts: Mapping[str, int] = field(default_factory=dict)  # overrides `DEFAULT_COUNTS`
    tables: Sequence[Path] = ()  # if empty, sentences come from the built-in language
    lengths_table: Path | None = None
    video_size: int | None = None  # None writes poses

    def __post_init__(self) -> None:
        for name, value in {"signers": self.signer_count, **self.counts}.items():
            if value < MIN_COUNTS[name]:
                raise SltError(f"--{name} must be at least {MIN_COUNTS[name]}, not {value}")
        if self.video_size not in (None, *VALID_VIDEO_SIZES):
            raise SltError(
                f"--video-size must be an even number from {VALID_VIDEO_SIZES[0]} to "
                f"{VALID_VIDEO_SIZES[-1]}, not {self.video_size}"
            )
        if self.lengths_table and not self.tables:
            raise SltError("--lengths gives the lengths of a table's clips; add --table or drop it")
        if self.counts and self.tables:
            name = next(iter(self.counts))
            raise SltError(f"--{name} applies only to the built-in language; drop it or --table")
        if self.counts.get("monolingual", 0) > MAX_MONOLINGUAL_COUNT:
            raise SltError(f"--monolingual must be at most {MAX_MONOLINGUAL_COUNT}")


class SimulationCounts(NamedTuple):
    clip_count: int
    frame_count: int


def simulate_corpus(
    output_directory: Path, options: SimulationOptions, job_count: int = 1
) -> SimulationCounts:
    """Write the clips and tables to `output_directory`. `job_count` processes render videos."""
    try:
        simulator = Simulator(options.seed, options.difficulty)
    except ValueError as error:
        raise SltError(f"--{error}") from None

    settings: dict[str, int | str] = {"signers": options.signer_count}
    pairs, monolingual = None, None
    if options.tables:
        output_paths = [output_directory.resolve() / name for name in TABLE_FILENAMES]
        for table in filter(None, [*options.tables, options.lengths_table]):
            if table.resolve() in output_paths:
                raise SltError(f"the output would replace {table}; choose another --output")
        specs = read_clip_spec_tables(options.tables, options.signer_count)
        if options.lengths_table:
            specs = assign_frame_counts(specs, options.lengths_table)
            settings["lengths_sha256"] = compute_sha256(options.lengths_table)
        if all(spec.n_frames is None for spec in specs):
            logger.info("--table gives no n_frames, so the clips take their natural lengths")
        settings["table_sha256"] = " ".join(map(compute_sha256, options.tables))
    else:
        counts = {**DEFAULT_COUNTS, **options.counts}
        settings = {**counts, **settings}
        specs = generate_clip_specs(options.seed, counts, options.signer_count)
        pairs = generate_gloss_text_pairs(options.seed, counts["pairs"], specs)
        clip_sequences = [spec.glosses for spec in specs]
        sequences = generate_gloss_sequences(options.seed, "monolingual", clip_sequences)
        monolingual = list(map(translate_glosses, islice(sequences, counts["monolingual"])))

    frame_count = write_corpus(
        output_directory,
        simulator,
        specs,
        pairs,
        monolingual,
        settings,
        options.video_size,
        job_count,
    )
    return SimulationCounts(len(specs), frame_count)

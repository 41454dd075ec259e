"""Specifications of the clips to simulate, from the built-in language or a user's table."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from slt_fairseq.errors import SltError
from slt_fairseq.simulator.language import (
    GlossSequence,
    generate_gloss_sequences,
    translate_glosses,
)
from slt_fairseq.simulator.seeds import compute_stable_hash
from slt_fairseq.simulator.signer import FPS
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import TableRow, read_table

MAX_MINUTES = 10
MAX_FRAMES = MAX_MINUTES * 60 * FPS
MAX_GLOSSES = 1000

# Spreadsheets and data frames may write 75 as 75.0. But 1.000 could be one or a thousand.
_INTEGER_PATTERN = re.compile(r"(\d{1,18})(?:[.,]00?)?")


@dataclass(frozen=True)
class ClipSpec:
    """One clip to simulate."""

    id: str
    split: str
    signer: str
    glosses: GlossSequence
    text: str
    n_frames: int | None = None


def _format_signer_name(index: int, signer_count: int) -> str:
    return f"signer{index % signer_count + 1}"


def generate_clip_specs(
    seed: int, split_sizes: Mapping[str, int], signer_count: int
) -> list[ClipSpec]:
    """Return `split_sizes[split]` clips for train, dev and test, all with distinct sentences."""
    sequences = generate_gloss_sequences(seed, "clips")
    # Test and dev are sampled first, so that they are independent of the size of train.
    sequences_by_split = {
        split: _collect_sentences(sequences, split_sizes[split], split)
        for split in ("test", "dev", "train")
    }
    return [
        ClipSpec(
            id=f"{split}-{index + 1:05}",
            split=split,
            signer=_format_signer_name(index, signer_count),
            glosses=glosses,
            text=translate_glosses(glosses),
        )
        for split in reversed(sequences_by_split)
        for index, glosses in enumerate(sequences_by_split[split])
    ]


def generate_gloss_text_pairs(
    seed: int, count: int, specs: list[ClipSpec]
) -> list[tuple[str, str]]:
    """Return `count` pairs that are in none of `specs`, and use only the glosses of train."""
    train_glosses = {gloss for spec in specs if spec.split == "train" for gloss in spec.glosses}
    sequences = generate_gloss_sequences(
        seed, "pairs", [spec.glosses for spec in specs], train_glosses
    )
    return [
        (" ".join(glosses), translate_glosses(glosses))
        for glosses in _collect_sentences(sequences, count, "pairs")
    ]


def _collect_sentences(
    sequences: Iterator[GlossSequence], count: int, option: str
) -> list[GlossSequence]:
    sentences = list(islice(sequences, count))
    if len(sentences) < count:
        hint = ", or raise --train so that more signs are known" if option == "pairs" else ""
        raise SltError(
            f"found only {len(sentences)} new sentences of {count}; lower --{option}{hint}"
        )
    return sentences


def read_clip_specs(path: Path, signer_count: int) -> list[ClipSpec]:
    """Read a table with `gloss`. A missing id or signer is derived from the row's cells."""
    specs, lines_by_id = [], dict[str, int]()
    counts_by_hash = Counter[int]()
    for row in read_table(path, ["gloss"]):
        clip_id, split, signer, gloss, text = (
            clean_text(row[column]) for column in ("id", "split", "signer", "gloss", "text")
        )
        glosses = tuple(gloss.split())
        if not glosses:
            raise row.build_error("the gloss is empty")
        if len(glosses) > MAX_GLOSSES:
            raise row.build_error(f"{len(glosses)} glosses; a clip can hold up to {MAX_GLOSSES}")
        n_frames = parse_frame_count(row, len(glosses))
        if not clip_id:
            content_hash = compute_stable_hash(split, signer, gloss, text, n_frames or 0)
            counts_by_hash[content_hash] += 1
            clip_id = f"{content_hash:016x}-{counts_by_hash[content_hash]}"
        if lines_by_id.setdefault(clip_id, row.line) != row.line:
            raise row.build_error(f"the id {clip_id} is already on line {lines_by_id[clip_id]}")
        signer = signer or _format_signer_name(compute_stable_hash(clip_id), signer_count)
        specs.append(ClipSpec(clip_id, split, signer, glosses, text, n_frames))
    if not specs:
        raise SltError(f"{path} has no rows below its header")
    return specs


def parse_frame_count(row: TableRow, gloss_count: int) -> int | None:
    cell = clean_text(row["n_frames"])
    if not cell:
        return None
    match = _INTEGER_PATTERN.fullmatch(cell)
    n_frames = int(match[1]) if match else 0
    if n_frames < 1:
        raise row.build_error(f"n_frames is {cell!r}; give a positive whole number, in digits only")
    if n_frames < gloss_count:
        raise row.build_error(
            f"n_frames is {n_frames}, but each of {gloss_count} glosses needs a frame"
        )
    if n_frames > MAX_FRAMES:
        raise row.build_error(
            f"n_frames is {n_frames}; a clip can last up to {MAX_FRAMES} frames "
            f"({MAX_MINUTES} minutes)"
        )
    return n_frames

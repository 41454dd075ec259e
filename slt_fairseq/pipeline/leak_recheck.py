"""Applies the current leak checks to the finished steps of an earlier release's workdir.

A step is invalidated only if its output leaks, so nothing else is trained again.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from slt_fairseq.corpus.catalog import is_custom_table
from slt_fairseq.corpus.data_directory import DataDirectory, write_copies
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.corpus.overlaps import check_overlaps
from slt_fairseq.corpus.reader_types import Corpus
from slt_fairseq.errors import SltError
from slt_fairseq.features.duplicates import find_duplicate_clips
from slt_fairseq.sentences import monolingual, pairs, paraphrases
from slt_fairseq.sentences.leaks import LeakDetector
from slt_fairseq.text.table import read_table
from slt_fairseq.workdir.step_record import STEP_FILE, StepRecord, invalidate_step, parse_flags


def recheck_media(workdir: Path) -> Iterator[str]:
    """Invalidate the steps that copies affect, and yield a message for each. Writes copies.tsv."""
    record = StepRecord.load(workdir / "data")
    if not (record and record.finished):
        return
    try:
        data = DataDirectory(workdir / "data")
        corpus = Corpus({split: data.read_clips(split) for split in SPLITS})
    except SltError, FileNotFoundError:
        return  # an output is missing, so stage 1 runs again

    flags = parse_flags(record.commands[0])
    corpus.locations = {clip.id: f"clip {clip.id}" for clip in corpus.clips}
    with suppress(SltError):  # if the corpus has moved, stage 1 runs again
        corpus.own_split = is_custom_table(workdir / flags["--corpus"], data.corpus)
    try:
        check_overlaps(corpus)
    except SltError:
        invalidate_step(data.path, record)
        yield "data: two splits share footage, so the corpus is prepared again"
    write_copies(data.path, corpus.copies)
    if any(find_duplicate_clips(data, split) for split in SPLITS[1:]):
        for directory, record in _find_finished_steps(workdir.glob(f"exp/*/model/{STEP_FILE}")):
            invalidate_step(directory, record)
            yield f"{directory}: its model card lacks the scores without copies of training clips"


def recheck_text(workdir: Path) -> Iterator[str]:
    """Invalidate the pools that leak, and yield a message for each. Needs a finished stage 1."""
    yield from _recheck_pools(workdir, DataDirectory(workdir / "data"))


def _recheck_pools(workdir: Path, data: DataDirectory) -> Iterator[str]:
    if not (steps := list(_find_finished_steps(workdir.glob(f"dump/**/{STEP_FILE}")))):
        return
    check = LeakDetector.from_data(data)
    for directory, record in steps:
        from_train: set[str] = set()
        match record.commands[0]:
            case ["slt", "select", *_]:
                sentences = set(monolingual.read_sentences(directory))
            case ["slt", "paraphrases", *_]:
                by_clip = paraphrases.read_paraphrases(directory)
                sentences = set(chain.from_iterable(by_clip.values()))
            case ["slt", "pairs", *arguments]:
                sentences = {pair.text for pair in pairs.read_pairs(directory)[0]}
                table = parse_flags(arguments).get("--recombined")
                if table and (workdir / table).exists():
                    rows = read_table(workdir / table, ["text"], ours=True)
                    from_train = sentences & {check.style.normalize(row["text"]) for row in rows}
                pairs.write_sentences_from_train(directory, sorted(from_train))
            case _:
                continue
        if leaks := check.find_leaks_in_pool(sentences, from_train):
            replace(record, finished=False).save(directory)
            yield (
                f"{directory}: contains {len(leaks):,} dev or test sentences that an earlier "
                "release let pass, so it is filtered again and its models are trained again"
            )


def _find_finished_steps(record_paths: Iterable[Path]) -> Iterator[tuple[Path, StepRecord]]:
    for directory in sorted(path.parent for path in record_paths):
        record = StepRecord.load(directory)
        if record and record.finished and all((directory / n).exists() for n in record.outputs):
            yield directory, record

"""Writes the result of discovery as a data directory."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import yaml

from slt_fairseq.corpus.data_directory import (
    CONFIG_FILE,
    GLOSS_VOCABULARY_FILE,
    REJECTED_FILE,
    TEXT_VOCABULARY_FILE,
    DataDirectory,
    write_copies,
)
from slt_fairseq.corpus.manifest import Clip, write_manifest
from slt_fairseq.corpus.summary import SUMMARY_FILE
from slt_fairseq.discovery.summary import (
    LEXICON_COLUMNS,
    LEXICON_FILE,
    WORD_SEPARATOR,
)
from slt_fairseq.files import copy_file, write_text
from slt_fairseq.signs.spotted import SPOTTED_COLUMNS, SPOTTED_FILE
from slt_fairseq.text.table import write_table
from slt_fairseq.text.vocabulary import Vocabulary


class SpottedSign(NamedTuple):
    gloss: str
    start: int  # frames
    end: int
    confidence: float


class DiscoveredGlosses(NamedTuple):
    """The signs of each clip without given glosses, by id, and the words of each gloss."""

    train: Mapping[str, Sequence[SpottedSign]]
    dev: Mapping[str, Sequence[SpottedSign]]
    words: Mapping[str, Sequence[str]]


def write_discovered_data(
    data: DataDirectory,
    clips: Mapping[str, Sequence[Clip]],
    glosses: DiscoveredGlosses,
    output_directory: Path,
) -> None:
    """Write a copy of `data` in which the train and dev `clips` have the discovered `glosses`."""
    train = _add_glosses(clips["train"], glosses.train)
    write_manifest(output_directory / "train.tsv", train)
    vocabulary = Vocabulary.from_glosses(clip.gloss for clip in train)
    dev_signs = {
        clip_id: [sign for sign in signs if sign.gloss in vocabulary.ids]
        for clip_id, signs in glosses.dev.items()
    }
    write_manifest(output_directory / "dev.tsv", _add_glosses(clips["dev"], dev_signs))
    write_manifest(output_directory / "test.tsv", clips["test"])
    vocabulary.save(output_directory / GLOSS_VOCABULARY_FILE)
    write_copies(output_directory, sorted(data.read_copies()))
    for name in (REJECTED_FILE, SUMMARY_FILE, TEXT_VOCABULARY_FILE):
        if (data.path / name).exists():
            copy_file(data.path / name, output_directory / name)
    _write_sign_tables(glosses, output_directory)

    config = yaml.safe_load((data.path / CONFIG_FILE).read_bytes())
    if (output_directory / config["features"]).resolve() != data.features.resolve():
        config["features"] = os.path.relpath(data.features.resolve(), output_directory.resolve())
    config["discovered_glosses"] = True
    content = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    write_text(output_directory / CONFIG_FILE, content)


def _add_glosses(clips: Sequence[Clip], signs: Mapping[str, Sequence[SpottedSign]]) -> list[Clip]:
    return [
        replace(clip, gloss=clip.gloss or " ".join(sign.gloss for sign in signs.get(clip.id, ())))
        for clip in clips
    ]


def _write_sign_tables(glosses: DiscoveredGlosses, output_directory: Path) -> None:
    rows, confidences = [], defaultdict(list)
    for clip_id, signs in glosses.train.items():
        for gloss, start, end, confidence in signs:
            rows.append((clip_id, gloss, start, end, f"{confidence:.3f}"))
            confidences[gloss].append(confidence)
    write_table(output_directory / SPOTTED_FILE, SPOTTED_COLUMNS, rows)
    entries = (
        (gloss, WORD_SEPARATOR.join(glosses.words[gloss]), len(values), f"{fmean(values):.3f}")
        for gloss, values in sorted(confidences.items(), key=lambda item: (-len(item[1]), item[0]))
    )
    write_table(output_directory / LEXICON_FILE, LEXICON_COLUMNS, entries)

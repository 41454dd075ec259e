"""Runs discovery on a data directory, and decides whether it found anything."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from slt_fairseq.corpus.data_directory import CONFIG_FILE, DataDirectory
from slt_fairseq.corpus.manifest import SPLITS, Clip
from slt_fairseq.discovery.output import DiscoveredGlosses, write_discovered_data
from slt_fairseq.discovery.renaming import rename_glosses
from slt_fairseq.discovery.summary import DiscoverySummary
from slt_fairseq.errors import SltError
from slt_fairseq.files import check_input_not_overwritten
from slt_fairseq.signs.boundary_table import KnownSign, read_known_signs

MIN_TRAIN_CLIP_COUNT = 100
MIN_TRAIN_SENTENCE_COUNT = 20  # distinct ones
MIN_DEV_SENTENCE_COUNT = 3  # with fewer, no result reaches MAX_P_VALUE
MAX_TESTED_CLIP_COUNT = 2000  # of dev; keeps the test's time linear in the size of train
MAX_P_VALUE = 0.005
MIN_DEV_ACCURACY = 0.7  # a large dev split makes a useless spotter significant
MIN_GLOSSED_FRACTION = 0.5  # of the training clips without given glosses

_NO_GLOSSES = DiscoveredGlosses({}, {}, {})


def discover_glosses(
    data_path: Path,
    output_directory: Path,
    seed: int = 1,
    ignore_given: bool = False,
    cpu: bool = False,
    boundary_table: Path | None = None,
) -> DiscoverySummary:
    """Write `output_directory`: the data directory `data_path`, with discovered glosses.

    They are named after the signs of `boundary_table` on which they are spotted.
    """
    data = DataDirectory(data_path)
    check_input_not_overwritten(data.path / CONFIG_FILE, output_directory / CONFIG_FILE)
    if (output_directory / CONFIG_FILE).exists() and not (
        DataDirectory(output_directory).has_discovered_glosses
    ):
        raise SltError(f"{output_directory} was written by slt prepare; choose another --output")
    if data.has_discovered_glosses:
        raise SltError(f"{data.path} already has discovered glosses; give slt prepare's directory")
    if data.feats == "gloss":
        raise SltError(f"{data.path} has feats=gloss, but discovery needs poses, features or video")
    clips = {split: data.read_clips(split) for split in SPLITS}
    if ignore_given:
        clips = {split: [replace(c, gloss="") for c in items] for split, items in clips.items()}
    known = read_known_signs(boundary_table, data) if boundary_table else {}
    if reason := _find_obstacle(clips, data.read_copies()):
        summary, glosses = DiscoverySummary(found=False, reason=reason, seed=seed), _NO_GLOSSES
    else:
        summary, glosses = _learn_glosses(data, clips, known, seed, cpu)
    write_discovered_data(data, clips, glosses, output_directory)
    summary.save(output_directory)
    return summary


def _find_obstacle(clips: Mapping[str, Sequence[Clip]], copies: set[str]) -> str | None:
    """Return why discovery cannot be tried, or None."""
    if all(clip.gloss for split in ("train", "dev") for clip in clips[split]):
        return "Every clip already has glosses; --ignore-given discovers them anyway."
    dev_texts = {clip.text for clip in clips["dev"] if clip.id not in copies}
    train_texts = {clip.text for clip in clips["train"]}
    for count, min_count, name in (
        (len(clips["train"]), MIN_TRAIN_CLIP_COUNT, "training clips"),
        (len(train_texts), MIN_TRAIN_SENTENCE_COUNT, "distinct training sentences"),
        (len(dev_texts), MIN_DEV_SENTENCE_COUNT, "distinct dev sentences"),
    ):
        if count < min_count:
            return f"Discovery needs at least {min_count} {name}, and the corpus has {count}."
    return None


def _learn_glosses(
    data: DataDirectory,
    clips: Mapping[str, Sequence[Clip]],
    known: Mapping[str, Sequence[KnownSign]],
    seed: int,
    cpu: bool,
) -> tuple[DiscoverySummary, DiscoveredGlosses]:
    from slt_fairseq.discovery.learner import GlossLearner  # loads torch
    from slt_fairseq.discovery.split import load_splits
    from slt_fairseq.discovery.units import select_candidates

    train, dev = load_splits(data, clips["train"], clips["dev"])
    candidates = select_candidates(train.sentences)
    copies = data.read_copies()
    independent = [index for index, clip in enumerate(dev.clips) if clip.id not in copies]
    if not candidates.unit_count or not independent:
        cause = "No word recurs in the training text" if independent else "No dev clip has a signer"
        reason = f"{cause}, so discovery was not tried."
        return DiscoverySummary(found=False, reason=reason, seed=seed), _NO_GLOSSES
    tested = np.random.default_rng(seed).permutation(independent)[:MAX_TESTED_CLIP_COUNT]
    learner = GlossLearner(train, dev.select_clips(np.sort(tested)), candidates, seed, cpu)
    accuracy, p_value = learner.train_and_test()
    evidence = (
        f"on dev, a clip's own sentence fits it better than another in {100 * accuracy:.0f} % of "
        f"comparisons (chance is 50 %, p = {p_value:.2g})"
    )
    reason = f"No signs were found: {evidence}."
    summary = DiscoverySummary(
        found=False, reason=reason, seed=seed, dev_accuracy=accuracy, p_value=p_value
    )
    if p_value > MAX_P_VALUE or accuracy < MIN_DEV_ACCURACY:
        return summary, _NO_GLOSSES

    given_glosses = {gloss for clip in clips["train"] for gloss in clip.gloss.split()}
    glosses = rename_glosses(learner.discover_glosses(dev), known, given_glosses)
    signs = [sign for clip_signs in glosses.train.values() for sign in clip_signs]
    clip_count = sum(map(bool, glosses.train.values()))
    unglossed_count = sum(not clip.gloss for clip in clips["train"])
    if clip_count < MIN_GLOSSED_FRACTION * unglossed_count:
        reason = f"Signs were found in only {clip_count:,} of {unglossed_count:,} training clips."
        return summary.model_copy(update={"reason": reason}), _NO_GLOSSES
    gloss_count = len({sign.gloss for sign in signs})
    result = f"{gloss_count:,} signs in {clip_count:,} training clips"
    update = {
        "found": True,
        "reason": f"Found {result if unglossed_count else 'glosses for dev'}: {evidence}.",
        "gloss_count": gloss_count,
        "sign_count": len(signs),
        "clip_count": clip_count,
    }
    return summary.model_copy(update=update), glosses

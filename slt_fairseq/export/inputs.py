"""Loads the pairs, bank and features that an experiment's synthetic samples are assembled from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from slt_fairseq.corpus.data_directory import CONFIG_FILE, DataDirectory
from slt_fairseq.errors import SltError, format_suggestion
from slt_fairseq.export.step_checks import load_current_record
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.sentences.pairs import KEPT_FILE, GlossTextPair, read_pairs
from slt_fairseq.signs.bank import SIGNS_FILE, SignInstance, read_spans
from slt_fairseq.signs.dictionary.stored import FEATURES_FILE, extend_store, has_dictionary
from slt_fairseq.workdir.experiment import ExperimentSettings
from slt_fairseq.workdir.migration import load_experiments
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import parse_flags

FEATURES_STAGE, BANK_STAGE, PAIRS_STAGE = 2, 4, 6


class SyntheticPairs(NamedTuple):
    """An experiment's filtered pairs. Directories are relative to the workdir."""

    directory: Path
    pairs: list[GlossTextPair]
    draw: str
    bank_directory: Path | None  # None if the samples are blank, or the model reads glosses
    data_directory: str


def load_synthetic_pairs(workdir: Path, name: str, settings: ExperimentSettings) -> SyntheticPairs:
    """Return the pairs of the experiment `name`. Raise SltError if it has no up-to-date ones."""
    if "synthetic" not in settings.parents:
        reason = "it trains on the real clips alone"
        if paraphrases := settings.parents.get("paraphrases"):
            reason = f"it gives the real clips new sentences, which are in {paraphrases}"
        raise SltError(f"{name} has no synthetic samples: {reason}")
    directory = Path(settings.parents["synthetic"])
    record = load_current_record(workdir, directory, PAIRS_STAGE)
    pairs, draw = read_pairs(workdir / directory)
    if not pairs:
        raise SltError(f"{name} has no synthetic samples: its corpus gave no new pairs")
    bank = parse_flags(record.commands[-1]).get("--bank")
    return SyntheticPairs(
        directory, pairs, draw, Path(bank) if bank else None, settings.data_directory
    )


@dataclass(frozen=True)
class ExportInputs:
    name: str  # of the experiment
    data: DataDirectory
    store: FeatureStore
    pairs: list[GlossTextPair]
    draw: str
    signs: list[SignInstance]  # every row of the bank, rests included
    bank_directory: Path
    digests: dict[str, str]  # of the files that determine the samples, by path

    @classmethod
    def from_workdir(cls, workdir: Path, method: str, tag: str) -> Self:
        """Load the inputs of the experiment with `method` and `tag`, whose media are unchanged."""
        data = DataDirectory(workdir / "data")
        if data.feats == "gloss":
            raise SltError(f"{workdir} has --feats gloss, and so no signs to cut and export")
        experiments = load_experiments(workdir)
        name = _find_experiment(workdir, experiments, method, tag)
        synthetic = load_synthetic_pairs(workdir, name, experiments[name])
        return cls.from_pairs(workdir, name, synthetic, check_media=True)

    @classmethod
    def from_pairs(
        cls, workdir: Path, name: str, synthetic: SyntheticPairs, *, check_media: bool = False
    ) -> Self:
        """Load the bank and the features for the `synthetic` pairs of the experiment `name`."""
        if (bank := synthetic.bank_directory) is None:
            is_blank = synthetic.draw == "blank"
            reason = "its samples are blank" if is_blank else "its model reads glosses"
            raise SltError(f"{name} has no signs to export: {reason}")
        data = DataDirectory(workdir / synthetic.data_directory)
        features = Path(os.path.relpath(data.features, workdir))
        load_current_record(workdir, features, FEATURES_STAGE, check_media=check_media)
        # The bank's record has the store's digest, so the store need not be hashed again.
        known_inputs = load_current_record(workdir, bank, BANK_STAGE, check_media=check_media).inputs
        paths = [
            Path(synthetic.data_directory, CONFIG_FILE),
            features / "train.h5",
            bank / SIGNS_FILE,
            synthetic.directory / KEPT_FILE,
            *[bank / FEATURES_FILE] * has_dictionary(workdir / bank),
        ]
        return cls(
            name,
            data,
            extend_store(FeatureStore(data.get_store_path("train")), workdir / bank),
            synthetic.pairs,
            synthetic.draw,
            read_spans(workdir / bank),
            workdir / bank,
            {
                path: StepInput.from_path("file", path, workdir, known_inputs).digest
                for path in map(str, paths)
            },
        )


def _find_experiment(
    workdir: Path, experiments: Mapping[str, ExperimentSettings], method: str, tag: str
) -> str:
    """Return the name of the translator that has `method` and `tag`."""
    translators = {name: each for name, each in experiments.items() if each.task == "translation"}
    for name, settings in translators.items():
        if (settings.method, settings.tag) == (method, tag):
            return name
    tags = [settings.tag for settings in translators.values() if settings.method == method]
    if tags:
        hint = f"; it has {' and '.join(f'--tag {each}' if each else 'no --tag' for each in tags)}"
    else:
        hint = format_suggestion(method, [settings.method for settings in translators.values()])
    options = f"--method {method}" + (f" --tag {tag}" if tag else "")
    raise SltError(
        f"{workdir} has no such experiment; run the recipe through stage {PAIRS_STAGE} with "
        f"{options}{hint}"
    )

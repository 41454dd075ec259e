"""One experiment of a workdir: its settings, outputs, scores and packed model."""

from functools import cached_property
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.export.step_checks import load_current_record
from slt_fairseq.metrics.api import Scores
from slt_fairseq.metrics.tables import join_tables
from slt_fairseq.report.report_data import EVALUATION_SPLITS
from slt_fairseq.report.scoring import HYPOTHESES_FILE, score_hypotheses, serialize_scores
from slt_fairseq.results.corpus import Alignments, WorkdirCorpus
from slt_fairseq.results.samples import SampleReader, SyntheticSample
from slt_fairseq.workdir.experiment import ExperimentSettings

_DECODING_STAGE_BY_TASK = {"recognition": 4, "glossing": 5, "translation": 11}
_PACKING_STAGE = 13


class Experiment:
    """A translator, recogniser or text-to-gloss model.

    A result that is missing or out of date raises SltError, which names the stage to run.
    """

    def __init__(self, workdir: Path, name: str, settings: ExperimentSettings) -> None:
        self.name, self.settings, self._workdir = name, settings, workdir
        self.directory = workdir / "exp" / name

    @cached_property
    def corpus(self) -> WorkdirCorpus:
        """The corpus with the glosses that this experiment uses, which may be discovered ones."""
        bank = self.settings.parents.get("bank")
        return WorkdirCorpus(self._data, Alignments(self._workdir, [Path(bank)] if bank else []))

    def get_hypotheses(self, split: str = "test") -> list[str]:
        """Return the output for each clip of `split`, in the order of `corpus[split]`."""
        self._check_decoded(split)
        manifest_path = self._data.get_manifest_path(split)
        return join_tables(self.directory / split / HYPOTHESES_FILE, manifest_path, ours=True)[0]

    def get_scores(self, split: str = "test") -> Scores:
        """Return the scores on `split`: of text for a translator, and otherwise of glosses."""
        outputs_glosses = self.settings.task != "translation"
        if outputs_glosses and self.settings.has_discovered_glosses:
            raise SltError(f"{self.name} has no scores: discovered glosses are no reference")
        self._check_decoded(split)
        _, variants = score_hypotheses(self._data, self.directory, split, glosses=outputs_glosses)
        return Scores.from_stored(serialize_scores(variants) | {"simulated": self._data.simulated})

    def get_sample(self, index: int) -> SyntheticSample:
        """Return a synthetic sample. Beyond the last pair, pairs repeat with newly drawn signs."""
        self._check_translator("synthetic samples")
        return self._sample_reader.get_sample(index)

    @property
    def model_directory(self) -> Path:
        """The packed model, which `Translator` and `slt translate` load."""
        self._check_translator("packed model")
        load_current_record(self._workdir, Path("exp", self.name, "model"), _PACKING_STAGE)
        return self.directory / "model"

    def __repr__(self) -> str:
        fields = self.settings.model_dump(include={"task", "method", "tag", "seed", "model"})
        details = ", ".join(f"{k}={v!r}" for k, v in fields.items() if v not in ("", None))
        return f"<Experiment {self.name}: {details}>"

    @cached_property
    def _data(self) -> DataDirectory:
        return DataDirectory(self._workdir / self.settings.data_directory)

    @cached_property
    def _sample_reader(self) -> SampleReader:
        return SampleReader(self._workdir, self.name, self.settings)

    def _check_translator(self, result_name: str) -> None:
        if self.settings.task != "translation":
            raise SltError(f"{self.name} has no {result_name}: it is not a translator")

    def _check_decoded(self, split: str) -> None:
        """Raise SltError unless the hypotheses for `split` are up to date."""
        if split not in EVALUATION_SPLITS:
            raise SltError(f"split must be {' or '.join(EVALUATION_SPLITS)}, got {split!r}")
        stage = _DECODING_STAGE_BY_TASK[self.settings.task]
        load_current_record(self._workdir, Path("exp", self.name, split), stage)

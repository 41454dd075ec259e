"""experiment.json: the settings of the experiment in one directory of exp/."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from slt_fairseq.files.validation import validate_stored
from slt_fairseq.workdir.step_record import EXPERIMENT_FILE as EXPERIMENT_FILE
from slt_fairseq.workdir.step_record import EXPERIMENT_FORMAT

type Task = Literal["translation", "recognition", "glossing"]


class ExperimentSettings(BaseModel):
    """A translator, recogniser or text-to-gloss model. Paths are relative to the workdir."""

    model_config = ConfigDict(frozen=True)

    task: Task
    method: str = ""  # empty unless the task is translation
    tag: str = ""
    seed: int | None = None  # None if an earlier release never started its training
    model: str = ""  # the value of --model; empty unless the task is translation
    sources: tuple[str, ...] = ()  # the sentence sources of its synthetic samples
    # What it is built on, by role: recognizer, glosser, bank, dictionary, synthetic, paraphrases,
    # init_model; discovery, if the run tried it; data, if that is not data/.
    parents: dict[str, str] = {}
    plugins: dict[str, str] = {}  # the SHA-256 of each plugin's source, by the plugin's name
    # The recipe's resolved options. None if migrated, since earlier releases did not store them.
    options: dict[str, str | int | bool | tuple[str, ...] | None] | None = None

    @property
    def data_directory(self) -> str:
        return self.parents.get("data", "data")

    @property
    def has_discovered_glosses(self) -> bool:
        return "data" in self.parents

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / EXPERIMENT_FILE
        return validate_stored(cls, EXPERIMENT_FORMAT.read_json(path), path)

    def save(self, directory: Path) -> None:
        EXPERIMENT_FORMAT.write_json(directory / EXPERIMENT_FILE, self.model_dump(mode="json"))

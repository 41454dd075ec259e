"""The files that `slt discover` adds to a data directory, and the schema of discovery.json."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from slt_fairseq.files import FileFormat
from slt_fairseq.files.validation import validate_stored

DISCOVERY_FORMAT = FileFormat("discovery", 1)
DISCOVERY_FILE = "discovery.json"
LEXICON_FILE = "lexicon.tsv"
LEXICON_COLUMNS = ("gloss", "words", "count", "confidence")
WORD_SEPARATOR = "|"


class DiscoverySummary(BaseModel):
    model_config = ConfigDict(frozen=True)

    found: bool
    reason: str  # one sentence for the user
    seed: int = 1
    gloss_count: int = 0  # rows of lexicon.tsv
    sign_count: int = 0  # rows of spotted.tsv
    clip_count: int = 0  # training clips with a discovered gloss
    # Of the test on dev; None if the corpus is too small to try.
    dev_accuracy: float | None = None  # how often a clip's sentence outscores a decoy
    p_value: float | None = None

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / DISCOVERY_FILE
        return validate_stored(cls, DISCOVERY_FORMAT.read_json(path), path)

    def save(self, directory: Path) -> None:
        DISCOVERY_FORMAT.write_json(directory / DISCOVERY_FILE, self.model_dump())

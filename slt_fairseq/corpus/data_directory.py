"""The data directory that fairseq's commands read: manifests, vocabularies and config.yaml."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import yaml
from pydantic import BaseModel, ConfigDict

from slt_fairseq.corpus.manifest import Clip, read_manifest, write_manifest
from slt_fairseq.corpus.reader_types import Corpus, VideoMetadata
from slt_fairseq.corpus.source_list import list_sources
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat, write_text
from slt_fairseq.files.validation import validate_stored
from slt_fairseq.text.scoring_conventions import ScoringConventions
from slt_fairseq.text.table import read_table, write_table
from slt_fairseq.text.vocabulary import TextVocabulary, Vocabulary

DATA_FORMAT = FileFormat("data", 1)
CONFIG_FILE = "config.yaml"
TEXT_VOCABULARY_FILE = "text.model"
GLOSS_VOCABULARY_FILE = "gloss.txt"
SOURCES_FILE = "sources.txt"
REJECTED_FILE = "rejected.tsv"
COPIES_FILE = "copies.tsv"  # the held-out clips whose media overlap those of a training clip
FEATURE_KINDS = ("pose", "rgb", "imported", "gloss")


class DataConfig(BaseModel):
    """The schema of config.yaml, in the order of its keys."""

    model_config = ConfigDict(frozen=True)

    corpus: str = "custom"
    lang: str
    feats: str = "imported"
    features: str  # the directory of the stores, relative to the data directory
    footage: VideoMetadata = VideoMetadata()
    simulated: bool
    conventions: ScoringConventions | None = None  # of a plugin's corpus, to score without it
    needs_y_scale: bool | None = None  # stored only if true; stage 2 then asks for --y_scale
    discovered_glosses: bool | None = None  # stored only if true, by slt discover


class DataDirectory:
    def __init__(self, path: Path | str, config_name: str = CONFIG_FILE) -> None:
        self.path = Path(path)
        config_path = self.path / config_name
        if not config_path.is_file():
            raise SltError(f"{config_path} does not exist; slt prepare (stage 1) writes it")
        try:
            stored = yaml.safe_load(config_path.read_bytes())
        except yaml.YAMLError as error:
            raise SltError(f"{config_path} is not valid YAML: {error}") from None
        DATA_FORMAT.check_header(stored, config_path)
        config = validate_stored(DataConfig, stored, config_path)
        self.lang = config.lang
        self.simulated = config.simulated
        self.features = self.path / config.features
        self.feats = config.feats
        self.corpus = config.corpus
        self.footage = config.footage
        self.conventions = config.conventions
        self.needs_y_scale = bool(config.needs_y_scale)
        self.has_discovered_glosses = bool(config.discovered_glosses)

    def get_manifest_path(self, split: str) -> Path:
        return self.path / f"{split}.tsv"

    def get_store_path(self, split: str) -> Path:
        return self.features / f"{split}.h5"

    def read_clips(self, split: str) -> list[Clip]:
        return read_manifest(self.get_manifest_path(split))

    def read_copies(self) -> set[str]:
        """Return the ids in copies.tsv, which earlier releases did not write."""
        path = self.path / COPIES_FILE
        return (
            {row["id"] for row in read_table(path, ["id"], ours=True)} if path.exists() else set()
        )

    @cached_property
    def text_vocabulary(self) -> TextVocabulary:
        return TextVocabulary.load(self.path / TEXT_VOCABULARY_FILE)

    @cached_property
    def gloss_vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.path / GLOSS_VOCABULARY_FILE)


def write_data_directory(
    path: Path, corpus: Corpus, config: DataConfig, vocabulary_kind: str, vocabulary_size: int
) -> DataDirectory:
    train = corpus.splits["train"]
    vocabulary = TextVocabulary.train(
        [clip.text for clip in train], vocabulary_kind, vocabulary_size
    )
    for clip in corpus.clips:
        if vocabulary.decode(vocabulary.encode(clip.text)) != clip.text:
            raise SltError(
                f"the vocabulary cannot encode the text of clip {clip.id}: {clip.text!r}"
            )

    vocabulary.save(path / TEXT_VOCABULARY_FILE)
    Vocabulary.from_glosses(clip.gloss for clip in train).save(path / GLOSS_VOCABULARY_FILE)
    for split, clips in corpus.splits.items():
        write_manifest(path / f"{split}.tsv", clips)
    write_copies(path, corpus.copies)
    sources = list_sources(corpus, workdir_marker=f"data/{TEXT_VOCABULARY_FILE}")
    write_text(path / SOURCES_FILE, "".join(f"{source}\n" for source in sources))
    config = config.model_copy(update={"needs_y_scale": corpus.needs_y_scale or None})
    stored = {**DATA_FORMAT.version_header, **config.model_dump(mode="json", exclude_none=True)}
    write_text(path / CONFIG_FILE, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))
    return DataDirectory(path)


def write_copies(directory: Path, ids: Iterable[str]) -> None:
    write_table(directory / COPIES_FILE, ["id"], ([clip_id] for clip_id in ids))

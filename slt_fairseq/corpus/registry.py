"""The registry of corpora. Built-in corpora and plugins' corpora are registered alike."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

from slt_fairseq.corpus.manifest import SPLITS, Clip
from slt_fairseq.corpus.reader_types import ALL_SPLITS_KEY, Corpus, CorpusReader, VideoMetadata
from slt_fairseq.errors import SltError
from slt_fairseq.registry import Registry
from slt_fairseq.text.scoring_conventions import ScoringConventions

CUSTOM_CORPUS = "custom"

type ClipFunction = Callable[[Path], Iterable[Clip] | Mapping[str, Iterable[Clip]]]


@dataclass(frozen=True)
class CorpusSpec:
    """A function from the `--corpus` path to clips, and the corpus's metadata.

    `read` returns a dict of clips by split (train, dev, test), or an iterable of clips, from which
    a split is drawn. Relative media paths start at the corpus's directory. The built-in corpora
    give a `CorpusReader` instead, which also receives the user's options.
    """

    read: ClipFunction | CorpusReader
    _: KW_ONLY
    lang: str = ""  # the default of --lang
    fps: float = 25.0  # of frame directories and arrays
    y_scale: float = 1.0  # the default of --y_scale
    frame_size: tuple[int, int] | None = None  # width and height, for coordinates in [0, 1]
    published: Mapping[str, int] = field(default_factory=dict)  # clip counts by split, or "all"
    conventions: ScoringConventions = field(default_factory=ScoringConventions)
    has_glosses: bool = True
    title: str = ""  # for messages; defaults to the registered name

    def __post_init__(self) -> None:
        count_keys = (*SPLITS, ALL_SPLITS_KEY)
        has_valid_counts = isinstance(self.published, Mapping) and all(
            key in count_keys and isinstance(count, int) for key, count in self.published.items()
        )
        has_valid_size = self.frame_size is None or (
            isinstance(self.frame_size, tuple | list)
            and [_is_positive_number(side) for side in self.frame_size] == [True, True]
        )
        for name, is_valid, expected in (
            ("read", callable(self.read) or isinstance(self.read, CorpusReader), "a function"),
            ("lang", isinstance(self.lang, str), "a language code"),
            ("fps", _is_positive_number(self.fps), "positive and finite"),
            ("y_scale", _is_positive_number(self.y_scale), "positive and finite"),
            ("frame_size", has_valid_size, "a positive width and height"),
            ("published", has_valid_counts, f"a dict of clip counts for {', '.join(count_keys)}"),
            ("conventions", isinstance(self.conventions, ScoringConventions), "ScoringConventions"),
        ):
            if not is_valid:
                raise SltError(f"CorpusSpec.{name} must be {expected}, got {getattr(self, name)!r}")

    @property
    def video_metadata(self) -> VideoMetadata:
        return VideoMetadata(float(self.fps), float(self.y_scale))

    def create_corpus(self) -> Corpus:
        """Return a `Corpus` with this metadata and no clips."""
        return Corpus(footage=self.video_metadata, published=dict(self.published))


CORPORA: Registry[CorpusSpec] = Registry("corpus")


def register_corpus(name: str, spec: CorpusSpec) -> CorpusSpec:
    """Make `spec` available as `--corpus_name NAME`, and return it."""
    if not isinstance(spec, CorpusSpec):
        raise SltError(f"register_corpus takes a CorpusSpec, got {type(spec).__name__}")
    return CORPORA.register(name, replace(spec, title=spec.title or name))


def _is_positive_number(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf

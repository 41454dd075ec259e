"""The interface of a corpus reader: its options and its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.corpus.manifest import SPLITS, Clip

ALL_SPLITS_KEY = "all"  # the key of a total over the splits


@dataclass(frozen=True)
class ReaderOptions:
    """The user's options. An empty string selects the reader's default."""

    feats: str = "pose"  # pose, rgb, imported or gloss; gloss needs no media
    split_by: str = ""  # the name of a published split, or the grouping key of a drawn split
    seed: int = 1  # of a drawn split
    has_external_media: bool = False  # the caller looks up each clip's media by id
    media: Path | None = None  # the path that the caller searches, if known

    @property
    def needs_media(self) -> bool:
        return self.feats != "gloss" and not self.has_external_media


@dataclass(frozen=True)
class VideoMetadata:
    """Properties of the video that its files do not store."""

    # Of frame directories and arrays. A stored int stays an int, since it enters cache keys.
    fps: int | float = 25.0
    y_scale: float = 1.0  # the factor that converts heights to the unit of widths
    mirrored: bool = False  # the frames are flipped horizontally


class RejectedClip(NamedTuple):
    id: str
    split: str  # empty if it has none
    reason: str
    media: str = ""  # set if the media caused the rejection


@dataclass
class Corpus:
    splits: dict[str, list[Clip]] = field(default_factory=lambda: {s: [] for s in SPLITS})
    rejected: list[RejectedClip] = field(default_factory=list)
    footage: VideoMetadata = VideoMetadata()
    published: dict[str, int] = field(default_factory=dict)  # clip counts by split, or "all"
    sources: list[Path] = field(default_factory=list)  # the files that it was read from
    notes: list[str] = field(default_factory=list)  # logged, and stored for the reports
    log_messages: list[str] = field(default_factory=list)  # logged only
    # Directories that were searched, and paths that would be read if they existed.
    watched_paths: list[Path] = field(default_factory=list, compare=False)
    # Directories of which a plugin may have read any file.
    source_directories: list[Path] = field(default_factory=list, compare=False)
    locations: dict[str, str] = field(default_factory=dict, compare=False)  # file and line, by id
    # By id, the columns of a table that name the clip's source video, with their values.
    recordings: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    own_split: bool = False  # the split is not a published one, so a leak is an error
    is_drawn: bool = False  # that split was drawn, not given
    copies: list[str] = field(default_factory=list)  # held-out ids that overlap a training clip
    needs_y_scale: bool = False  # its keypoints are fractions of a frame of unknown size

    @property
    def clips(self) -> list[Clip]:
        return [clip for clips in self.splits.values() for clip in clips]


@dataclass(frozen=True)
class CorpusReader:
    """The reader of one file format, or of one corpus's download."""

    description: str  # completes "Read ..."
    read_corpus: Callable[[Path, ReaderOptions], Corpus]
    marker_files: Sequence[str] = ()  # relative paths, any of which identifies the download
    alternative_counts: Sequence[Mapping[str, int]] = ()  # of its other published splits

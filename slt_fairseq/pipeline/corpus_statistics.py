"""The figures from earlier steps' outputs that a plan depends on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import read_table

MIN_GLOSSED_FRACTION = 0.8  # of train and of dev; below it, --glosses auto runs discovery


@dataclass(frozen=True)
class CorpusStatistics:
    """The defaults are the assumptions of a plan that is made before stage 1."""

    train_clip_count: int = 1
    has_train_glosses: bool = True
    has_dev_glosses: bool = True
    is_mostly_glossed: bool = True
    lacks_given_glosses: bool = False  # of data/, also after discovery
    has_discovered_glosses: bool = False  # if so, the gloss figures above include them
    discovery_failure: str = ""  # the reason, if discovery ran and found nothing
    has_all_boundaries: bool = False  # whether --sign_boundaries lists every glossed clip of train
    is_recombinable: bool = True
    selected_sentence_count: int | None = None

    @property
    def supports_recognizer(self) -> bool:
        """A recogniser is trained on the glosses of train, and selected on those of dev."""
        return self.has_train_glosses and self.has_dev_glosses

    @classmethod
    def from_data_directory(cls, directory: Path) -> Self:
        train, dev = (read_manifest(directory / f"{split}.tsv") for split in ("train", "dev"))
        glossed_count = sum(bool(clip.gloss) for clip in train)
        return cls(
            train_clip_count=len(train),
            has_train_glosses=glossed_count > 0,
            has_dev_glosses=any(clip.gloss for clip in dev),
            is_mostly_glossed=glossed_count > len(train) / 2,
            lacks_given_glosses=any(
                sum(bool(clip.gloss) for clip in clips) < MIN_GLOSSED_FRACTION * len(clips)
                for clips in (train, dev)
            ),
        )

    def add_discovered_glosses(self, directory: Path) -> Self:
        """Return the figures of the data directory that discovery wrote."""
        return replace(
            self.from_data_directory(directory),
            lacks_given_glosses=self.lacks_given_glosses,
            has_discovered_glosses=True,
        )

    def add_boundary_coverage(self, directory: Path, boundary_table: Path) -> Self:
        listed_ids = {clean_text(row["id"]) for row in read_table(boundary_table, ["id"])}
        clips = read_manifest(directory / "train.tsv")
        return replace(self, has_all_boundaries=all(c.id in listed_ids for c in clips if c.gloss))

    def assume_glosses(self) -> Self:
        """Return the figures to plan with while the result of discovery is unknown."""
        return replace(self, has_train_glosses=True, has_dev_glosses=True, is_mostly_glossed=True)

    def add_sentence_counts(self, recombined: Path | None, selected: Path | None) -> Self:
        """Return a copy with the figures of the recombined table and the selected text."""
        return replace(
            self,
            is_recombinable=not recombined or _count_lines(recombined) > 1,
            selected_sentence_count=_count_lines(selected) if selected else None,
        )

    def count_pass_updates(self, batch_size: int, extra_sample_count: int = 0) -> int:
        """Return the number of updates in one pass over the training clips."""
        return -(-(self.train_clip_count + extra_sample_count) // batch_size)


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)

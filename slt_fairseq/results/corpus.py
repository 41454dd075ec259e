"""A workdir's corpus: its splits and their clips."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import overload

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import SPLITS, Clip
from slt_fairseq.errors import SltError
from slt_fairseq.report.samples import TimelineSegment, build_alignment_timelines
from slt_fairseq.results import display
from slt_fairseq.results.features import SplitFeatures
from slt_fairseq.results.lookup import NamedItems, UnknownNameError
from slt_fairseq.signs.bank import SIGNS_FILE, read_spans
from slt_fairseq.workdir.step_record import is_up_to_date


class Alignments:
    """The sign boundaries of the training clips, from the first bank that is up to date."""

    def __init__(self, workdir: Path, bank_directories: Iterable[Path]) -> None:
        self._workdir, self._bank_directories = workdir, list(bank_directories)

    @cached_property
    def timelines(self) -> dict[str, list[TimelineSegment]]:
        for directory in self._bank_directories:
            path = self._workdir / directory
            if (path / SIGNS_FILE).exists() and is_up_to_date(self._workdir, directory):
                return build_alignment_timelines(read_spans(path))
        return {}


class CorpusClip:
    """One signed sentence of the corpus."""

    def __init__(
        self, clip: Clip, features: SplitFeatures | None, alignments: Alignments | None
    ) -> None:
        self.id, self.text, self.signer = clip.id, clip.text, clip.signer
        self.glosses = clip.gloss.split()
        self._features, self._alignments = features, alignments

    @property
    def features(self) -> np.ndarray | None:
        """(T, dim) float32 features, (T, size, size, 3) RGB frames, or None with --feats gloss."""
        if self._features is None:
            return None
        return self._features.read_spans([(self.id, 0, self._features.get_frame_count(self.id))])

    def __repr__(self) -> str:
        return f"<CorpusClip {self.id!r}: {self.text!r}>"

    def _repr_html_(self) -> str:
        glosses = " ".join(self.glosses)
        fields = {"Clip": self.id, "Signer": self.signer, "Glosses": glosses, "Text": self.text}
        return f"<div>{self._render_features()}{display.render_fields(fields)}</div>"

    def _render_features(self) -> str:
        if self._features is None:
            return ""
        try:
            spans = [(self.id, 0, self._features.get_frame_count(self.id))]
            segments = self._alignments.timelines.get(self.id, []) if self._alignments else []
            return display.render_image(self._features.render_spans(spans, segments), self.text)
        except SltError as error:  # dump/ may have been deleted
            return display.render_paragraph(f"No features to show: {error}")


class CorpusSplit(Sequence[CorpusClip]):
    """The clips of one split, by index, slice or id. The manifest is read on first use."""

    def __init__(self, data: DataDirectory, name: str, alignments: Alignments | None) -> None:
        self.name, self._data, self._alignments = name, data, alignments

    @cached_property
    def _clips(self) -> list[CorpusClip]:
        features = None if self._data.feats == "gloss" else SplitFeatures(self._data, self.name)
        clips = self._data.read_clips(self.name)
        return [CorpusClip(clip, features, self._alignments) for clip in clips]

    @cached_property
    def _clips_by_id(self) -> dict[str, CorpusClip]:
        return {clip.id: clip for clip in self._clips}

    @overload
    def __getitem__(self, key: int | str) -> CorpusClip: ...
    @overload
    def __getitem__(self, key: slice) -> list[CorpusClip]: ...
    def __getitem__(self, key: int | str | slice) -> CorpusClip | list[CorpusClip]:
        if not isinstance(key, str):
            return self._clips[key]
        if key not in self._clips_by_id:
            raise UnknownNameError(f"the {self.name} split has no clip with the id {key!r}")
        return self._clips_by_id[key]

    def __contains__(self, value: object) -> bool:
        return value in (self._clips_by_id if isinstance(value, str) else self._clips)

    def __iter__(self) -> Iterator[CorpusClip]:
        return iter(self._clips)

    def __len__(self) -> int:
        return len(self._clips)

    def __repr__(self) -> str:
        return f"<CorpusSplit {self.name}: {len(self):,} clips>"


class WorkdirCorpus(NamedItems[CorpusSplit]):
    """The splits train, dev and test, by name."""

    def __init__(self, data: DataDirectory, alignments: Alignments) -> None:
        splits = {
            name: CorpusSplit(data, name, alignments if name == "train" else None)
            for name in SPLITS
        }
        super().__init__(splits, "split", "the corpus")
        self.lang, self.feats, self.simulated = data.lang, data.feats, data.simulated

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in self.items())
        return f"<WorkdirCorpus{' (simulated)' * self.simulated}: {sizes} clips>"

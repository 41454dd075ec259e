"""The samples of an export: an infinite sequence that is determined by the seed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.export.inputs import ExportInputs
from slt_fairseq.sentences.synthetic_samples import BankSpanSampler, SyntheticSource
from slt_fairseq.signs.bank import SignBank
from slt_fairseq.signs.dictionary.corpus_signs import resample_frames
from slt_fairseq.signs.dictionary.stored import read_entries, read_variant_sources

SAMPLES_PER_EPOCH = 1000  # samples are drawn in epochs, as in training


class ClipSpan(NamedTuple):
    """Frames `start` to `end`, half-open, of a training clip or a dictionary sign's variant."""

    clip: Clip
    start: int
    end: int
    gloss: str  # empty for a transition or a rest
    landmarks: Path | None  # the clip's cached landmarks, if the export reads them
    source_range: tuple[int, int] | None = None  # the media's frames that a variant resamples

    def get_media_frames(self) -> np.ndarray:
        """Return the (end - start,) ascending indices of its frames in the clip's media."""
        frames = np.arange(*(self.source_range or (self.start, self.end)))
        return resample_frames(frames, self.end - self.start)


@dataclass(frozen=True)
class ExportSample:
    id: str
    gloss: str
    text: str
    spans: list[ClipSpan]

    @property
    def frame_count(self) -> int:
        return sum(span.end - span.start for span in self.spans)

    @property
    def signer(self) -> str:
        """The signer of all spans, or "" if there are several."""
        signers = {span.clip.signer for span in self.spans}
        return signers.pop() if len(signers) == 1 else ""


class SampleGenerator:
    """A sample's id is `prefix` followed by its index plus 1."""

    def __init__(self, inputs: ExportInputs, seed: int, landmarks: dict[Clip, Path]) -> None:
        self.prefix, self._seed, self._landmarks = f"{inputs.name}-{seed}-", seed, landmarks
        sampler = BankSpanSampler(inputs.pairs, SignBank(inputs.signs), inputs.draw, inputs.store)
        self._source = SyntheticSource(inputs.pairs, sampler)
        clips = {clip.id: clip for clip in inputs.data.read_clips("train")}
        entries = {entry.id: entry for entry in read_entries(inputs.bank_directory)}
        self._source_ranges = {}
        for variant_id, entry_id, start, end in read_variant_sources(inputs.bank_directory):
            clips[variant_id], self._source_ranges[variant_id] = entries[entry_id], (start, end)
        self._ids, self._clips = inputs.store.ids, clips
        self._glosses = {(sign.id, sign.start, sign.end): sign.gloss for sign in inputs.signs}

    def iterate_samples(self, sample_count: int) -> Iterator[ExportSample]:
        return islice(chain.from_iterable(map(self._iterate_epoch, count(1))), sample_count)

    def get_sample(self, index: int) -> ExportSample:
        epoch_index, offset = divmod(index, SAMPLES_PER_EPOCH)
        return next(islice(self._iterate_epoch(epoch_index + 1), offset, None))

    def _iterate_epoch(self, epoch: int) -> Iterator[ExportSample]:
        pair_indices, span_lists = self._source.sample_epoch(SAMPLES_PER_EPOCH, self._seed, epoch)
        for offset, pair_index in enumerate(pair_indices):
            spans = [self._create_clip_span(*span) for span in span_lists[offset].tolist()]
            gloss, text = self._source.pairs[pair_index]
            number = (epoch - 1) * SAMPLES_PER_EPOCH + offset + 1
            yield ExportSample(f"{self.prefix}{number:07d}", gloss, text, spans)

    def _create_clip_span(self, clip_index: int, start: int, end: int) -> ClipSpan:
        clip = self._clips[clip_id := self._ids[clip_index]]
        gloss, landmarks = self._glosses.get((clip_id, start, end), ""), self._landmarks.get(clip)
        if source_range := self._source_ranges.get(clip_id):
            clip = replace(clip, id=clip_id)
        return ClipSpan(clip, start, end, gloss, landmarks, source_range)

"""Selects a few training clips with their alignments, and a few synthetic samples."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.report.experiments import ExperimentResult
from slt_fairseq.sentences import pairs
from slt_fairseq.sentences.synthetic_samples import BankSpanSampler
from slt_fairseq.signs import bank
from slt_fairseq.signs.dictionary.stored import extend_store
from slt_fairseq.text.table import read_table

ALIGNED_SAMPLE_COUNT = 6  # training clips that are shown with their alignments
REAL_SAMPLE_COUNT = 4  # those of them that can be played
SYNTHETIC_SAMPLES_PER_METHOD = 2
REST_LABEL = "(rest)"


class TimelineSegment(NamedTuple):
    """The sign or rest in frames `start` to `end`, half-open, of a sample."""

    gloss: str
    start: int
    end: int
    note: str
    kind: Literal["sign", "outlier", "rest"] = "sign"


@dataclass
class ReportSample:
    title: str
    gloss: str
    text: str
    frame_count: int
    spans: np.ndarray | None = None  # (n, 3), in the training store
    timelines: dict[str, list[TimelineSegment]] = field(default_factory=dict)  # by bank
    is_synthetic: bool = False
    store: FeatureStore | None = None  # replaces the training store, if a dictionary extends it


class SampleCollector:
    """Collects samples from the first experiment of each method that has a bank."""

    def __init__(
        self,
        workdir: Path,
        data: DataDirectory,
        train: Sequence[Clip],
        results: Sequence[ExperimentResult],
    ) -> None:
        self._data, self._train = data, train
        # By method: the experiment's name, and the directories of its pairs and its bank.
        self._sources: dict[str, tuple[str, Path, Path]] = {}
        self._combined_banks: dict[str, Path] = {}  # by experiment, if it has a sign dictionary
        for result in results:
            parents = result.settings.parents
            if {"synthetic", "bank"} <= parents.keys():
                directories = workdir / parents["synthetic"], workdir / parents["bank"]
                self._sources.setdefault(result.settings.method, (result.name, *directories))
            if "dictionary" in parents:
                self._combined_banks[result.name] = workdir / parents["dictionary"]

    @cached_property
    def store(self) -> FeatureStore | None:
        path = self._data.get_store_path("train")
        return FeatureStore(path) if self._data.feats != "gloss" and path.exists() else None

    @cached_property
    def _signs_by_bank(self) -> dict[Path, list[bank.SignInstance]]:
        directories = dict.fromkeys(directory for *_, directory in self._sources.values())
        return {d: bank.read_spans(d) for d in directories if (d / bank.SIGNS_FILE).exists()}

    @cached_property
    def real_samples(self) -> list[ReportSample]:
        """Evenly spaced training clips, from the aligned ones if there are any."""
        timelines: defaultdict[str, dict[str, list[TimelineSegment]]] = defaultdict(dict)
        for directory, signs in self._signs_by_bank.items():
            for clip_id, segments in build_alignment_timelines(signs).items():
                timelines[clip_id][directory.name] = segments
        clips = [clip for clip in self._train if clip.id in timelines] or self._train
        samples = []
        for clip in clips[:: max(1, len(clips) // ALIGNED_SAMPLE_COUNT)][:ALIGNED_SAMPLE_COUNT]:
            title = f"{clip.id} by {clip.signer}" if clip.signer else clip.id
            last_end = max((each[-1].end for each in timelines[clip.id].values()), default=0)
            gloss = clip.gloss or _join_glosses(next(iter(timelines[clip.id].values()), []))
            sample = ReportSample(title, gloss, clip.text, last_end, None, timelines[clip.id])
            if self.store:
                (index,) = self.store.get_clip_indices(
                    [clip.id], self._data.get_manifest_path("train")
                )
                sample.frame_count = int(self.store.n_frames[index])
                sample.spans = np.array([[index, 0, sample.frame_count]])
            samples.append(sample)
        return samples

    def iterate_synthetic_samples(self) -> Iterator[ReportSample]:
        """Yield the first pairs of each method, assembled as in training."""
        for name, pairs_directory, bank_directory in self._sources.values():
            signs = self._signs_by_bank.get(bank_directory)
            if self.store and signs and (pairs_directory / pairs.KEPT_FILE).exists():
                store = self.store
                if combined := self._combined_banks.get(name):
                    signs, store = bank.read_spans(combined), extend_store(store, combined)
                yield from _assemble_samples(name, pairs_directory, signs, store)


def build_alignment_timelines(
    spans: Iterable[bank.SignInstance],
) -> dict[str, list[TimelineSegment]]:
    """Return the timeline of each aligned clip, by id, from the rows of a bank."""
    timelines = defaultdict(list)
    for clip_id, _, gloss, start, end, confidence, kind in spans:
        note = "annotated" if kind == "annotated" else f"confidence {confidence:.2f}"
        if kind in bank.REST_KINDS:
            segment = TimelineSegment(REST_LABEL, start, end, "no sign", "rest")
        elif kind == "outlier":
            segment = TimelineSegment(gloss, start, end, f"outlier, {note}", "outlier")
        else:
            segment = TimelineSegment(gloss, start, end, note)
        if start < end and kind != "dictionary":
            timelines[clip_id].append(segment)
    return dict(timelines)


def classify_spans(glosses: Sequence[str]) -> list[Literal["sign", "transition", "rest"]]:
    """Return the kind of each span of a synthetic sample, given its gloss or ""."""
    return [
        "sign" if gloss else "transition" if 0 < index < len(glosses) - 1 else "rest"
        for index, gloss in enumerate(glosses)
    ]


def build_synthetic_timeline(spans: Iterable[tuple[str, str, int]]) -> list[TimelineSegment]:
    """Concatenate spans given as (gloss, clip id, frame count). A transition is left as a gap."""
    segments, start, spans = [], 0, list(spans)
    kinds = classify_spans([gloss for gloss, *_ in spans])
    for (gloss, clip_id, frame_count), kind in zip(spans, kinds, strict=True):
        if kind != "transition":
            end, note = start + frame_count, f"from {clip_id}"
            segments.append(TimelineSegment(gloss or REST_LABEL, start, end, note, kind))
        start += frame_count
    return segments


def _join_glosses(segments: Iterable[TimelineSegment]) -> str:
    return " ".join(segment.gloss for segment in segments if segment.kind != "rest")


def _assemble_samples(
    name: str, directory: Path, signs: Sequence[bank.SignInstance], store: FeatureStore
) -> Iterator[ReportSample]:
    draw = pairs.FORMAT.read_json(directory / pairs.SUMMARY)["draw"]
    if draw == "nearest" and store.settings["kind"] == "rgb":
        return  # it would decode two frames of every sign
    rows = islice(
        read_table(directory / pairs.KEPT_FILE, pairs.GlossTextPair._fields, ours=True),
        SYNTHETIC_SAMPLES_PER_METHOD,
    )
    first_pairs = [pairs.GlossTextPair(row["gloss"], row["text"]) for row in rows]
    if not first_pairs:
        return
    sample_spans = BankSpanSampler(first_pairs, bank.SignBank(signs), draw, store)
    span_lists = sample_spans(np.arange(len(first_pairs)), np.random.default_rng(0))
    glosses = {(sign.id, sign.start, sign.end): sign.gloss for sign in signs}
    for index, pair in enumerate(first_pairs):
        spans = [
            (glosses.get((store.ids[clip], start, end), ""), store.ids[clip], end - start)
            for clip, start, end in span_lists[index].tolist()
        ]
        frame_count = sum(length for *_, length in spans)
        timelines = {"": build_synthetic_timeline(spans)}
        yield ReportSample(name, *pair, frame_count, span_lists[index], timelines, True, store)

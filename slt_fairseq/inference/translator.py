"""Translates new recordings with a packed model."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from numbers import Integral
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, TypedDict, Unpack, overload

import numpy as np

from slt_fairseq.corpus.box import parse_box
from slt_fairseq.errors import SltError
from slt_fairseq.inference import pauses
from slt_fairseq.inference.inputs import ModelInputReader
from slt_fairseq.inference.pauses import ACTIVITY_FPS, MotionActivity, Span
from slt_fairseq.inference.segment_times import SegmentSource, read_segment_times
from slt_fairseq.inference.segmentation import find_sentences, find_sentences_by_pauses
from slt_fairseq.inference.translation import Sentence, Translation
from slt_fairseq.media.recording import find_segment_overrun
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.progress import track_progress

if TYPE_CHECKING:
    from slt_fairseq.inference.boundary_model import BoundaryModel
    from slt_fairseq.inference.networks import PackedNetworks

MIN_REPORTED_GAP_SECONDS = 2.0  # shorter intervals without signing are not reported
# A short input stays whole if its score exceeds the mean of its parts by more than this.
WHOLE_INPUT_SCORE_MARGIN = 0.1

type Source = str | os.PathLike[str] | np.ndarray


class TranslateOptions(TypedDict, total=False):
    nbest: int
    start: float
    end: float | None
    source_fps: float | None
    y_scale: float | None
    box: str | Sequence[float] | None
    mirrored: bool
    pause: float | None
    max_seconds: float | None
    segments: SegmentSource | None
    segments_tier: str | None


class _Segment(NamedTuple):
    start: float
    end: float | None  # None for the recording's end
    activity: MotionActivity | None = None  # if it has been scanned


class Translator:
    """A packed model, ready to use: `Translator("model").translate("clip.mp4").text`.

    `cpu` disables the GPU, and `progress` shows progress bars on stderr.
    """

    def __init__(
        self, directory: str | os.PathLike[str], *, cpu: bool = False, progress: bool = False
    ) -> None:
        self._directory, self._cpu, self._shows_progress = Path(directory), cpu, progress
        self.model = PackedModel(self._directory)
        if self.model.feature_settings["kind"] == "gloss":
            raise SltError(
                f"{directory} was trained with --feats gloss, and reads glosses, not signing; "
                "--model s2g2t trains one that recognises them first"
            )

    def __repr__(self) -> str:
        return f"Translator({str(self._directory)!r})"

    @cached_property
    def networks(self) -> PackedNetworks:
        """Built on first use, so that invalid input is rejected before fairseq is imported."""
        from slt_fairseq.inference.networks import PackedNetworks

        return PackedNetworks(self.model, self._cpu)

    @cached_property
    def _boundary_model(self) -> BoundaryModel | None:
        from slt_fairseq.inference.boundary_model import BoundaryModel

        return BoundaryModel.load(self.model)

    @overload
    def translate(self, source: Source, **options: Unpack[TranslateOptions]) -> Translation: ...

    @overload
    def translate[S: Source](
        self, source: list[S] | tuple[S, ...], **options: Unpack[TranslateOptions]
    ) -> list[Translation]: ...

    def translate[S: Source](
        self,
        source: Source | list[S] | tuple[S, ...],
        *,
        nbest: int = 1,
        start: float = 0.0,
        end: float | None = None,
        source_fps: float | None = None,
        y_scale: float | None = None,
        box: str | Sequence[float] | None = None,
        mirrored: bool = False,
        pause: float | None = None,
        max_seconds: float | None = None,
        segments: SegmentSource | None = None,
        segments_tier: str | None = None,
    ) -> Translation | list[Translation]:
        """Translate one source, or each source of a list or tuple into a list.

        A source is the path of a video, a frame directory, a .pose file or a .npy file, or an
        array: (T, H, W, 3) uint8 RGB frames, keypoints or features. Each sentence keeps its
        `nbest` best hypotheses. `segments` gives one source's sentence times, as a file or as
        (start, end) pairs in seconds. The other options are those of `slt translate`. Invalid
        input raises `SltError`.
        """
        if not isinstance(nbest, Integral) or nbest < 1:
            raise SltError(f"nbest must be a positive integer, got {nbest!r}")
        _check_positive(
            end=end, source_fps=source_fps, y_scale=y_scale, pause=pause, max_seconds=max_seconds
        )
        source_count = len(source) if isinstance(source, list | tuple) else 1
        check_segment_options(source_count, segments, segments_tier, pause, max_seconds)

        def translate_source(source: Source) -> Translation:
            reader = ModelInputReader(
                _convert_source(source),
                self.model,
                source_fps=source_fps,
                y_scale=y_scale,
                box=None if box is None else parse_box(box),
                mirrored=mirrored,
            )
            stop = _validate_interval(reader, start, end)
            if segments is None:
                found = self._find_segments(reader, start, end, pause, max_seconds)
                sentences, _ = self._translate_segments(reader, found, int(nbest))
                return Translation(sentences, _find_gaps(sentences, start, round(stop, 3)))
            known = _read_known_segments(reader, segments, segments_tier, start, end)
            return Translation(*self._translate_segments(reader, known, int(nbest)))

        if isinstance(source, list | tuple):
            return [translate_source(each) for each in source]
        return translate_source(source)

    def _find_segments(
        self,
        reader: ModelInputReader,
        start: float,
        end: float | None,
        pause: float | None,
        max_seconds: float | None,
    ) -> list[_Segment]:
        stop = min(end or math.inf, reader.recording.duration)
        is_short = stop - start <= (max_seconds or reader.max_seconds)
        if is_short and not pause and (max_seconds or not self._boundary_model):
            return [_Segment(start, end)]
        model = self._boundary_model
        with self._track_progress("segmenting", math.ceil(stop - start), "second") as update:
            project_features = model.project_features if model else None
            scan = reader.scan_interval(start, end, project_features, update)
        max_length = max(2, int((max_seconds or reader.max_seconds) * ACTIVITY_FPS))

        def to_segment(span: Span) -> _Segment:
            first, last = (min(start + index / ACTIVITY_FPS, stop) for index in span)
            return _Segment(first, last, scan.activity.select_span(*span))

        def score_span(span: Span) -> float:
            return self._score_segment(reader, to_segment(span))

        if model:
            spans = find_sentences(scan, model, pause, max_length, is_short=is_short)
        else:
            is_rgb = self.model.feature_settings["kind"] == "rgb"  # too slow to score candidates
            pause_seconds = pause or pauses.DEFAULT_PAUSE_SECONDS
            spans = find_sentences_by_pauses(
                scan.activity, pause_seconds, max_length, None if is_rgb else score_span
            )
        whole = _Segment(start, end, scan.activity)
        if is_short and len(spans) < 2:
            return [whole]
        if is_short and not pause:
            advantage = self._score_segment(reader, whole) - fmean(map(score_span, spans))
            if advantage > WHOLE_INPUT_SCORE_MARGIN:
                return [whole]
        return list(map(to_segment, spans))

    def _score_segment(self, reader: ModelInputReader, segment: _Segment) -> float:
        """Return the score of the best hypothesis, or 0 if there is nothing to translate."""
        features = reader.read_segment_features(*segment)
        return 0.0 if features is None else self.networks.translate(features)[0][0].score

    def _translate_segments(
        self, reader: ModelInputReader, segments: list[_Segment], nbest: int
    ) -> tuple[list[Sentence], list[tuple[float, float]]]:
        """Return the sentences, and the times of the `segments` that show no signer."""
        sentences, skipped = [], []
        with self._track_progress("translating", len(segments), "sentence") as update:
            for first, last, activity in segments:
                times = round(first, 3), round(min(last or math.inf, reader.recording.duration), 3)
                if (features := reader.read_segment_features(first, last, activity)) is not None:
                    hypotheses, quality = self.networks.translate(features, nbest)
                    sentences.append(Sentence.from_hypotheses(*times, hypotheses, quality))
                else:
                    skipped.append(times)
                update(1)
        return sentences, skipped

    @contextmanager
    def _track_progress(
        self, label: str, total: int, unit: str
    ) -> Iterator[Callable[[int], object]]:
        if self._shows_progress:
            with track_progress(label, total, unit) as bar:
                yield bar.update
        else:
            yield lambda _: None


def check_segment_options(
    source_count: int,
    segments: SegmentSource | None,
    segments_tier: str | None,
    pause: float | None,
    max_seconds: float | None,
) -> None:
    """Raise for a combination of options in which one would have no effect."""
    if segments is None:
        if segments_tier:
            raise SltError("--segments-tier needs --segments")
    elif pause or max_seconds:
        raise SltError("--segments gives the sentence times, so omit --pause and --max-seconds")
    elif source_count > 1:
        raise SltError(f"--segments gives the times of one input, got {source_count} inputs")


def _validate_interval(reader: ModelInputReader, start: float, end: float | None) -> float:
    """Return the end of the interval within the recording, in seconds."""
    duration = reader.recording.duration
    stop = min(end or math.inf, duration)
    if not 0 <= start < stop or find_segment_overrun(duration, start, end):
        raise reader.recording.build_error(f"lasts {duration:.2f} s; give start and end within it")
    return stop


def _read_known_segments(
    reader: ModelInputReader,
    source: SegmentSource,
    tier_name: str | None,
    start: float,
    end: float | None,
) -> list[_Segment]:
    """Return the segments of `source` whose midpoints lie from `start` to `end`."""
    recording = reader.recording
    name = source if isinstance(source, str | os.PathLike) else "segments"
    segments = [
        _Segment(first, last)
        for first, last in read_segment_times(source, tier_name, recording.name)
        if start <= (first + last) / 2 < (end or math.inf)
    ]
    if not segments:
        raise SltError(f"{name} has no segment between start={start:g} and end={end}")
    for first, last, _ in segments:
        if overrun := find_segment_overrun(recording.duration, first, last):
            raise recording.build_error(
                f"lasts {recording.duration:.2f} s, but a segment of {name} {overrun}"
            )
    return segments


def _check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise SltError(f"{name} must be positive and finite, got {value}")


def _convert_source(source: object) -> Path | np.ndarray:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if not isinstance(source, np.ndarray):
        raise SltError(f"source must be a path or a NumPy array, got {type(source).__name__}")
    return source


def _find_gaps(sentences: list[Sentence], start: float, stop: float) -> list[tuple[float, float]]:
    """Return the long intervals between sentences, or the whole interval if there is none."""
    if not sentences:
        return [(start, stop)]
    gap_starts = [start, *(sentence.end for sentence in sentences)]
    gap_ends = [*(sentence.start for sentence in sentences), stop]
    gaps = zip(gap_starts, gap_ends, strict=True)
    return [(first, last) for first, last in gaps if last - first >= MIN_REPORTED_GAP_SECONDS]

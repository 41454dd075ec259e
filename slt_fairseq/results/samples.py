"""An experiment's synthetic samples."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from slt_fairseq.errors import SltError
from slt_fairseq.export.inputs import ExportInputs, load_synthetic_pairs
from slt_fairseq.export.samples import SampleGenerator
from slt_fairseq.report.markdown import TextTable
from slt_fairseq.report.samples import build_synthetic_timeline, classify_spans
from slt_fairseq.results import display
from slt_fairseq.results.features import SplitFeatures
from slt_fairseq.sentences.synthetic_samples import SyntheticSource, create_empty_spans
from slt_fairseq.workdir.experiment import ExperimentSettings


class SampleSpan(NamedTuple):
    """Frames `start` to `end`, half-open, of the training clip `clip_id`."""

    gloss: str  # empty for a transition between two signs, or a rest before or after all of them
    clip_id: str
    start: int
    end: int


class SyntheticSample:
    """A sentence, and the spans of training clips that are concatenated to sign it."""

    def __init__(
        self, gloss: str, text: str, spans: list[SampleSpan], features: SplitFeatures | None
    ) -> None:
        self.text, self.glosses = text, gloss.split()
        self.spans = spans  # empty if the model reads glosses, or the input is blank
        self._features = features

    @property
    def features(self) -> np.ndarray | None:
        """The frames of `spans`, in the layout of a clip's features. None without spans."""
        if self._features is None:
            return None
        return self._features.read_spans([span[1:] for span in self.spans])

    def __repr__(self) -> str:
        return f"<SyntheticSample of {len(self.spans)} spans: {self.text!r}>"

    def _repr_html_(self) -> str:
        html = display.render_fields({"Glosses": " ".join(self.glosses), "Text": self.text})
        if self._features is not None:
            segments = build_synthetic_timeline(
                (span.gloss, span.clip_id, span.end - span.start) for span in self.spans
            )
            image = self._features.render_spans([span[1:] for span in self.spans], segments)
            kinds = classify_spans([span.gloss for span in self.spans])
            rows = [
                (gloss or f"({kind})", clip_id, f"{start}–{end}")
                for (gloss, clip_id, start, end), kind in zip(self.spans, kinds, strict=True)
            ]
            sources = display.render_table(TextTable(["Sign", "From clip", "Frames"], rows))
            html = display.render_image(image, self.text) + html + sources
        return f"<div>{html}</div>"


class SampleReader:
    """Assembles the samples that `slt export` writes with the experiment's seed."""

    def __init__(self, workdir: Path, name: str, settings: ExperimentSettings) -> None:
        synthetic = load_synthetic_pairs(workdir, name, settings)
        self._pairs, self._seed = synthetic.pairs, 1 if settings.seed is None else settings.seed
        self._generator, self._features = None, None
        if synthetic.bank_directory:
            inputs = ExportInputs.from_pairs(workdir, name, synthetic)
            self._generator = SampleGenerator(inputs, self._seed, {})
            self._features = SplitFeatures(inputs.data, "train", inputs.store)

    def get_sample(self, index: int) -> SyntheticSample:
        if index < 0:
            raise SltError(f"index must be 0 or more, got {index}")
        if self._generator is None:
            source = SyntheticSource(self._pairs, create_empty_spans)
            (pair_index,), _ = source.sample_epoch(1, self._seed, index + 1)
            gloss, text = self._pairs[pair_index]
            return SyntheticSample(gloss, text, [], None)
        sample = self._generator.get_sample(index)
        spans = [
            SampleSpan(span.gloss, span.clip.id, span.start, span.end) for span in sample.spans
        ]
        return SyntheticSample(sample.gloss, sample.text, spans, self._features)

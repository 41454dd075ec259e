"""The result of translating one recording."""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple, Self

from slt_fairseq.inference.hypothesis import Hypothesis, QualityEstimate


class TimedText(NamedTuple):
    start: float  # seconds into the recording
    end: float
    text: str


class Sentence(TimedText):
    """Unpacks as `start, end, text`, and also has a score, alternatives and a confidence."""

    nbest: list[Hypothesis]  # best first
    confidence: float | None = None  # the expected chrF from 0 to 1, if the model is calibrated
    unfamiliar: bool | None = None  # whether the input is unlike the training clips

    @classmethod
    def from_hypotheses(
        cls,
        start: float,
        end: float,
        nbest: list[Hypothesis],
        quality: QualityEstimate | None = None,
    ) -> Self:
        sentence = cls(start, end, nbest[0].text)
        sentence.nbest = nbest
        sentence.confidence, sentence.unfamiliar = quality or QualityEstimate()
        return sentence

    @property
    def score(self) -> float:
        return self.nbest[0].score

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, score={self.score:.3f})"


@dataclass(frozen=True, repr=False)
class Translation:
    sentences: list[Sentence]  # empty if no signer was found
    no_signer: list[tuple[float, float]]  # the start and end of each long interval without signing

    @property
    def text(self) -> str:
        return " ".join(sentence.text for sentence in self.sentences)

    @property
    def score(self) -> float | None:
        """The mean score of the sentences, or None if there is none."""
        return fmean(sentence.score for sentence in self.sentences) if self.sentences else None

    @property
    def confidence(self) -> float | None:
        """The mean confidence of the sentences, or None if they have none."""
        values = [each.confidence for each in self.sentences if each.confidence is not None]
        return round(fmean(values), 3) if values else None

    @property
    def unfamiliar(self) -> bool | None:
        """Whether at least half of the sentences are unfamiliar, or None if that is unknown."""
        flags = [each.unfamiliar for each in self.sentences if each.unfamiliar is not None]
        return fmean(flags) >= 0.5 if flags else None

    @property
    def nbest(self) -> list[Hypothesis]:
        """The best texts of the whole recording: one hypothesis per sentence, by mean score."""
        count = max((len(sentence.nbest) for sentence in self.sentences), default=0)
        paths: list[tuple[Hypothesis, ...]] = [()] * bool(count)
        for sentence in self.sentences:
            candidates = ((*path, last) for path, last in product(paths, sentence.nbest))
            paths = nlargest(count, candidates, key=_compute_mean_score)
        return [
            Hypothesis(" ".join(text for text, _ in path), _compute_mean_score(path))
            for path in paths
        ]

    def to_dict(self, *, with_scores: bool = False) -> dict[str, Any]:
        """Return the content of `slt translate --format json` for this recording."""

        def build_scores(result: Sentence | Translation) -> dict[str, Any]:
            quality = {"confidence": result.confidence, "unfamiliar": result.unfamiliar}
            if not with_scores:
                return quality
            nbest = [entry._asdict() for entry in result.nbest]
            return {**quality, "score": result.score, "nbest": nbest}

        return {
            "text": self.text,
            **build_scores(self),
            "sentences": [each._asdict() | build_scores(each) for each in self.sentences],
            "no_signer": [{"start": start, "end": end} for start, end in self.no_signer],
        }

    def __repr__(self) -> str:
        if not self.sentences:
            return "<Translation: no signer>"
        count = f", {len(self.sentences)} sentences" if len(self.sentences) > 1 else ""
        return f"<Translation {self.text!r}, score {self.score:.3f}{count}>"


def _compute_mean_score(hypotheses: Iterable[Hypothesis]) -> float:
    return fmean(hypothesis.score for hypothesis in hypotheses)

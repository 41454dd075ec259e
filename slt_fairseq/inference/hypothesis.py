"""The results of decoding one clip."""

from typing import NamedTuple


class Hypothesis(NamedTuple):
    """One translation and its score: the length-normalised log-probability that ranked it."""

    text: str
    score: float


class QualityEstimate(NamedTuple):
    """The reliability of a clip's best hypothesis. A field is None if it was not calibrated."""

    confidence: float | None = None  # the expected sentence chrF, from 0 to 1
    unfamiliar: bool | None = None  # whether the input is unlike the training clips

"""Scores one system, or compares several, for `slt score` and `compute_scores`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from slt_fairseq.corpus.catalog import CORPORA, CUSTOM_CORPUS
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.metrics.rouge import DEFAULT_BETA, MAX_BETA, RATIO_BETA, Beta
from slt_fairseq.metrics.scorer import (
    DEFAULT_SMOOTHING,
    SMOOTHING_METHODS,
    TOKENIZERS,
    References,
    Scorer,
    build_scores_document,
)
from slt_fairseq.metrics.significance import SIGNIFICANCE_SIGNATURE, estimate_scores
from slt_fairseq.metrics.tables import join_multi_reference_tables

COMPARISON_FORMAT = FileFormat("comparison", 1)


@dataclass(frozen=True)
class ScoringOptions:
    """The user's arguments of `Scorer`, validated."""

    corpus: str = CUSTOM_CORPUS
    glosses: bool = False
    lowercase: bool = False
    tokenize: str | None = None
    smooth: str = DEFAULT_SMOOTHING
    rouge_beta: Beta = DEFAULT_BETA

    def __post_init__(self) -> None:
        CORPORA.get_entry(self.corpus)
        if self.tokenize not in (None, *TOKENIZERS):
            raise SltError(f"tokenize is {self.tokenize!r}; choose from: {' '.join(TOKENIZERS)}")
        if self.smooth not in SMOOTHING_METHODS:
            raise SltError(f"smooth is {self.smooth!r}; choose from: {' '.join(SMOOTHING_METHODS)}")
        beta = self.rouge_beta
        if beta != RATIO_BETA and not (isinstance(beta, int | float) and 0 <= beta <= MAX_BETA):
            raise SltError(f"rouge_beta must be from 0 to {MAX_BETA} or {RATIO_BETA}, got {beta!r}")


def score_tables(
    hypothesis_paths: Sequence[Path], reference_paths: Sequence[Path], options: ScoringOptions
) -> dict[str, Any]:
    """Join each table of hypotheses with the references by id, and call `score_systems`."""
    column = "gloss" if options.glosses else "text"
    systems: dict[str, Sequence[str]] = {}
    for position, path in enumerate(hypothesis_paths, 1):
        name = f"{path} ({position})" if str(path) in systems else str(path)
        systems[name], references = join_multi_reference_tables(path, reference_paths, column)
    return score_systems(systems, references, options)


def score_systems(
    systems: Mapping[str, Sequence[str]],
    references: Sequence[Sequence[str]],
    options: ScoringOptions,
) -> dict[str, Any]:
    """Return the content of scores.json for one system, or a comparison with the first system."""
    scorer = Scorer([text for texts in references for text in texts], **asdict(options))
    if len(systems) == 1:
        return scorer.compute_scores(next(iter(systems.values())), references)
    return _compare_systems(scorer, systems, references)


def _compare_systems(
    scorer: Scorer, systems: Mapping[str, Sequence[str]], references: References
) -> dict[str, Any]:
    variant_scores: dict[str, list[dict[str, Any]]] = {name: [] for name in systems}
    baseline = next(iter(systems))
    for variant in scorer.variants:
        statistics = {
            name: variant.compute_statistics(texts, references) for name, texts in systems.items()
        }
        for name, sentences in statistics.items():
            estimates = estimate_scores(
                variant, sentences, statistics[baseline] if name != baseline else None
            )
            bootstrap = {key: asdict(estimate) for key, estimate in estimates.items()}
            variant_scores[name].append(
                {**variant.aggregate_statistics(sentences), "bootstrap": bootstrap}
            )
    return {
        **COMPARISON_FORMAT.version_header,
        "baseline": baseline,
        "signature": SIGNIFICANCE_SIGNATURE,
        "systems": {name: build_scores_document(scores) for name, scores in variant_scores.items()},
    }

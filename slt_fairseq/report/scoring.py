"""Scores one table of hypotheses, keeping each sentence's statistics for subsets and tests."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.metrics.scorer import Scorer, SentenceStatistics, build_scores_document
from slt_fairseq.metrics.significance import ScoreEstimate
from slt_fairseq.metrics.tables import join_tables

HYPOTHESES_FILE = "hyp.tsv"


@dataclass
class TextVariantScores:
    """The scores of one variant of the text. PHOENIX-2014T has two: without and with a dot."""

    scorer: Scorer
    sentences: list[SentenceStatistics]
    scores: dict[str, Any]
    estimates: dict[str, ScoreEstimate] = field(default_factory=dict)

    def score_subset(self, indices: Iterable[int]) -> dict[str, Any]:
        """Return the scores of the clips at `indices` in the manifest."""
        return self.scorer.aggregate_statistics([self.sentences[index] for index in indices])


def score_hypotheses(
    data: DataDirectory, experiment_directory: Path, split: str, *, glosses: bool = False
) -> tuple[list[str], list[TextVariantScores]]:
    """Return the hypotheses for `split`, and their scores against its text or its `glosses`."""
    hypotheses, references = join_tables(
        experiment_directory / split / HYPOTHESES_FILE,
        data.get_manifest_path(split),
        "gloss" if glosses else "text",
        ours=True,
    )
    variants = []
    for scorer in Scorer.from_data(data, references, glosses).variants:
        sentences = scorer.compute_statistics(hypotheses, references)
        scores = scorer.aggregate_statistics(sentences)
        variants.append(TextVariantScores(scorer, sentences, scores))
    return hypotheses, variants


def serialize_scores(variants: Sequence[TextVariantScores]) -> dict[str, Any]:
    """Return the scores in the format of scores.json."""
    return build_scores_document([variant.scores for variant in variants])

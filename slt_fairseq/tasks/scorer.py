"""The score on fairseq-generate's last line, on words instead of fairseq's subword pieces."""

from dataclasses import dataclass
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.scoring import BaseScorer, register_scorer
from omegaconf import II

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.metrics.scorer import Scorer


@dataclass
class SignScorerConfig(FairseqDataclass):
    scored_task: str = II("task._name")
    scored_data: str = II("task.data")
    scored_config: str = II("task.config_yaml")


@register_scorer("slt", dataclass=SignScorerConfig)
class SignScorer(BaseScorer):
    def _compute_scores(self) -> dict[str, Any] | None:
        data = DataDirectory(self.cfg.scored_data, self.cfg.scored_config)
        glosses = self.cfg.scored_task != "slt_translation"
        if glosses and data.has_discovered_glosses:  # they are no reference
            return None
        scorer = Scorer.from_data(data, self.ref, glosses)
        return scorer.compute_scores(self.pred, self.ref) if any(self.ref) else None

    def score(self) -> float:
        scores = self._compute_scores()
        return scores["bleu4"] if scores else float("nan")

    def result_string(self) -> str:
        scores = self._compute_scores()
        if not scores:
            return "no references to score"
        signature = scores["signatures"]["bleu4"]
        return f"BLEU4 = {scores['bleu4']:.2f}, WER = {scores['wer']:.2f} ({signature})"

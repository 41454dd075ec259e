"""Runs the judge on tables of hypotheses, and stores its verdicts and scores."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slt_fairseq.errors import SltError
from slt_fairseq.llm.client import LlmClient
from slt_fairseq.llm.judge import Judge, JudgeInput
from slt_fairseq.llm.judge_scores import MIN_COVERAGE, score_verdicts, write_verdicts
from slt_fairseq.metrics.tables import join_tables
from slt_fairseq.text.table import read_table

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JudgeJob:
    hypothesis_table: Path
    reference_table: Path
    lang: str
    baseline_table: Path | None = None
    prompt_directory: Path | None = None

    def log_estimate(self, client: LlmClient) -> None:
        """Log the cost estimate, from placeholders if the hypotheses are missing or outdated."""
        inputs = self._build_placeholder_inputs()
        with suppress(SltError, OSError):
            inputs = self._read_inputs()
        client.log_estimate(Judge(inputs, self.lang, self.prompt_directory).requests)

    def judge_hypotheses(
        self, client: LlmClient, output_directory: Path, min_coverage: float = MIN_COVERAGE
    ) -> dict[str, Any] | None:
        """Open `client`, write the verdicts, and return the summary, or None in a dry run."""
        tables = filter(None, (self.hypothesis_table, self.baseline_table))
        if client.dry_run and (missing := [table for table in tables if not table.exists()]):
            logger.info(
                "%s does not exist yet, so the estimate comes from the references", missing[0]
            )
            inputs = self._build_placeholder_inputs()
        else:
            inputs = self._read_inputs()
        judge = Judge(inputs, self.lang, self.prompt_directory)
        with client:
            client.log_estimate(judge.requests)
            if client.dry_run:
                return None
            verdicts = judge.request_verdicts(client)
        references = [judge_input.reference for judge_input in inputs]
        summary = {
            "clips": len(inputs),
            "baseline": self.baseline_table and str(self.baseline_table),
            **score_verdicts(verdicts, references, bool(self.baseline_table), min_coverage),
            "prompts": judge.prompts,
            "llm": client.summarize_answers(),
        }
        clip_ids = [row["id"] for row in read_table(self.reference_table, ["id", "text"])]
        write_verdicts(output_directory, dict(zip(clip_ids, verdicts, strict=True)), summary)
        return summary

    def _read_inputs(self) -> list[JudgeInput]:
        hypotheses, references = join_tables(self.hypothesis_table, self.reference_table)
        columns = [references, hypotheses]
        if self.baseline_table:
            columns.append(join_tables(self.baseline_table, self.reference_table)[0])
        return list(map(JudgeInput, *columns, strict=True))

    def _build_placeholder_inputs(self) -> list[JudgeInput]:
        """Return the references as hypotheses, numbered so that no two requests are equal."""
        references, _ = join_tables(self.reference_table, self.reference_table)
        return [
            JudgeInput(text, f"{text} {index}", f"{index} {text}" if self.baseline_table else None)
            for index, text in enumerate(references)
        ]

"""Paraphrases each distinct training sentence with an LLM."""

from collections import Counter
from pathlib import Path
from typing import Any

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.llm.client import LlmClient
from slt_fairseq.llm.prompt import PromptTemplate
from slt_fairseq.llm.request import LlmRequest
from slt_fairseq.llm.schemas import (
    build_array_schema,
    build_object_schema,
    build_string_schema,
    compute_max_string_length,
    estimate_max_string_tokens,
    format_language_name,
)
from slt_fairseq.sentences.generated_tables import format_failure_counts, write_generated_table
from slt_fairseq.sentences.paraphrases import COLUMNS
from slt_fairseq.text.cleaning import clean_text

FORMAT = FileFormat("rephrased", 1)
TABLE_FILE = "paraphrases.tsv"
SUMMARY = "rephrased.json"


class ParaphraseGenerator:
    def __init__(self, data: DataDirectory, count: int, prompt_directory: Path | None) -> None:
        self._clips = data.read_clips("train")
        self._count, self._language = count, format_language_name(data.lang)
        self._prompt = PromptTemplate.load(
            "paraphrase", ["language", "count", "sentence"], prompt_directory
        )
        self._sentences = list(dict.fromkeys(clip.text for clip in self._clips))
        self.requests = list(map(self._build_request, self._sentences))

    def _build_request(self, sentence: str) -> LlmRequest:
        return self._prompt.build_request(
            build_object_schema(
                paraphrases=build_array_schema(
                    self._count, build_string_schema(compute_max_string_length(sentence))
                )
            ),
            self._count * estimate_max_string_tokens(sentence),
            language=self._language,
            count=self._count,
            sentence=sentence,
        )

    def generate_paraphrases(self, client: LlmClient, output_directory: Path) -> dict[str, Any]:
        """Write the unfiltered paraphrases of every clip, and return the summary."""
        paraphrases_by_sentence: dict[str, list[str]] = {}
        failures: Counter[str] = Counter()
        for sentence, answer in zip(
            self._sentences, client.get_answers(self.requests), strict=True
        ):
            texts = answer.content["paraphrases"] if answer.content else []
            if complete_texts := [
                clean_text(text)
                for text in texts
                if len(text) < compute_max_string_length(sentence)
            ]:
                paraphrases_by_sentence[sentence] = complete_texts
            if answer.failure or len(complete_texts) < len(texts):
                failures[answer.failure or "cut_off"] += 1
        if not paraphrases_by_sentence:
            raise SltError(
                f"the model wrote no paraphrase (answers: {format_failure_counts(failures)}); "
                "choose another model, or retry with --retry-failed"
            )
        rows = [
            (clip.id, text)
            for clip in self._clips
            for text in paraphrases_by_sentence.get(clip.text, [])
        ]
        summary = {
            "count": self._count,
            "sentences": len(self._sentences),
            "paraphrased_sentences": len(paraphrases_by_sentence),
            "rows": len(rows),
            "failures": dict(failures),
            "prompt": self._prompt.identity,
            "llm": client.summarize_answers(),
        }
        write_generated_table(output_directory / TABLE_FILE, COLUMNS, rows)
        FORMAT.write_json(output_directory / SUMMARY, summary)
        return summary

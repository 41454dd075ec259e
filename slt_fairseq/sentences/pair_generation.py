"""Generates gloss-sentence pairs with an LLM, in rounds, until enough pass the filters.

Request n is independent of earlier answers and of the target count, and answers are processed in
request order. So the round sizes affect only concurrency, never the result.
"""

import logging
from collections import Counter
from collections.abc import Mapping
from math import ceil
from pathlib import Path
from typing import Any

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.llm.client import LlmClient
from slt_fairseq.llm.prompt import PromptTemplate
from slt_fairseq.llm.request import LlmAnswer, LlmRequest
from slt_fairseq.llm.schemas import (
    build_array_schema,
    build_object_schema,
    build_string_schema,
    compute_max_string_length,
    estimate_max_string_tokens,
    format_language_name,
)
from slt_fairseq.sentences.anchors import AnchorSampler
from slt_fairseq.sentences.generated_tables import format_failure_counts, write_generated_table
from slt_fairseq.sentences.pair_filter import REJECTION_REASONS, PairFilter
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.text.cleaning import clean_text

logger = logging.getLogger(__name__)

FORMAT = FileFormat("generated", 1)
TABLE_FILE = "pairs.tsv"
SUMMARY = "generated.json"

DEFAULT_CONTEXT_PAIR_COUNT = 500
DEFAULT_PAIRS_PER_REQUEST = 20
NEW_WORD_FRACTION = 0.25  # most dictionary words among a request's anchors, per requested pair
PROMPT_FIELDS = ("language", "count", "vocabulary", "examples", "anchors", "number")
# Generation stops if the fraction of requested pairs accepted in the last window is below this.
MIN_ACCEPTANCE_RATE, ACCEPTANCE_WINDOW_SIZE = 0.05, 20
MAX_ROUND_SIZE, MAX_BATCH_ROUND_SIZE = 128, 2000  # requests per round


class PairGenerator:
    def __init__(
        self,
        data: DataDirectory,
        count: int | None = None,
        context_size: int = DEFAULT_CONTEXT_PAIR_COUNT,
        pairs_per_request: int = DEFAULT_PAIRS_PER_REQUEST,
        seed: int = 1,
        prompt_directory: Path | None = None,
        new_words: Mapping[str, str] | None = None,
    ) -> None:
        """`new_words` holds the word of each gloss of a sign dictionary that train lacks."""
        new_pairs = [GlossTextPair(*item) for item in (new_words or {}).items()]
        train = data.read_clips("train")
        pairs = list(
            dict.fromkeys(GlossTextPair(clip.gloss, clip.text) for clip in train if clip.gloss)
        )
        if not pairs:
            raise SltError(
                f"{data.get_manifest_path('train')} has no glosses, which new pairs need"
            )
        self.count, self._pairs_per_request, self._seed = (
            count or len(train),
            pairs_per_request,
            seed,
        )
        self._min_pairs_per_request = MIN_ACCEPTANCE_RATE * pairs_per_request
        held_out = data.read_clips("dev") + data.read_clips("test")
        self._pair_filter = PairFilter(
            train, held_out, data.lang, dictionary_glosses=new_words or ()
        )
        self._prompt = PromptTemplate.load("generate", PROMPT_FIELDS, prompt_directory)
        self._anchor_sampler = AnchorSampler(pairs, context_size, seed)
        self._anchor_count = min(
            pairs_per_request, ceil(len(pairs) / 10)
        )  # fewer for a small corpus
        self._new_word_sampler = AnchorSampler(new_pairs, 0, seed)
        self._new_word_count = min(len(new_pairs), ceil(NEW_WORD_FRACTION * pairs_per_request))
        self._constant_fields = {
            "language": format_language_name(data.lang),
            "count": pairs_per_request,
            "vocabulary": sorted(self._pair_filter.usable_glosses),
            "examples": self._anchor_sampler.context,
        }
        self._max_string_length = max(
            compute_max_string_length(cell) for pair in pairs for cell in pair
        )
        self._schema = build_object_schema(
            pairs=build_array_schema(
                pairs_per_request,
                build_object_schema(
                    gloss=build_string_schema(self._max_string_length),
                    text=build_string_schema(self._max_string_length),
                ),
            )
        )
        self._tokens_per_pair = ceil(
            sum(estimate_max_string_tokens(cell) for pair in pairs for cell in pair) / len(pairs)
        )
        self._anchors_by_request: list[list[GlossTextPair]] = []

        self._generated_pairs: list[GlossTextPair] = []
        self._dropped: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._accepted_counts: list[int] = []  # per processed answer

    def build_requests(self, start: int, count: int) -> list[LlmRequest]:
        while len(self._anchors_by_request) < start + count:
            self._anchors_by_request.append(
                self._new_word_sampler.sample_pairs(self._new_word_count)
                + self._anchor_sampler.sample_pairs(self._anchor_count)
            )
        answer_tokens = self._pairs_per_request * self._tokens_per_pair
        # The request number keeps requests distinct where a small corpus repeats the anchors.
        return [
            self._prompt.build_request(
                self._schema,
                answer_tokens,
                **self._constant_fields,
                anchors=anchors,
                number=request_number,
            )
            for request_number, anchors in enumerate(
                self._anchors_by_request[start : start + count], start + 1
            )
        ]

    def log_estimate(self, client: LlmClient) -> None:
        """Log the estimated cost of the pairs that the stored answers do not provide."""
        self._read_cached_answers(client)
        if self._accepted_counts:
            answer_count, pair_count = len(self._accepted_counts), sum(self._accepted_counts)
            logger.info(f"{answer_count:,} stored answers give {pair_count:,} pairs")
        if self._stop_reason:
            client.log_estimate([])
            return
        request_count = ceil(self._missing_pair_count / self._recent_pairs_per_request)
        basis = "at the recent yield" if self._accepted_counts else "if all pass the filters"
        max_request_count = (
            ceil(self._missing_pair_count / self._min_pairs_per_request) + ACCEPTANCE_WINDOW_SIZE
        )
        logger.info(
            f"{self._missing_pair_count:,} pairs take {request_count:,} requests {basis}, "
            f"as estimated below, and up to about {max_request_count:,} if few pass; "
            "--budget sets a limit"
        )
        first_round_size = min(request_count, MAX_BATCH_ROUND_SIZE)
        client.log_estimate(
            self.build_requests(len(self._accepted_counts), first_round_size),
            round_count=request_count / first_round_size,
        )

    def generate_pairs(
        self, client: LlmClient, output_directory: Path, batch: bool = False
    ) -> dict[str, Any]:
        """Write the unfiltered pairs up to the last one needed, and return the summary."""
        self._read_cached_answers(client)
        while not self._stop_reason:
            round_size = self._compute_batch_size() if batch else self._compute_round_size()
            client.fetch_answers(self.build_requests(len(self._accepted_counts), round_size))
            self._read_cached_answers(client)
        if not self._generated_pairs:
            raise SltError(
                f"the model wrote no pair (answers: {format_failure_counts(self._failures)}); "
                "choose another model, or retry with --retry-failed"
            )
        summary = {
            "count": self.count,
            "stopped": self._stop_reason,
            "context": len(self._anchor_sampler.context),
            "per_request": self._pairs_per_request,
            "seed": self._seed,
            "requests": len(self._accepted_counts),
            "read": len(self._generated_pairs),
            "kept": sum(self._accepted_counts),
            "dropped": {reason: self._dropped[reason] for reason in REJECTION_REASONS},
            "failures": dict(self._failures),
            "prompt": self._prompt.identity,
            "llm": client.summarize_answers(),
        }
        write_generated_table(
            output_directory / TABLE_FILE, GlossTextPair._fields, self._generated_pairs
        )
        FORMAT.write_json(output_directory / SUMMARY, summary)
        return summary

    @property
    def _missing_pair_count(self) -> int:
        return self.count - len(self._generated_pairs) + self._dropped.total()

    @property
    def _stop_reason(self) -> str | None:
        if not self._missing_pair_count:
            return "count_reached"
        window = self._accepted_counts[-ACCEPTANCE_WINDOW_SIZE:]
        is_below_min_rate = (
            len(window) == ACCEPTANCE_WINDOW_SIZE
            and sum(window) < ACCEPTANCE_WINDOW_SIZE * self._min_pairs_per_request
        )
        return "dried_up" if is_below_min_rate else None

    @property
    def _recent_pairs_per_request(self) -> float:
        """The mean accepted count in the later half of the answers, or else the requested count."""
        recent_counts = self._accepted_counts[len(self._accepted_counts) // 2 :] or [
            self._pairs_per_request
        ]
        return max(sum(recent_counts) / len(recent_counts), self._min_pairs_per_request)

    def _compute_round_size(self) -> int:
        """Return at most the requests needed. The first is sent alone, to warm the prompt cache."""
        return min(
            ceil(self._missing_pair_count / self._pairs_per_request),
            max(len(self._accepted_counts), 1),
            MAX_ROUND_SIZE,
        )

    def _compute_batch_size(self) -> int:
        """Return the next batch's size. A batch may take a day, so later ones add a 10 % margin."""
        if (
            min_remaining_count := ceil(self.count / self._pairs_per_request)
            - len(self._accepted_counts)
        ) > 0:
            return min(min_remaining_count, MAX_BATCH_ROUND_SIZE)
        if self._recent_pairs_per_request == self._min_pairs_per_request:
            return ACCEPTANCE_WINDOW_SIZE
        return min(
            ceil(1.1 * self._missing_pair_count / self._recent_pairs_per_request),
            MAX_BATCH_ROUND_SIZE,
        )

    def _read_cached_answers(self, client: LlmClient) -> None:
        """Process stored answers up to the first missing one, so a finished job sends nothing."""
        while not self._stop_reason and (
            answer := client.get_cached_answer(*self.build_requests(len(self._accepted_counts), 1))
        ):
            self._process_answer(answer)

    def _process_answer(self, answer: LlmAnswer) -> None:
        pairs = (
            [GlossTextPair(**pair) for pair in answer.content["pairs"]] if answer.content else []
        )
        complete_pairs = [
            GlossTextPair(*map(clean_text, pair))
            for pair in pairs
            if max(map(len, pair)) < self._max_string_length
        ]
        if answer.failure or len(complete_pairs) < len(pairs):
            self._failures[answer.failure or "cut_off"] += 1
        previous_missing_count = self._missing_pair_count
        for pair in complete_pairs:
            # A table's reader skips blank rows and repeated headers.
            if self._missing_pair_count and any(pair) and pair != GlossTextPair._fields:
                self._generated_pairs.append(pair)
                if reason := self._pair_filter.find_rejection_reason(*pair):
                    self._dropped[reason] += 1
        self._accepted_counts.append(previous_missing_count - self._missing_pair_count)

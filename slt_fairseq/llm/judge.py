"""Requests an LLM's verdict on each clip's translation. The rubric is in the prompts."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.llm.client import LlmClient
from slt_fairseq.llm.judge_scores import Rating, Verdict
from slt_fairseq.llm.prompt import PromptTemplate
from slt_fairseq.llm.request import LlmAnswer, LlmRequest
from slt_fairseq.llm.schemas import build_object_schema, format_language_name
from slt_fairseq.text.cleaning import compute_sentence_key

MIN_RATING = Rating(1, 1, False)

_SCORE_SCHEMA = {"type": "integer", "minimum": 1, "maximum": 10}
_RATING_SCHEMA = build_object_schema(
    fidelity=_SCORE_SCHEMA, quality=_SCORE_SCHEMA, fluent_but_wrong={"type": "boolean"}
)
_CHOICE_SCHEMA = build_object_schema(better={"type": "string", "enum": ["first", "second", "tie"]})
# The choices with the hypothesis first, then with it second. All others contradict each other.
_PREFERENCE_BY_CHOICES = {
    ("first", "second"): "win",
    ("second", "first"): "loss",
    ("tie", "tie"): "tie",
}


class JudgeInput(NamedTuple):
    reference: str
    hypothesis: str
    baseline: str | None = None


class Judge:
    def __init__(
        self, inputs: Sequence[JudgeInput], lang: str, prompt_directory: Path | None
    ) -> None:
        self._language = format_language_name(lang)
        self._rating_prompt = PromptTemplate.load(
            "rate", ["language", "reference", "translation"], prompt_directory
        )
        self._comparison_prompt = PromptTemplate.load(
            "compare", ["language", "reference", "first", "second"], prompt_directory
        )
        self.prompts = [self._rating_prompt.identity, self._comparison_prompt.identity]
        self._requests_by_input = [
            (
                judge_input,
                self._build_rating_requests(judge_input),
                self._build_comparison_requests(judge_input),
            )
            for judge_input in inputs
        ]
        self.requests = [
            request
            for _, ratings, comparisons in self._requests_by_input
            for request in (*ratings, *comparisons)
        ]

    def _build_rating_requests(self, judge_input: JudgeInput) -> list[LlmRequest]:
        if _is_empty(judge_input.hypothesis):
            return []
        texts = {"reference": judge_input.reference, "translation": judge_input.hypothesis}
        return [
            self._rating_prompt.build_request(_RATING_SCHEMA, 40, language=self._language, **texts)
        ]

    def _build_comparison_requests(self, judge_input: JudgeInput) -> list[LlmRequest]:
        """Return a request for each order of the two outputs, unless the preference is trivial."""
        if judge_input.baseline is None or _get_trivial_preference(judge_input):
            return []
        constant_fields = {"language": self._language, "reference": judge_input.reference}
        orders = (
            (judge_input.hypothesis, judge_input.baseline),
            (judge_input.baseline, judge_input.hypothesis),
        )
        return [
            self._comparison_prompt.build_request(
                _CHOICE_SCHEMA, 20, **constant_fields, first=first, second=second
            )
            for first, second in orders
        ]

    def request_verdicts(self, client: LlmClient) -> list[Verdict]:
        answers = iter(client.get_answers(self.requests))
        return [
            _build_verdict(
                judge_input, [next(answers) for _ in ratings], [next(answers) for _ in comparisons]
            )
            for judge_input, ratings, comparisons in self._requests_by_input
        ]


def _is_empty(text: str) -> bool:
    return not compute_sentence_key(text)


def _get_trivial_preference(judge_input: JudgeInput) -> str | None:
    """Return the preference if the outputs are equal or one is empty, and otherwise None."""
    if judge_input.baseline is None:
        return None
    is_empty = _is_empty(judge_input.hypothesis), _is_empty(judge_input.baseline)
    if judge_input.hypothesis == judge_input.baseline or all(is_empty):
        return "tie"
    return {(False, True): "win", (True, False): "loss"}.get(is_empty)


def _build_verdict(
    judge_input: JudgeInput,
    rating_answers: Sequence[LlmAnswer],
    comparison_answers: Sequence[LlmAnswer],
) -> Verdict:
    rating: Rating | None = MIN_RATING
    if rating_answers:
        rating = Rating(**rating_answers[0].content) if rating_answers[0].content else None
    preference = _get_trivial_preference(judge_input)
    choices = [answer.content["better"] for answer in comparison_answers if answer.content]
    if len(choices) == 2:
        preference = _PREFERENCE_BY_CHOICES.get((choices[0], choices[1]), "inconsistent")
    failure = next(
        (answer.failure for answer in (*rating_answers, *comparison_answers) if answer.failure),
        None,
    )
    return Verdict(rating, preference, bool(comparison_answers), failure)

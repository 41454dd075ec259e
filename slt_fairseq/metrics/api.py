"""The public scoring API: `compute_scores` and its result."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, fields
from typing import Any, Self

from slt_fairseq.corpus.catalog import CUSTOM_CORPUS
from slt_fairseq.errors import SltError
from slt_fairseq.files.validation import validate_stored
from slt_fairseq.metrics.formatting import format_scores
from slt_fairseq.metrics.rouge import DEFAULT_BETA, Beta
from slt_fairseq.metrics.scorer import DEFAULT_SMOOTHING
from slt_fairseq.metrics.systems import ScoringOptions, score_systems
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.limits import MAX_SCORED_LENGTH


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Scores(Mapping[str, Any]):
    """Unrounded scores, by attribute or by their key in scores.json. `str` gives a table."""

    bleu1: float
    bleu2: float
    bleu3: float
    bleu4: float
    chrf: float
    rouge_l: float
    wer: float
    exact_match: float
    length_ratio: float
    sentences: int
    hyp_tokens: int
    ref_tokens: int
    distinct_sentences: int | None = None  # release 0.1.0 did not store it
    substitutions: int
    deletions: int
    insertions: int
    signatures: dict[str, str]
    with_dot: Scores | None = None  # with a final " .", if the corpus's conventions specify it
    # Only in an experiment's scores.json:
    simulated: bool | None = None
    checkpoints: dict[str, str] | None = None  # the SHA-256 of each decoded checkpoint, by path

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Convert the content of a scores.json, with or without its version header."""
        return validate_stored(cls, dict(stored), "scores.json")

    def __getitem__(self, key: str) -> Any:
        if key not in list(self):
            raise KeyError(key)
        value = getattr(self, key)
        return dict(value) if isinstance(value, Scores) else value

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self) if getattr(self, field.name) is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        values = (f"{key}={self[key]:.2f}" for key in ("bleu4", "chrf", "rouge_l", "wer"))
        return f"Scores({', '.join(values)}, sentences={self.sentences})"

    def __str__(self) -> str:
        return format_scores(self)


def compute_scores(
    hypotheses: Iterable[str],
    references: Iterable[str | Iterable[str]],
    lang: str | None = None,
    *,
    corpus: str = CUSTOM_CORPUS,
    glosses: bool = False,
    lowercase: bool = False,
    tokenize: str | None = None,
    smooth: str = DEFAULT_SMOOTHING,
    rouge_beta: Beta = DEFAULT_BETA,
) -> Scores:
    """Score `hypotheses` as `slt score` does, with the options of the same names.

    `references[i]` is the reference of `hypotheses[i]`, or a list of its references. `corpus`
    selects scoring conventions, and `glosses` is `--column gloss`. `lang` has no effect, since the
    script of the references selects the tokenizer.

    >>> compute_scores(["it rains in the north"], ["it rains in the south"], lang="en")
    Scores(bleu4=66.87, chrf=69.01, rouge_l=80.00, wer=20.00, sentences=1)
    """
    options = ScoringOptions(corpus, glosses, lowercase, tokenize, smooth, rouge_beta)
    hypothesis_texts = _validate_texts(hypotheses, "hypotheses")
    reference_lists = []
    for index, item in enumerate(_validate_list(references, "references")):
        name = f"references[{index}]"
        is_list = isinstance(item, Iterable) and not isinstance(item, str | bytes)
        texts = _validate_texts(item, name) if is_list else [_validate_text(item, name)]
        if not (any(texts) or glosses):
            raise SltError(f"{name} is empty; every hypothesis needs a reference")
        reference_lists.append(texts)
    if len(hypothesis_texts) != len(reference_lists):
        raise SltError(
            f"len(hypotheses)={len(hypothesis_texts)} differs from len(references)="
            f"{len(reference_lists)}; references[i] is the reference, or the list of references, "
            "of hypotheses[i]"
        )
    return Scores.from_stored(score_systems({"": hypothesis_texts}, reference_lists, options))


def _validate_list(items: object, name: str) -> list[object]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping | Set):
        raise SltError(f"{name} must be a list of sentences, got {type(items).__name__}")
    return list(items)


def _validate_texts(items: object, name: str) -> list[str]:
    texts = _validate_list(items, name)
    return [_validate_text(text, f"{name}[{index}]") for index, text in enumerate(texts)]


def _validate_text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise SltError(f"{name} must be a string, got {type(text).__name__}")
    if len(cleaned := clean_text(text)) > MAX_SCORED_LENGTH:
        raise SltError(f"{name} has over {MAX_SCORED_LENGTH:,} characters; give one sentence")
    return cleaned

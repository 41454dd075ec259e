"""The one scorer for validation and test."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEUScore

from slt_fairseq import __version__
from slt_fairseq.corpus.catalog import CORPORA, CUSTOM_CORPUS
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.metrics import wer
from slt_fairseq.metrics.groups import assign_groups
from slt_fairseq.metrics.rouge import DEFAULT_BETA, RATIO_BETA, Beta, compute_rouge_l
from slt_fairseq.text.cleaning import clean_text, compute_sentence_key
from slt_fairseq.text.scoring_conventions import (
    ScoringConventions,
    add_final_dot,
    remove_final_dot,
)
from slt_fairseq.text.unspaced_scripts import ZERO_WIDTH_SPACE, has_unspaced_script

if TYPE_CHECKING:
    from slt_fairseq.corpus.data_directory import DataDirectory

SCORES_FORMAT = FileFormat("scores", 1)
METRIC_LABELS = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "chrf": "chrF",
    "rouge_l": "ROUGE-L",
    "wer": "WER",
    "exact_match": "Exact",
}
WITH_DOT_KEY = "with_dot"  # the key of the second form, where a corpus has two
DOT_LABELS = ("Without a final dot", 'With " ." at the end of every sentence')

# Those of sacreBLEU's tokenizers that need no other package and no download.
TOKENIZERS = ("13a", "char", "intl", "none", "zh")
SMOOTHING_METHODS = tuple(BLEU.SMOOTH_DEFAULTS)
DEFAULT_SMOOTHING = "exp"

_ORDERS = (1, 2, 3, 4)
_MATCH_KEYS = [f"matches{order}" for order in _ORDERS]
_NGRAM_KEYS = [f"ngrams{order}" for order in _ORDERS]
BLEU_COUNT_KEYS = ["hyp_tokens", "ref_tokens", *_MATCH_KEYS, *_NGRAM_KEYS]  # in sacreBLEU's order
COUNT_KEYS = (*BLEU_COUNT_KEYS, *wer.EditCounts._fields, "exact_matches", "sentences")

References = Sequence[str | Sequence[str]]  # for each sentence, one or several
ScoringPair = tuple[str, list[str]]  # a hypothesis and its references


class SentenceStatistics(NamedTuple):
    """One sentence's statistics. The scores of any set of sentences follow from theirs."""

    counts: list[int]  # its `COUNT_KEYS`
    chrf: list[int]
    rouge_l: float
    reference_keys: tuple[str, ...]  # the `compute_sentence_key` of each reference

    def get_count(self, name: str) -> int:
        return self.counts[COUNT_KEYS.index(name)]


class Scorer:
    """Scores hypotheses against one or several references each.

    Of several, BLEU uses all, and every other score the one that suits the hypothesis best.
    BLEU, ROUGE-L, WER and exact matches all see the same tokens. Unless `tokenize` names a
    tokenizer, glosses are split at spaces, and text into characters if the script of
    `sample_texts` has no spaces between words, and otherwise by 13a.
    `conventions` default to those registered for `corpus`. If they specify two forms of the text,
    `with_dot` is the scorer of the second.
    """

    def __init__(
        self,
        sample_texts: list[str],
        *,
        corpus: str = CUSTOM_CORPUS,
        conventions: ScoringConventions | None = None,
        glosses: bool = False,
        lowercase: bool = False,
        tokenize: str | None = None,
        smooth: str = DEFAULT_SMOOTHING,
        rouge_beta: Beta = DEFAULT_BETA,
    ) -> None:
        conventions = conventions or CORPORA.get_entry(corpus).conventions
        self._rewrite: Callable[[str], str] = str  # of both sides
        self._signature_suffix = ""  # names the rewrite
        if glosses and conventions.gloss_rules:
            self._rewrite, self._signature_suffix = conventions.clean_glosses, f"|cleanup:{corpus}"
            lowercase = True

        self.glosses = glosses
        self.rouge_beta = rouge_beta
        if not tokenize:
            tokenize = "none" if glosses else "char" if has_unspaced_script(sample_texts) else "13a"
        self.by_character = tokenize == "char"
        # `force` silences a warning about sentences that end in " .", as some corpora's do.
        self.bleu = _ClampedBleu(
            lowercase=lowercase, tokenize=tokenize, smooth_method=smooth, force=True
        )
        self.chrf = CHRF(lowercase=lowercase)

        self.with_dot: Scorer | None = None
        if conventions.both_dot_forms and not glosses:
            self.with_dot = copy(self)
            self.with_dot._rewrite, self.with_dot._signature_suffix = add_final_dot, "|dot:yes"
            self._rewrite, self._signature_suffix = remove_final_dot, "|dot:no"

    @classmethod
    def from_data(cls, data: DataDirectory, sample_texts: list[str], glosses: bool = False) -> Self:
        """Return the scorer for the corpus of `data`, without loading its plugin."""
        return cls(sample_texts, corpus=data.corpus, conventions=data.conventions, glosses=glosses)

    def compute_scores(self, hypotheses: Sequence[str], references: References) -> dict[str, Any]:
        """Return the content of scores.json: all scores of a test set, from 0 to 100, unrounded."""
        return build_scores_document(
            [
                variant.aggregate_statistics(variant.compute_statistics(hypotheses, references))
                for variant in self.variants
            ]
        )

    @property
    def variants(self) -> list[Scorer]:
        return [self, self.with_dot] if self.with_dot else [self]

    def compute_statistics(
        self, hypotheses: Sequence[str], references: References
    ) -> list[SentenceStatistics]:
        return list(
            map(self._compute_pair_statistics, self.prepare_test_set(hypotheses, references))
        )

    def aggregate_statistics(self, sentences: Sequence[SentenceStatistics]) -> dict[str, Any]:
        """Return the corpus-level scores of `sentences`."""
        counts = _sum_counts(sentence.counts for sentence in sentences)
        signatures = self._build_signatures(
            {len(sentence.reference_keys) for sentence in sentences}
        )
        groups = assign_groups([sentence.reference_keys for sentence in sentences])
        return {
            **{f"bleu{order}": self.compute_bleu_from_counts(counts, order) for order in _ORDERS},
            "chrf": self.chrf._aggregate_and_compute([s.chrf for s in sentences]).score,
            "rouge_l": 100 * fmean(sentence.rouge_l for sentence in sentences),
            "wer": self.compute_wer_from_counts(counts),
            "exact_match": 100 * counts["exact_matches"] / counts["sentences"],
            "length_ratio": counts["hyp_tokens"] / max(counts["ref_tokens"], 1),
            **{key: counts[key] for key in ("sentences", "hyp_tokens", "ref_tokens")},
            "distinct_sentences": len(set(groups)),
            **{key: counts[key] for key in wer.EditCounts._fields},
            "signatures": {key: text + self._signature_suffix for key, text in signatures.items()},
        }

    def compute_counts(self, hypotheses: Sequence[str], references: References) -> dict[str, int]:
        """Return the `COUNT_KEYS` of a batch, which can be summed over batches and processes."""
        return _sum_counts(
            map(self._compute_pair_counts, self._build_pairs(hypotheses, references))
        )

    def compute_bleu_from_counts(self, counts: Mapping[str, float], order: int = 4) -> float:
        return self.bleu.compute_bleu(
            correct=[int(counts[key]) for key in _MATCH_KEYS[:order]],
            total=[int(counts[key]) for key in _NGRAM_KEYS[:order]],
            sys_len=int(counts["hyp_tokens"]),
            ref_len=int(counts["ref_tokens"]),
            smooth_method=self.bleu.smooth_method,
            max_ngram_order=order,
        ).score

    def compute_wer_from_counts(self, counts: Mapping[str, float]) -> float:
        edits = wer.EditCounts(*(int(counts[key]) for key in wer.EditCounts._fields))
        # Of several references, the one that was aligned need not be the one that BLEU counts.
        aligned_tokens = int(counts["hyp_tokens"]) + edits.deletions - edits.insertions
        return wer.compute_error_rate(sum(edits), aligned_tokens)

    def tokenize_text(self, text: str) -> list[str]:
        return self.bleu._preprocess_segment(self._separate_words(text)).split()

    def prepare_test_set(
        self, hypotheses: Sequence[str], references: References
    ) -> list[ScoringPair]:
        """Return the cleaned pairs of a test set. Raise SltError if no reference has a token."""
        pairs = self._build_pairs(hypotheses, references)
        texts = [text for _, pair_references in pairs for text in pair_references]
        if not any(map(self.tokenize_text, texts)):
            raise SltError("there are no references to score against")
        return pairs

    def _build_pairs(self, hypotheses: Sequence[str], references: References) -> list[ScoringPair]:
        if len(hypotheses) != len(references):
            raise SltError(f"{len(hypotheses)} hypotheses for {len(references)} references")
        pairs = []
        for hypothesis, pair_references in zip(hypotheses, references, strict=True):
            texts = filter(
                None,
                map(
                    self._clean_text,
                    [pair_references] if isinstance(pair_references, str) else pair_references,
                ),
            )
            if nonempty_texts := list(filter(None, map(self._rewrite, texts))):
                pairs.append((self._rewrite(self._clean_text(hypothesis)), nonempty_texts))
        # A corpus may have glosses for only some clips, but every clip has a text.
        if len(pairs) < len(references) and not self.glosses:
            raise SltError("cannot score against an empty reference")
        return pairs

    def _clean_text(self, text: str) -> str:
        return self._separate_words(clean_text(text))

    def _separate_words(self, text: str) -> str:
        """Replace zero-width spaces, which separate words but not glosses."""
        return text.replace(ZERO_WIDTH_SPACE, "" if self.glosses else " ")

    def _compute_pair_statistics(self, pair: ScoringPair) -> SentenceStatistics:
        """Compute all statistics in one pass, while the tokenizer has the pair in its cache."""
        hypothesis, references = pair
        tokens = self.tokenize_text(hypothesis)
        rouge = max(
            compute_rouge_l(tokens, self.tokenize_text(text), self.rouge_beta)
            for text in references
        )
        keys = tuple(map(compute_sentence_key, references))
        return SentenceStatistics(
            self._compute_pair_counts(pair), _extract_statistics(self.chrf, pair), rouge, keys
        )

    def _compute_pair_counts(self, pair: ScoringPair) -> list[int]:
        """Return one sentence's `COUNT_KEYS`."""
        edits = wer.count_minimum_edits(
            self.tokenize_text(pair[0]), map(self.tokenize_text, pair[1])
        )
        return [*_extract_statistics(self.bleu, pair), *edits, int(not any(edits)), 1]

    def _build_signatures(self, reference_counts: set[int]) -> dict[str, str]:
        reference_count, *other_counts = reference_counts
        self.bleu.num_refs = self.chrf.num_refs = (
            -1 if other_counts else reference_count
        )  # -1 reads "var"
        bleu = self.bleu.get_signature()

        def build_signature(*settings: str) -> str:
            shared = [f"{key}:{bleu.info[key]}" for key in ("nrefs", "case", "tok")]
            return "|".join([*shared, *settings, f"version:slt_fairseq-{__version__}"])

        beta = RATIO_BETA if self.rouge_beta == RATIO_BETA else f"{self.rouge_beta:g}"
        return {
            **{f"bleu{order}": str(bleu) for order in _ORDERS},
            "chrf": str(self.chrf.get_signature()),
            "rouge_l": build_signature(f"beta:{beta}"),
            "wer": build_signature(
                f"sub:{wer.SUBSTITUTION_COST}",
                f"del:{wer.DELETION_COST}",
                f"ins:{wer.INSERTION_COST}",
            ),
            "exact_match": build_signature(),
        }


def build_scores_document(variant_scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the content of scores.json, from the scores of each of a scorer's `variants`."""
    first, *dotted = variant_scores
    return {
        **SCORES_FORMAT.version_header,
        **first,
        **({WITH_DOT_KEY: dotted[0]} if dotted else {}),
    }


class _ClampedBleu(BLEU):
    """sacreBLEU's, but a perfect score is 100 and not 100.00000000000004."""

    @staticmethod
    def compute_bleu(*args: Any, **kwargs: Any) -> BLEUScore:
        result = BLEU.compute_bleu(*args, **kwargs)
        result.score = min(result.score, 100.0)
        return result


def _extract_statistics(metric: Metric, pair: ScoringPair) -> list[int]:
    """Return one sentence's counts. `corpus_score` would keep all reference n-grams in memory."""
    hypothesis, references = pair
    return metric._extract_corpus_statistics([hypothesis], [[text] for text in references])[0]


def _sum_counts(rows: Iterable[Sequence[int]]) -> dict[str, int]:
    columns = zip([0] * len(COUNT_KEYS), *rows, strict=True)
    return dict(zip(COUNT_KEYS, map(sum, columns), strict=True))

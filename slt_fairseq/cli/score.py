"""Score hypotheses with BLEU, chrF, ROUGE-L and WER, and compare systems by a paired test."""

import argparse
import json
from contextlib import suppress
from pathlib import Path

from slt_fairseq.cli.arguments import parse_corpus_name
from slt_fairseq.corpus.catalog import CUSTOM_CORPUS
from slt_fairseq.metrics.formatting import format_comparison, format_scores
from slt_fairseq.metrics.rouge import DEFAULT_BETA, MAX_BETA, RATIO_BETA, Beta
from slt_fairseq.metrics.scorer import DEFAULT_SMOOTHING, SMOOTHING_METHODS, TOKENIZERS
from slt_fairseq.metrics.systems import ScoringOptions, score_tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hyp",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="TABLE",
        help="hypotheses, with columns id and text; further tables are compared with the first",
    )
    parser.add_argument(
        "--ref",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="TABLE",
        help="references, such as a manifest; each further table gives its clips one more",
    )
    parser.add_argument("--lang", help="has no effect: the references' script selects --tokenize")
    parser.add_argument(
        "--corpus",
        type=parse_corpus_name,
        default=CUSTOM_CORPUS,
        metavar="NAME",
        help="follow the conventions of custom (default), phoenix14t, csl_daily, gsl, lsat or a "
        "corpus of --plugin; phoenix14t cleans up glosses, and scores text with and without a "
        "final dot",
    )
    parser.add_argument(
        "--column",
        choices=("text", "gloss"),
        default="text",
        help="the column of --ref to score against (default: %(default)s)",
    )
    parser.add_argument("--lowercase", action="store_true", help="ignore case in every score")
    parser.add_argument(
        "--tokenize",
        choices=TOKENIZERS,
        help="sacreBLEU's tokenizer, used for ROUGE-L and WER too; none splits at spaces "
        "(default: none for glosses, char for scripts without spaces, otherwise 13a)",
    )
    parser.add_argument(
        "--smooth",
        choices=SMOOTHING_METHODS,
        default=DEFAULT_SMOOTHING,
        help="BLEU's smoothing (default: %(default)s)",
    )
    parser.add_argument(
        "--rouge-beta",
        type=_parse_rouge_beta,
        default=DEFAULT_BETA,
        metavar="BETA",
        help=f"the weight of recall in ROUGE-L, or {RATIO_BETA} for each sentence's precision "
        "over its recall (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with unrounded scores")


def run(args: argparse.Namespace) -> None:
    options = ScoringOptions(
        corpus=args.corpus,
        glosses=args.column == "gloss",
        lowercase=args.lowercase,
        tokenize=args.tokenize,
        smooth=args.smooth,
        rouge_beta=args.rouge_beta,
    )
    result = score_tables(args.hyp, args.ref, options)
    format_result = format_scores if len(args.hyp) == 1 else format_comparison
    print(json.dumps(result, indent=2) if args.json else format_result(result))


def _parse_rouge_beta(text: str) -> Beta:
    if text.upper() == RATIO_BETA:
        return RATIO_BETA
    with suppress(ValueError):
        if 0 <= float(text) <= MAX_BETA:
            return float(text)
    raise argparse.ArgumentTypeError(
        f"{text} is neither a number from 0 to {MAX_BETA} nor {RATIO_BETA}"
    )

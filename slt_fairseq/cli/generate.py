"""Generate gloss-sentence pairs with an LLM until enough pass. slt pairs filters the result."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import add_sign_dictionary_argument, parse_positive_int
from slt_fairseq.cli.counts import format_filter_counts
from slt_fairseq.cli.llm_options import add_llm_arguments, create_client
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.sentences.generated_tables import format_failure_counts
from slt_fairseq.sentences.pair_generation import (
    DEFAULT_CONTEXT_PAIR_COUNT,
    DEFAULT_PAIRS_PER_REQUEST,
    TABLE_FILE,
    PairGenerator,
)
from slt_fairseq.signs.dictionary.table import read_new_words

STOP_REASON_MESSAGES = {
    "count_reached": "reached the count",
    "dried_up": "the acceptance rate fell too low, short",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="data directory, from slt prepare")
    parser.add_argument("--output", type=Path, required=True, help=f"directory for {TABLE_FILE}")
    parser.add_argument(
        "--count",
        type=parse_positive_int,
        help="pairs that must pass (default: as many as training clips)",
    )
    parser.add_argument(
        "--context",
        type=parse_positive_int,
        default=DEFAULT_CONTEXT_PAIR_COUNT,
        help="training pairs that every request shows (default: %(default)s)",
    )
    parser.add_argument(
        "--per-request",
        type=parse_positive_int,
        default=DEFAULT_PAIRS_PER_REQUEST,
        help="new pairs that a request asks for (default: %(default)s)",
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="of the context and anchors (default: %(default)s)"
    )
    add_sign_dictionary_argument(parser)
    add_llm_arguments(parser)


def check_inputs(args: argparse.Namespace) -> None:
    _create_generator(args).log_estimate(create_client(args))


def run(args: argparse.Namespace) -> None:
    generator = _create_generator(args)
    with create_client(args) as client:
        generator.log_estimate(client)
        if client.dry_run:
            return
        summary = generator.generate_pairs(client, args.output, args.batch)
    failures = format_failure_counts(summary["failures"])
    print(f"{format_filter_counts(summary, 'pairs')} ({args.output / TABLE_FILE})")
    stop_reason = STOP_REASON_MESSAGES[summary["stopped"]]
    print(
        f"{stop_reason} of {generator.count:,} pairs after {summary['requests']:,} requests"
        + (failures and f"; answers: {failures}")
    )


def _create_generator(args: argparse.Namespace) -> PairGenerator:
    data = DataDirectory(args.data)
    new_words = read_new_words(args.sign_dictionary, data)
    return PairGenerator(
        data, args.count, args.context, args.per_request, args.seed, args.prompts, new_words
    )

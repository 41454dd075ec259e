"""Paraphrase each distinct training sentence with an LLM. slt paraphrases filters the result."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import parse_positive_int
from slt_fairseq.cli.llm_options import add_llm_arguments, create_client
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.sentences.generated_tables import format_failure_counts
from slt_fairseq.sentences.paraphrase_generation import TABLE_FILE, ParaphraseGenerator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="data directory, from slt prepare")
    parser.add_argument("--output", type=Path, required=True, help=f"directory for {TABLE_FILE}")
    parser.add_argument(
        "--count",
        type=parse_positive_int,
        default=3,
        help="paraphrases per sentence (default: %(default)s)",
    )
    add_llm_arguments(parser)


def check_inputs(args: argparse.Namespace) -> None:
    create_client(args).log_estimate(_create_generator(args).requests)


def run(args: argparse.Namespace) -> None:
    generator = _create_generator(args)
    with create_client(args) as client:
        client.log_estimate(generator.requests)
        if client.dry_run:
            return
        summary = generator.generate_paraphrases(client, args.output)
    failures = format_failure_counts(summary["failures"])
    print(
        f"paraphrased {summary['paraphrased_sentences']:,} of {summary['sentences']:,} sentences "
        f"({args.output / TABLE_FILE})" + (failures and f"; answers: {failures}")
    )


def _create_generator(args: argparse.Namespace) -> ParaphraseGenerator:
    return ParaphraseGenerator(DataDirectory(args.data), args.count, args.prompts)

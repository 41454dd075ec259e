"""Have an LLM rate hypotheses against references, and compare them with a baseline's."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import parse_fraction
from slt_fairseq.cli.llm_options import add_llm_arguments, create_client
from slt_fairseq.files import check_input_not_overwritten
from slt_fairseq.llm import judge_scores
from slt_fairseq.llm.judge_job import JudgeJob
from slt_fairseq.metrics.significance import describe_sample_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--hyp", type=Path, required=True, help="table with id and text")
    parser.add_argument("--ref", type=Path, required=True, help="references, such as a manifest")
    parser.add_argument("--lang", required=True, help="the text's language code, such as de or zh")
    parser.add_argument("--output", type=Path, required=True, help="directory for the verdicts")
    parser.add_argument("--baseline", type=Path, help="hypotheses to compare with, blindly")
    parser.add_argument(
        "--min-coverage",
        type=parse_fraction,
        default=judge_scores.MIN_COVERAGE,
        metavar="SHARE",
        help="give no score if fewer of the clips got a verdict (default: %(default)s)",
    )
    add_llm_arguments(parser)


def check_inputs(args: argparse.Namespace) -> None:
    _create_job(args).log_estimate(create_client(args))


def run(args: argparse.Namespace) -> None:
    for table in (args.hyp, args.ref, args.baseline):
        if table and table.exists():
            check_input_not_overwritten(table, args.output / judge_scores.TABLE_FILE)
    job = _create_job(args)
    if summary := job.judge_hypotheses(create_client(args), args.output, args.min_coverage):
        for section in filter(summary.__contains__, judge_scores.LABELS):
            print(f"Model-judged {section}, with 95 % confidence intervals:")
            for label, cell in judge_scores.format_judge_scores(summary, section).items():
                print(f"  {label:<20}{cell}")
        print(describe_sample_size(summary["distinct_sentences"]))


def _create_job(args: argparse.Namespace) -> JudgeJob:
    return JudgeJob(args.hyp, args.ref, args.lang, args.baseline, args.prompts)

"""Turn a corpus into a data directory: a manifest per split, vocabularies, config.yaml."""

import argparse
from dataclasses import fields
from pathlib import Path

from slt_fairseq.cli.arguments import parse_corpus_name, parse_positive_float, parse_positive_int
from slt_fairseq.corpus.data_directory import FEATURE_KINDS
from slt_fairseq.pipeline.prepare_data import PrepareOptions, prepare_data
from slt_fairseq.text.vocabulary import TEXT_VOCABULARY_KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--corpus",
        type=Path,
        required=True,
        help="a table (text or .xlsx), a download or published features",
    )
    add(
        "--name",
        type=parse_corpus_name,
        default=PrepareOptions.name,
        help="custom (default), phoenix14t, csl_daily, gsl, lsat, or a corpus of --plugin",
    )
    add("--lang", help="language of the text, such as de or zh (default: the named corpus's)")
    add("--output", type=Path, required=True, help="data directory to write")
    add("--feats", choices=FEATURE_KINDS, help="the models' input (default: what suits the media)")
    add("--features", help="directory for the stores, relative to --output (../dump/<feats>)")
    add("--media", type=Path, help="directory or keypoint file that holds the clips' media, by id")
    add("--split-by", default="", help="a table: video or signer; GSL: si or sd")
    add(
        "--split-seed",
        type=int,
        default=PrepareOptions.split_seed,
        help="seed for a corpus without a split",
    )
    add(
        "--source-fps",
        type=parse_positive_float,
        help="frame rate of frame directories and arrays (25)",
    )
    add(
        "--y-scale",
        type=parse_positive_float,
        help="multiplies heights, to correct the aspect ratio",
    )
    add("--mirrored", action="store_true", help="the video is flipped horizontally")
    add(
        "--vocab",
        choices=("auto", *TEXT_VOCABULARY_KINDS),
        default=PrepareOptions.vocab,
        help="auto is char for scripts without word spaces, and otherwise bpe",
    )
    add(
        "--vocab-size",
        type=parse_positive_int,
        default=PrepareOptions.vocab_size,
        help="maximum number of subword pieces (%(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    values = {field.name: getattr(args, field.name) for field in fields(PrepareOptions)}
    data = prepare_data(PrepareOptions(**values))
    print(f"The text vocabulary has {len(data.text_vocabulary):,} symbols.")

"""Turn ELAN files, or SRT and WebVTT subtitles beside their videos, into a corpus table."""

import argparse
from contextlib import suppress
from pathlib import Path

from slt_fairseq.annotations.corpus_table import write_corpus_table
from slt_fairseq.annotations.elan import ElanSelection
from slt_fairseq.errors import escape_control_characters

MAX_OFFSET_SECONDS = 86_400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", help=".eaf, .srt or .vtt files, or directories of them")
    add(
        "--output",
        type=Path,
        required=True,
        help="table to write, such as corpus.tsv; the times of glosses go to corpus.signs.tsv",
    )
    add("--overwrite", action="store_true", help="replace a table that you wrote or edited")
    add("--media", type=Path, help="directory of the videos or .pose files, if they are not found")
    add(
        "--offset",
        type=_parse_offset_seconds,
        default=0.0,
        help="seconds by which the signing comes later",
    )
    add = parser.add_argument_group(
        "ELAN (each may be repeated, and may hold * and ?)"
    ).add_argument
    for option, name, help_text in (
        ("--text-tier", "NAME", "the tier of translations, one for each signer"),
        ("--gloss-tier", "NAME", "the tiers of glosses, such as one for each hand"),
        ("--video", "[WHO=]NAME", "among linked videos, by name or number; WHO: signer or tier"),
    ):
        add(option, action="append", default=[], metavar=name, help=help_text)
    add = parser.add_argument_group("subtitles").add_argument
    add("--lang", default="", help="read video.LANG.vtt, where there are several languages")
    add("--keep-cues", action="store_true", help="a row for each cue, not for each sentence")


def run(args: argparse.Namespace) -> None:
    sentences, statistics, signs_path = write_corpus_table(
        args.inputs,
        args.output,
        selection=ElanSelection(args.text_tier, args.gloss_tier, args.video),
        media_directory=args.media,
        offset_seconds=args.offset,
        lang=args.lang,
        keep_cues=args.keep_cues,
        overwrite=args.overwrite,
    )
    print(*map(escape_control_characters, statistics.format_lines()), sep="\n")
    hours = sum(sentence.end - sentence.start for sentence in sentences) / 3_600_000
    glossed_count = sum(bool(sentence.glosses) for sentence in sentences)
    print(
        f"{args.output}: {len(sentences):,} sentences ({glossed_count:,} with glosses), "
        f"{hours:.2f} hours"
    )
    if signs_path:
        sign_counts = [sum(bool(sign.gloss) for sign in s.signs) for s in sentences if s.signs]
        print(
            f"{signs_path}: {sum(sign_counts):,} signs in {len(sign_counts):,} clips"
            + ", for --sign_boundaries" * bool(sign_counts)
        )


def _parse_offset_seconds(text: str) -> float:
    with suppress(ValueError):
        if abs(float(text)) <= MAX_OFFSET_SECONDS:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 2.5 or -1")

"""Translate videos, frame directories, .pose files or .npy arrays with a packed model.

This is a research tool, and no substitute for an interpreter.
"""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from slt_fairseq.cli.arguments import (
    parse_positive_float,
    parse_positive_int,
)
from slt_fairseq.corpus.media_paths import VIDEO_SUFFIXES
from slt_fairseq.errors import ERROR_PREFIX, SltError, escape_control_characters, format_error_line
from slt_fairseq.fairseq_patches.memory_tuning import tune_memory
from slt_fairseq.files import FileFormat, check_input_not_overwritten, write_text
from slt_fairseq.files.ownership import check_replaceable
from slt_fairseq.inference.subtitles import format_subtitles
from slt_fairseq.inference.translation import Translation
from slt_fairseq.inference.translator import Translator, check_segment_options
from slt_fairseq.models.packed import HASHED_FILES, MODEL_CARD_FILE, SETTINGS_FILE, PackedModel

TRANSLATIONS_FORMAT = FileFormat("translations", 1)
SUBTITLE_FORMATS = ("srt", "vtt")
OUTPUT_FORMATS = ("text", "json", *SUBTITLE_FORMATS)
TRANSLATE_OPTION_NAMES = (
    "start",
    "end",
    "source_fps",
    "y_scale",
    "box",
    "mirrored",
    "pause",
    "max_seconds",
    "segments",
    "segments_tier",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Parse names such as How2Sign's -d5dN54tH2E.mp4 as values, as argparse does with -1.
    parser._negative_number_matcher = re.compile(r"-(?!-[a-z-]+(=|$))")
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="VIDEO")
    add("--model", type=Path, required=True, metavar="DIR", help="such as exp/baseline/model")
    add("--format", choices=OUTPUT_FORMATS, help="default: by the suffix of --output, or text")
    add("--output", type=Path, help="a file; for subtitles of several inputs, a directory")
    add(
        "--nbest",
        type=parse_positive_int,
        metavar="N",
        help="write JSON with the N best hypotheses and their scores",
    )
    add("--start", type=float, default=0.0, metavar="S", help="seconds into each input")
    add("--end", type=parse_positive_float, metavar="S")
    help_by_flag = {
        "--source-fps": "frames per second of frame directories and arrays (default: the corpus's)",
        "--y-scale": "for poses: multiplies heights, to correct the aspect ratio (default: 1, or "
        "the corpus's for input of its frame size); for coordinates in [0, 1], height / width",
        "--pause": "seconds of rest that always end a sentence, also in a short input",
        "--max-seconds": "the longest sentence; input up to this length is cut only by --pause "
        "(default: by the training clips)",
    }
    for flag, help_text in help_by_flag.items():
        add(flag, type=parse_positive_float, metavar="N", help=help_text)
    add("--segments", type=Path, metavar="FILE", help="sentence times: an SRT, WebVTT or ELAN file")
    add("--segments-tier", metavar="NAME", help="the ELAN tier that holds the sentences")
    add("--mirrored", action="store_true", help="the input is a mirror image, as from a selfie")
    add(
        "--box", metavar="X,Y,W,H", help="the signer's box in pixels (default: found automatically)"
    )
    add("--cpu", action="store_true", help="use no GPU")


def run(args: argparse.Namespace) -> None:
    output_format = _choose_format(args)
    check_segment_options(
        len(args.inputs), args.segments, args.segments_tier, args.pause, args.max_seconds
    )
    output_paths = _resolve_output_paths(args.inputs, args.output, output_format)
    if args.segments and args.segments.exists() and output_paths[0]:
        check_input_not_overwritten(args.segments, output_paths[0])
    tune_memory()
    translator = Translator(args.model, cpu=args.cpu, progress=True)
    for name in (SETTINGS_FILE, MODEL_CARD_FILE, *HASHED_FILES) if args.output else ():
        if (args.model / name).exists():
            check_input_not_overwritten(args.model / name, args.output)
    _print_model_notes(translator.model, args.mirrored)

    has_several_inputs = len(args.inputs) > 1
    entries: list[dict[str, Any]] = []
    lines, errors = [], []
    for path, output_path in zip(args.inputs, output_paths, strict=True):
        name = os.fsencode(path).decode(errors="replace")
        try:
            translation = _translate_input(translator, path, args)
        except (SltError, OSError) as error:
            error_line = format_error_line(error).encode(errors="replace").decode()
            errors.append(error_line.removeprefix(ERROR_PREFIX))
            entries.append({"input": name, "error": errors[-1]})
            if has_several_inputs:
                print(error_line, file=sys.stderr)
            continue
        entries.append({"input": name, **translation.to_dict(with_scores=bool(args.nbest))})
        if output_format in SUBTITLE_FORMATS:
            _write_output(output_path, format_subtitles(translation.sentences, output_format))
        elif output_format == "text":
            label = f"{name}\t" if has_several_inputs else ""
            lines.append("".join(f"{label}{text}\n" for _, _, text in translation.sentences))
            _write_output(output_path, "".join(lines) if output_path else lines[-1])
    if output_format == "json":
        content = {**TRANSLATIONS_FORMAT.version_header, "translations": entries}
        _write_output(args.output, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
    if errors:
        summary = f"{len(errors):,} of {len(args.inputs):,} inputs were not translated"
        raise SltError(summary if has_several_inputs else errors[0])


def _choose_format(args: argparse.Namespace) -> str:
    suffix = args.output.suffix[1:].lower() if args.output else ""
    if f".{suffix}" in (*VIDEO_SUFFIXES, ".pose", ".npy"):  # as after --output *.mp4
        raise SltError(f"--output names the text to write, such as talk.srt, and not {args.output}")
    default_format = "json" if args.nbest else "text"
    output_format = args.format or (suffix if suffix in OUTPUT_FORMATS else default_format)
    if args.nbest and output_format != "json":
        raise SltError(f"--nbest needs --format json, got {output_format}")
    return output_format


def _translate_input(translator: Translator, path: Path, args: argparse.Namespace) -> Translation:
    options = {name: getattr(args, name) for name in TRANSLATE_OPTION_NAMES}
    translation = translator.translate(path, nbest=args.nbest or 1, **options)
    if not translation.sentences:
        raise SltError(
            f"no signer was found in {path}; it must show the signer upright, with head, "
            "shoulders and moving hands"
        )
    for start, end in translation.no_signer:
        print(f"{path}: no signer, or no signing, from {start:g} s to {end:g} s", file=sys.stderr)
    for start, end, _ in (sentence for sentence in translation.sentences if sentence.unfamiliar):
        warning = f"the input from {start:g} s to {end:g} s is unlike the model's training data"
        print(f"warning: {path}: {warning}, so its text is unreliable", file=sys.stderr)
    return translation


def _resolve_output_paths(
    inputs: list[Path], output: Path | None, output_format: str
) -> list[Path | None]:
    """Return the output file of each input, or None for standard output."""
    output_paths = [output] * len(inputs)
    if output_format in SUBTITLE_FORMATS and (inputs[1:] or (output and output.is_dir())):
        if not output or output.is_file() or output.suffix[1:].lower() in SUBTITLE_FORMATS:
            raise SltError("subtitles of several inputs need --format, and a directory as --output")
        names = [path.resolve().name if path.is_dir() else path.stem for path in inputs]
        if duplicates := [name for name in set(names) if names.count(name) > 1]:
            raise SltError(
                f"two inputs would be written to {output / duplicates[0]}.{output_format}"
            )
        output_paths = [output / f"{name}.{output_format}" for name in names]
    for path, output_path in zip(inputs, output_paths, strict=True):
        if output_path and path.exists():
            check_input_not_overwritten(path, output_path)
    check_replaceable(*filter(None, dict.fromkeys(output_paths)))
    return output_paths


def _print_model_notes(model: PackedModel, mirrored: bool) -> None:
    if model.settings.data.simulated:
        print("note: this model learned from a simulated signer only", file=sys.stderr)
    if model.settings.footage and model.settings.footage.mirrored and not mirrored:
        print("note: the corpus was mirrored; footage like it needs --mirrored", file=sys.stderr)


def _write_output(output: Path | None, text: str) -> None:
    if output:
        write_text(output, text)
    else:
        print(escape_control_characters(text) if sys.stdout.isatty() else text, end="", flush=True)

"""Converts ELAN and subtitle files to a corpus table, and a table of sign boundaries."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.annotations.elan import ElanSelection, read_elan
from slt_fairseq.annotations.sentences import (
    ImportStatistics,
    TimedSentence,
    format_tables,
    shift_and_deduplicate,
)
from slt_fairseq.annotations.subtitles import read_subtitles
from slt_fairseq.annotations.video_locator import VideoLocator, list_files_recursively
from slt_fairseq.corpus.media_paths import MEDIA_SUFFIXES
from slt_fairseq.errors import SltError
from slt_fairseq.files import check_input_not_overwritten, write_atomically
from slt_fairseq.files.ownership import check_replaceable
from slt_fairseq.text.table import WORKBOOK_SUFFIXES

ELAN_SUFFIXES, SUBTITLE_SUFFIXES = (".eaf",), (".srt", ".vtt")
_ANNOTATION_SUFFIXES = (*ELAN_SUFFIXES, *SUBTITLE_SUFFIXES)


class ImportResult(NamedTuple):
    sentences: list[TimedSentence]
    statistics: ImportStatistics
    signs_path: Path | None  # None if no gloss tier was read


def write_corpus_table(
    inputs: Sequence[Path],
    output: Path,
    *,
    selection: ElanSelection,
    media_directory: Path | None = None,
    offset_seconds: float = 0.0,
    lang: str = "",
    keep_cues: bool = False,
    overwrite: bool = False,
) -> ImportResult:
    """Write the sentences of the files and directories `inputs` to `output`.

    If they have glosses, also write the glosses' times to `<stem of output>.signs.tsv`.
    """
    other_suffixes = (*_ANNOTATION_SUFFIXES, *MEDIA_SUFFIXES, *WORKBOOK_SUFFIXES, ".xls", ".ods")
    if output.is_dir() or output.suffix.lower() in other_suffixes:
        raise SltError(f"--output names the table to write, such as corpus.tsv, and not {output}")
    files, statistics = _find_annotation_files(inputs), ImportStatistics()
    videos = VideoLocator(media_directory)
    statistics.read_counts["files"] = len(files)
    elan_files = [file for file in files if file.suffix.lower() in ELAN_SUFFIXES]
    subtitle_files = [file for file in files if file.suffix.lower() in SUBTITLE_SUFFIXES]
    if not elan_files and (selection.text or selection.gloss or selection.video):
        raise SltError("--text-tier, --gloss-tier and --video are for .eaf files; there are none")
    annotated = read_elan(elan_files, selection, videos, statistics) if elan_files else []
    subtitled = read_subtitles(subtitle_files, lang, not keep_cues, videos, statistics)
    if shared_media := {s.media for s in annotated if s.media} & {s.media for s in subtitled}:
        raise SltError(
            f"{min(shared_media)} has both ELAN annotations and subtitles; list only the files of "
            "one kind"
        )
    sentences = shift_and_deduplicate(
        annotated + subtitled, round(1000 * offset_seconds), statistics
    )
    if not sentences:
        raise SltError(f"no sentence is left: {'. '.join(statistics.format_lines())}")

    corpus_table, sign_table = map(_encode_table, format_tables(sentences, output.parent))
    contents, signs_path = {output: corpus_table}, None
    if selection.gloss or any(sentence.glosses for sentence in sentences):
        signs_path = output.with_suffix(".signs.tsv")
        contents[signs_path] = sign_table
    for source in {*files, *(sentence.media for sentence in sentences if sentence.media)}:
        check_input_not_overwritten(source, *contents)
    for path, content in contents.items():  # before either is written, so that their ids match
        if not overwrite and not (path.is_file() and path.read_bytes() == content):
            check_replaceable(path)
    for path, content in contents.items():
        with write_atomically(path, overwrite=overwrite) as temporary_path:
            temporary_path.write_bytes(content)
    return ImportResult(sentences, statistics, signs_path)


def _find_annotation_files(inputs: Sequence[Path]) -> list[Path]:
    files_by_target: dict[Path, Path] = {}
    for path in inputs:
        if not path.exists():
            raise SltError(f"{path} does not exist")
        files = list_files_recursively(path) if path.is_dir() else [path]
        files = [file for file in files if file.suffix.lower() in _ANNOTATION_SUFFIXES]
        if not files:
            raise SltError(
                f"{path} {'holds' if path.is_dir() else 'is'} no .eaf, .srt or .vtt file"
            )
        for file in files:
            files_by_target.setdefault(file.resolve(), file.parent.resolve() / file.name)
    return sorted(files_by_target.values())


def _encode_table(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        name = text[: error.start].rpartition("\t")[2].rpartition("\n")[2]
        raise SltError(f"the file name that begins {name!r} is not UTF-8; rename it") from None

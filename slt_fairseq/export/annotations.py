"""Writes a bank's alignments in an annotation format."""

from pathlib import Path
from typing import Literal, NamedTuple

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.export.alignments import read_alignments
from slt_fairseq.export.ctm import CTM_FILENAME, write_ctm
from slt_fairseq.export.eaf import write_eaf_files


class AnnotationSummary(NamedTuple):
    sign_count: int
    aligned_clip_count: int
    clip_count: int
    written_names: list[str]
    skipped_names: list[str]  # of files that a user wrote or edited


def write_annotations(
    data: DataDirectory,
    bank_directory: Path | None,
    output_directory: Path,
    annotation_format: Literal["eaf", "ctm"] = "eaf",
) -> AnnotationSummary:
    """Write one ELAN file for each media file of the training split, or one CTM file."""
    clips = read_alignments(data, bank_directory)
    if annotation_format == "eaf":
        written_names, skipped_names = write_eaf_files(output_directory, clips)
    else:
        write_ctm(output_directory / CTM_FILENAME, clips)
        written_names, skipped_names = [CTM_FILENAME], []
    sign_counts = [len(clip.signs) for clip in clips if clip.signs]
    return AnnotationSummary(
        sum(sign_counts), len(sign_counts), len(clips), written_names, skipped_names
    )

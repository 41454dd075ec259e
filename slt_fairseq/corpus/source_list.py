"""The paths in sources.txt. A recipe reruns stage 1 when one changes, appears or is deleted."""

import os
from pathlib import Path

from slt_fairseq.corpus.media_paths import is_frame_file
from slt_fairseq.corpus.reader_types import Corpus

_OUTPUT_DIRECTORIES = ("dump", "exp")


def list_sources(corpus: Corpus, workdir_marker: str) -> list[str]:
    """Return absolute paths, except the directories that the later stages write to.

    A directory is a workdir if the relative path `workdir_marker` exists in it.
    """
    paths = list(corpus.sources)
    for path in dict.fromkeys([*corpus.watched_paths, *corpus.source_directories]):
        if _find_workdir_parts(path.absolute(), workdir_marker) is None:
            paths.append(path)
    for directory in corpus.source_directories:
        if not _find_workdir_parts(directory, workdir_marker):  # a corpus may be its own workdir
            paths += _list_annotation_files(directory)
    media = (clip.media for clips in (corpus.clips, corpus.rejected) for clip in clips)
    sources = dict.fromkeys([*(str(path.absolute()) for path in paths), *media])
    return list(filter(_is_accessible, sources))


def _list_annotation_files(directory: Path) -> list[Path]:
    with os.scandir(directory) as entries:
        names = sorted(entry.name for entry in entries if entry.is_file())
    return [
        directory / name
        for name in names
        if not (name.startswith(".") or name.endswith(".log") or is_frame_file(name))
    ]


def _find_workdir_parts(path: Path, workdir_marker: str) -> tuple[str, ...] | None:
    """Return `path` relative to its workdir if it is one or an output directory, else None."""
    if not _is_accessible(str(path)) or not path.is_dir():
        return None
    for workdir in (path, *path.parents):
        parts = path.relative_to(workdir).parts
        is_output = parts in ((), ("data",)) or parts[0] in _OUTPUT_DIRECTORIES
        is_output = is_output or parts[0].startswith("data_discovered")
        if is_output and os.access(workdir / workdir_marker, os.F_OK):
            return parts
    return None


def _is_accessible(path: str) -> bool:
    """Return False for a publisher's path whose directories the user may not enter."""
    try:
        Path(path).exists()
    except OSError:
        return False
    return bool(path)

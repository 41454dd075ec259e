"""Finds the files of a download, starting from any of its directories."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from slt_fairseq.corpus.reader_types import Corpus
from slt_fairseq.errors import SltError

MAX_PARENT_LEVELS = 3
MAX_CHILD_LEVELS = 2
MAX_DIRECTORY_ENTRIES = 200  # a larger directory holds clips or frames, and is not searched


def find_annotations(
    corpus: Corpus, path: Path, names: Sequence[str], archives: Sequence[str] = ()
) -> Path:
    """Return the file that identifies a download. `names` are its possible relative paths."""
    if not path.exists():
        raise SltError(f"{path} does not exist; --corpus names the directory of the download")
    if not path.is_dir():
        raise SltError(f"{path} is a file; --corpus names the directory of the unpacked download")
    return require_file(corpus, path.resolve(), names, archives)


def require_file(
    corpus: Corpus, base_directory: Path, names: Sequence[str], archives: Sequence[str] = ()
) -> Path:
    path = find_file(corpus, base_directory, names)
    if path is None:
        fix = (
            format_unpack_hint(base_directory, archives)
            or "give --corpus the directory of the whole download"
        )
        raise SltError(f"found no {names[0]} in or near {base_directory}; {fix}")
    return path


def format_unpack_hint(base_directory: Path, archives: Sequence[str]) -> str:
    """Return the instruction to unpack one of `archives`, or "" if none is found."""
    matches = next(_iterate_matches(base_directory, archives), None)
    if matches is None:
        return ""
    if matches[0].name.endswith("_00"):
        return f"unpack the parts first: cat {str(matches[0])[:-2]}* | tar xz"
    return f"unpack {os.path.normpath(matches[0])} first"


def find_file(corpus: Corpus, base_directory: Path, names: Sequence[str]) -> Path | None:
    """Return the closest of the relative paths `names`: in, below, or above `base_directory`.

    It becomes a source of the corpus, and the paths that could supersede it are watched.
    """
    matches = next(_iterate_matches(base_directory, names), None)
    if not matches:
        return None
    if len({path.resolve() for path in matches}) > 1:
        raise SltError(
            f"found both {matches[0]} and {matches[-1]}; give --corpus one of the copies"
        )
    corpus.sources.append(matches[0])
    for name in names:
        corpus.watched_paths += [base_directory / name, matches[0].with_name(Path(name).name)]
    return matches[0]


def contains_any_path(directory: Path, names: Sequence[str]) -> bool:
    """Return whether one of the relative paths `names` exists in or below `directory`."""
    levels = islice(_iterate_search_levels(directory), MAX_CHILD_LEVELS + 1)
    return any(
        os.access(parent / name, os.F_OK) for level in levels for parent in level for name in names
    )


def list_directory_and_parents(directory: Path) -> list[Path]:
    return [directory, *directory.parents[:MAX_PARENT_LEVELS]]


def resolve_unicode_path(path: Path) -> Path | None:
    """Return `path` in the Unicode normalisation that exists on disk, or None."""
    if os.path.exists(path):  # noqa: PTH110 (no error without permission)
        return path
    if str(path).isascii() or (parent := resolve_unicode_path(path.parent)) is None:
        return None
    spellings = (parent / unicodedata.normalize(form, path.name) for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, spellings), None)


def _iterate_matches(base_directory: Path, names: Sequence[str]) -> Iterator[list[Path]]:
    """Yield, for each search level with a match, the first existing name in each directory."""
    for level in _iterate_search_levels(base_directory):
        first_matches = (
            next(filter(os.path.exists, (parent / name for name in names)), None)
            for parent in level
        )
        if matches := [path for path in first_matches if path]:
            yield matches


def _iterate_search_levels(base_directory: Path) -> Iterator[list[Path]]:
    level = [base_directory]
    yield level
    for _ in range(MAX_CHILD_LEVELS):
        level = [child for directory in level for child in _list_subdirectories(directory)]
        yield level
    yield from ([directory] for directory in list_directory_and_parents(base_directory)[1:])


def _list_subdirectories(directory: Path) -> list[Path]:
    if not os.access(directory, os.R_OK | os.X_OK):
        return []
    with os.scandir(directory) as scan:
        entries = list(islice(scan, MAX_DIRECTORY_ENTRIES + 1))
    if len(entries) > MAX_DIRECTORY_ENTRIES:
        return []
    return sorted(Path(e) for e in entries if not e.name.startswith(".") and e.is_dir())

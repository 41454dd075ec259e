"""Sets of files whose names differ only in the split: labels.train, labels.dev, labels.test."""

import gzip
import pickle
import re
import zlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.corpus.media_paths import GZIP_MAGIC
from slt_fairseq.corpus.readers.splits import SPLIT_ALIASES
from slt_fairseq.errors import SltError, format_truncated_list

_SPLIT_FILE_NAME = re.compile(
    f"(.*)(?<![a-z])({'|'.join(SPLIT_ALIASES)})(?![a-z])(.*)", re.IGNORECASE
)


def find_split_file_sets(path: Path, is_match: Callable[[Path], bool]) -> list[list[Path]]:
    """Return the sets in the directory `path`, or of the file `path`, with a matching file."""
    file_sets = defaultdict(list)
    if path.is_dir() or (path.is_file() and _SPLIT_FILE_NAME.match(path.name)):
        for file in sorted((path if path.is_dir() else path.parent).iterdir()):
            if (
                (name := _SPLIT_FILE_NAME.match(file.name))
                and file.is_file()
                and file.name[0] != "."
            ):
                file_sets[name[1], name[3]].append(file)
    candidates = [files for files in file_sets.values() if path.is_dir() or path in files]
    return [files for files in candidates if any(map(is_match, files))]


def find_split_files(path: Path, is_match: Callable[[Path], bool]) -> dict[str, Path]:
    """Return each split's file, given their directory or any one of them. Train must exist."""
    file_sets = find_split_file_sets(path.absolute(), is_match)
    if not file_sets:
        raise SltError(f"{path} has no files named for the splits train, dev and test")
    file_sets = [files for files in file_sets if len(files) >= len(SPLITS)] or file_sets
    if len(file_sets) > 1:
        examples = format_truncated_list([files[-1].name for files in file_sets])
        raise SltError(
            f"{path} holds several sets of splits ({examples}); "
            "give --corpus one file of the set that you want"
        )
    file_by_split = {}
    for split in SPLITS:
        files = [file for file in file_sets[0] if _parse_split_name(file) == split]
        if not files and split != "train":
            continue
        if not files:
            raise SltError(f"{file_sets[0][-1]} has no {split} file beside it, named like itself")
        files = [file for file in files if file == path.absolute()] or files
        if len(files) > 1:
            raise SltError(f"{files[0]} and {files[1]} are both {split}; give --corpus one of them")
        file_by_split[split] = files[0]
    return file_by_split


def list_absent_split_files(file_by_split: dict[str, Path]) -> list[Path]:
    """Return the paths that the files of the splits outside `file_by_split` could have."""
    train_file = file_by_split["train"]
    prefix, _, suffix = _SPLIT_FILE_NAME.findall(train_file.name)[0]
    aliases = (alias for alias, split in SPLIT_ALIASES.items() if split not in file_by_split)
    return [train_file.with_name(prefix + alias + suffix) for alias in aliases]


def read_first_line(path: Path) -> str:
    """Return the start of any file in lower case, for format detection."""
    with path.open("rb") as file:
        return file.readline(1000).decode("utf-8-sig", "replace").lower()


def is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            zipped = file.peek(2).startswith(GZIP_MAGIC)
            return (gzip.GzipFile(fileobj=file) if zipped else file).read(1) == pickle.PROTO
        except EOFError, gzip.BadGzipFile, zlib.error:
            return False


def _parse_split_name(file: Path) -> str:
    return SPLIT_ALIASES[_SPLIT_FILE_NAME.findall(file.name)[0][1].lower()]

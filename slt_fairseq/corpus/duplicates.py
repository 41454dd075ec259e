"""Finds media with identical content, with a minimum of file reads."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from zlib import crc32

from slt_fairseq.corpus.media_paths import get_file_identity, list_frame_files
from slt_fairseq.files import compute_sha256, hash_lines

SAMPLE_BYTES = 2**14


def find_duplicate_media(media: Iterable[str]) -> dict[str, str]:
    """Map each file or frame directory that has a copy to the least path with that content.

    Candidates are compared by size, then by a sample, and only then by a hash of all their bytes.
    Links to one file are not copies of each other. Empty and unreadable media have no copies.
    """
    names = defaultdict(list)
    for name in sorted(set(filter(None, media))):
        names[get_file_identity(name, follow_links=True)].append(name)
    aliases = {group[0]: group for group in names.values()}

    @cache
    def get_middle_file(name: str) -> tuple[Path, int]:
        files = _list_files(name)
        return (files[len(files) // 2] if files else Path(name)), len(files)

    def get_size(name: str) -> Hashable:
        path, file_count = get_middle_file(name)
        size = path.stat().st_size
        return (size, file_count) if size and file_count else name

    def hash_sample(name: str) -> int:
        path, _ = get_middle_file(name)
        with path.open("rb") as file:
            file.seek(max(0, (path.stat().st_size - SAMPLE_BYTES) // 2))
            return crc32(file.read(SAMPLE_BYTES))

    def hash_content(name: str) -> str:
        return hash_lines(map(compute_sha256, _list_files(name)))

    groups = [list(aliases)]
    for compute_key in (get_size, hash_sample, hash_content):
        groups = [part for group in groups for part in _find_collisions(group, compute_key)]
    return {alias: group[0] for group in groups for name in group for alias in aliases[name]}


def _list_files(name: str) -> list[Path]:
    path = Path(name)
    return list_frame_files(path) if path.is_dir() else [path]


def _find_collisions(
    names: list[str], compute_key: Callable[[str], Hashable]
) -> Iterator[list[str]]:
    groups = defaultdict(list)
    for name in names:
        with suppress(OSError):  # stage 2 reports unreadable media
            groups[compute_key(name)].append(name)
    return (group for group in groups.values() if len(group) > 1)

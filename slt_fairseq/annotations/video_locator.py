"""Finds the video of an annotation file, or else its .pose file."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from slt_fairseq.corpus.media_paths import POSE_SUFFIX, VIDEO_SUFFIXES, select_primary_media
from slt_fairseq.corpus.readers.file_search import resolve_unicode_path
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text

VideoIndex = dict[str, list[Path]]  # videos and .pose files by stem


class MediaLink(NamedTuple):
    """A media file as an ELAN file names it."""

    url: str
    relative_url: str
    origin: int  # the milliseconds of the media at which the annotations' time begins

    @property
    def name(self) -> str:
        return re.split(r"[/\\]", unquote(self.relative_url or self.url).rstrip("/\\"))[-1]


class VideoLocator:
    """Searches an annotation file's directory, and then all of `media_directory`."""

    def __init__(self, media_directory: Path | None) -> None:
        if media_directory and not media_directory.is_dir():
            raise SltError(f"--media {media_directory} is not a directory")
        self._media_index = _build_index(
            list_files_recursively(media_directory) if media_directory else []
        )
        self._sibling_indices: dict[Path, VideoIndex] = {}

    def find_by_name(self, stem: str, source: Path, suffix: str = "") -> Path | None:
        """Return the video named `stem`, or else the .pose file. Prefer one with `suffix`."""
        if source.parent not in self._sibling_indices:
            self._sibling_indices[source.parent] = _build_index(source.parent.iterdir())
        indices = (self._sibling_indices[source.parent], self._media_index)
        prefers_pose = suffix.lower() == POSE_SUFFIX
        candidate_lists = (
            [path for path in index.get(clean_text(stem), []) if is_pose_file(path) == is_pose]
            for is_pose in (prefers_pose, not prefers_pose)
            for index in indices
        )
        found = select_primary_media(next(filter(None, candidate_lists), []))
        if not found:
            return None
        if conflicts := [path for path in found if path.parent != found[0].parent]:
            raise SltError(
                f"{source} may belong to {found[0]} or {conflicts[0]}; give --media a directory "
                "that holds only one of them"
            )
        suffixes = [suffix.lower(), *VIDEO_SUFFIXES, POSE_SUFFIX]
        return _resolve_parent(min(found, key=lambda path: suffixes.index(path.suffix.lower())))

    def find_by_link(self, link: MediaLink, source: Path) -> Path | None:
        """Return the target of `link`, or else media with its stem in any format."""
        for candidate in _iterate_candidate_paths(link, source.parent):
            if found := resolve_unicode_path(candidate):
                return _resolve_parent(found)
        name = Path(link.name)
        return self.find_by_name(name.stem, source, name.suffix)


def is_pose_file(path: Path | str) -> bool:
    return str(path).lower().endswith(POSE_SUFFIX)


def list_files_recursively(directory: Path) -> list[Path]:
    """Return the files under `directory`, except hidden ones such as macOS's ._ files."""
    found = []
    for parent, directories, names in os.walk(directory):
        directories[:] = [name for name in directories if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(found)


def compute_relative_path(media: Path, directory: Path) -> str:
    """Return the path of `media` relative to `directory`, which may be a symbolic link."""
    return os.path.relpath(_resolve_parent(media), directory.resolve())


def _resolve_parent(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _build_index(files: Iterable[Path]) -> VideoIndex:
    index: VideoIndex = defaultdict(list)
    for path in sorted(files):
        if path.suffix.lower() in (*VIDEO_SUFFIXES, POSE_SUFFIX):
            index[clean_text(path.stem)].append(path)
        if is_pose_file(path) and path.stem.lower().endswith(VIDEO_SUFFIXES):  # talk.mp4.pose
            index[clean_text(Path(path.stem).stem)].append(path)
    return index


def _iterate_candidate_paths(link: MediaLink, directory: Path) -> Iterator[Path]:
    """Yield each URL as a local path, then its successively shorter suffixes under `directory`."""
    urls = (decode(url) for url in (link.relative_url, link.url) for decode in (str, unquote))
    local_urls = (re.sub("^file:(//localhost)?", "", url).replace("\\", "/") for url in urls)
    paths = [Path(re.sub("^/+", "/", url)) for url in local_urls]
    paths = [path for path in paths if path.name not in ("", "..")]
    yield from (directory / path for path in paths)
    for path in paths:
        yield from (directory.joinpath(*path.parts[n:]) for n in range(1, len(path.parts)))

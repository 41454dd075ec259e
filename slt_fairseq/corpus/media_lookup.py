"""`--media`: looks up each clip's media under a directory, or in one pickle of many clips."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path, PureWindowsPath

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_paths import (
    MEDIA_SUFFIXES,
    SECONDARY_SUFFIXES,
    SIMULATED_SUFFIXES,
    is_frame_file,
    select_primary_media,
)
from slt_fairseq.corpus.media_types import SUPPORTED_MEDIA, has_video_stream
from slt_fairseq.corpus.pickle_records import has_features, load_records, strip_split_prefix
from slt_fairseq.corpus.reader_types import Corpus, RejectedClip
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text

MAX_SEARCH_DEPTH = 6  # PHOENIX's frame directories are at this depth in its archive
_PROBE_ENTRY_COUNT = 32  # a directory that begins with this many images holds frames


def relocate_media(corpus: Corpus, media_path: Path) -> None:
    """Set each clip's media to its match in `media_path`, and reject the clips without one."""
    media_path = media_path.absolute()
    if not media_path.exists():
        raise SltError(f"--media {media_path} does not exist")
    clips = corpus.clips
    corpus.sources += [media_path] if media_path.is_file() else []
    relocated_clips = (
        _locate_in_directory(clips, media_path, corpus.watched_paths)
        if media_path.is_dir()
        else _locate_clips(clips, _build_pickle_lookup(media_path))
    )
    if clips and not relocated_clips:
        raise SltError(
            f"{media_path} holds the media of no clip, such as {clips[0].id}; --media takes a "
            f"directory of {SUPPORTED_MEDIA} named by id, or a keypoints pickle"
        )
    for split, split_clips in corpus.splits.items():
        reason = f"no media in {media_path}"
        corpus.rejected += [
            RejectedClip(c.id, split, reason) for c in split_clips if c not in relocated_clips
        ]
        split_clips[:] = [relocated_clips[clip] for clip in split_clips if clip in relocated_clips]
    # A workdir is not watched as a directory, and `media_path` may be one.
    suffixes = sorted(
        {Path(clip.media).suffix for clip in relocated_clips.values()} & {"", *MEDIA_SUFFIXES}
    )
    corpus.watched_paths += [
        media_path / (c.id + s) for c in clips if c not in relocated_clips for s in suffixes
    ]


def index_media(root: Path, searched_directories: list[Path]) -> dict[str, list[Path]]:
    """Return the media files and frame directories under `root`, by name without suffix.

    The other directories that it scans are appended to `searched_directories`.
    """
    index: dict[str, list[Path]] = defaultdict(list)
    visited: set[Path] = set()  # links may lead to one directory twice, or form a cycle
    directories = [(root, 0)]
    for directory, depth in directories:
        if (resolved_path := directory.resolve()) in visited or not os.access(
            directory, os.R_OK | os.X_OK
        ):
            continue
        visited.add(resolved_path)
        with os.scandir(directory) as scan:
            first_entries = list(islice(scan, _PROBE_ENTRY_COUNT))
            if _is_frame_directory(first_entries):
                index[_strip_media_suffix(directory.name)].append(directory)
                continue
            searched_directories.append(directory)
            if depth < MAX_SEARCH_DEPTH:
                for entry in sorted(
                    filter(_is_media_or_directory, chain(first_entries, scan)), key=lambda e: e.name
                ):
                    if entry.is_dir():
                        directories.append((Path(entry), depth + 1))
                    else:
                        index[_strip_media_suffix(entry.name)].append(Path(entry))
    return dict(index)


def get_unique_candidate(candidates: Sequence[Path | str], clip: str) -> str:
    """Return the only candidate for the media of `clip`, or an empty string if there is none."""
    if len(candidates) > 1:
        raise SltError(
            f"both {candidates[0]} and {candidates[1]} could be the media of clip {clip}; "
            "give --media a directory that holds only one"
        )
    return str(candidates[0]) if candidates else ""


def _locate_clips(
    clips: list[Clip], locate_clip: Callable[[Clip], Clip | None]
) -> dict[Clip, Clip]:
    return {clip: located_clip for clip in clips if (located_clip := locate_clip(clip))}


def _locate_in_directory(
    clips: list[Clip], root: Path, watched_paths: list[Path]
) -> dict[Clip, Clip]:
    """Look up `clips` by known suffix, and the remaining ones among videos of any other suffix."""
    directories: list[Path] = []
    located = _locate_clips(clips, _build_directory_lookup(index_media(root, directories), clips))
    watched_paths += directories
    if remaining := [clip for clip in clips if clip not in located]:
        index = _index_other_videos(directories, remaining)
        located |= _locate_clips(remaining, _build_directory_lookup(index, clips))
    return located


def _index_other_videos(directories: list[Path], clips: list[Clip]) -> dict[str, list[Path]]:
    """Return the videos without one of `MEDIA_SUFFIXES` that are named for one of `clips`."""
    expected_names = {
        _strip_media_suffix(name)
        for clip in clips
        for name in (clip.id.rpartition("/")[2], _get_listed_path(clip).name)
    }
    index = defaultdict(list)
    for path in sorted(path for directory in directories for path in directory.iterdir()):
        # The .2 of take.2 is part of its name.
        stem = path.name if path.suffix[1:].isdecimal() else path.stem
        names = {clean_text(path.name), clean_text(stem)} & expected_names
        if names and not path.name.lower().endswith(MEDIA_SUFFIXES) and has_video_stream(path):
            for name in names:
                index[name].append(path)
    return dict(index)


def _is_frame_directory(entries: list[os.DirEntry[str]]) -> bool:
    """Return whether `entries` are images, with no other media than one preview such as a GIF."""
    names = [entry.name.lower() for entry in entries if _is_media_or_directory(entry)]
    has_no_media = not names or (len(names) == 1 and names[0].endswith(SECONDARY_SUFFIXES))
    return has_no_media and sum(is_frame_file(entry.name) for entry in entries) > len(names)


def _is_media_or_directory(entry: os.DirEntry[str]) -> bool:
    hidden = entry.name.startswith(".")
    return not hidden and (entry.name.lower().endswith(MEDIA_SUFFIXES) or entry.is_dir())


def _strip_media_suffix(name: str) -> str:
    """Remove a media suffix, and keep any other dots in `name`."""
    if name.endswith(SIMULATED_SUFFIXES):
        return clean_text(name.rsplit(".", 2)[0])
    return clean_text(name.rpartition(".")[0] if name.lower().endswith(MEDIA_SUFFIXES) else name)


def _get_listed_path(clip: Clip) -> PureWindowsPath:
    """Return the path that the corpus lists, split at both kinds of slash."""
    return PureWindowsPath(clip.media or clip.id)


def _build_directory_lookup(
    index: dict[str, list[Path]], clips: list[Clip]
) -> Callable[[Clip], Clip | None]:
    # A name that several media share, such as GSL's sentences0000, identifies none of them.
    name_counts = Counter(
        _strip_media_suffix(listed_name.name) for listed_name in set(map(_get_listed_path, clips))
    )

    def locate_clip(clip: Clip) -> Clip | None:
        listed_name = _get_listed_path(clip).name
        *directories, name = clip.id.split("/")
        parent_suffix = "/".join(["", *directories, ""])
        paths = [
            p
            for p in index.get(_strip_media_suffix(name), [])
            if clean_text(f"{p.parent}/").endswith(parent_suffix)
        ]
        # The id may be the name of another clip's media.
        if name_counts[name] and _strip_media_suffix(listed_name) != name:
            paths = []
        listed_stem, found_stem = _strip_media_suffix(listed_name), _strip_media_suffix(name)
        if not paths and name_counts[listed_stem] == 1:
            paths, found_stem = index.get(listed_stem, []), listed_stem
            paths = [p for p in paths if p.name == listed_name] or ([] if clip.part else paths)
        media = get_unique_candidate(select_primary_media(paths), clip.id)
        if not media:
            return None
        # Times apply only to the listed recording; a file named by id is already cut.
        found_name = Path(media).name
        if found_stem != listed_stem and found_name != listed_name:
            clip = replace(clip, start=None, end=None)
        return replace(clip, media=media, part=clip.part if found_name == listed_name else "")

    return locate_clip


def _build_pickle_lookup(path: Path) -> Callable[[Clip], Clip | None]:
    keys = defaultdict(list)
    for key, record in dict(load_records(path)).items():
        if has_features(record):
            for name in {key, strip_split_prefix(key)}:
                keys[name].append(key)

    def locate_clip(clip: Clip) -> Clip | None:
        key = get_unique_candidate(keys.get(clip.id, []), clip.id)
        return replace(clip, media=str(path), part=key, start=None, end=None) if key else None

    return locate_clip

"""The kinds of media that a clip can point to, and the frames of a directory."""

import os
import re
from collections import Counter
from collections.abc import Hashable
from decimal import Decimal
from pathlib import Path
from typing import Literal

from slt_fairseq.files import compute_stat_key, hash_lines
from slt_fairseq.text.cleaning import clean_text

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
# FFmpeg's demuxers for containers that hold their own frames, with the suffixes of each.
_SUFFIXES_BY_DEMUXER = {
    "mov": (".mp4", ".mov", ".m4v", ".3gp", ".3g2", ".f4v", ".qt"),
    "avi": (".avi", ".divx"),
    "matroska": (".mkv", ".webm"),
    "mpeg": (".mpg", ".mpeg", ".vob"),
    "mpegts": (".mts", ".m2ts", ".m2t", ".ts"),
    "mpegvideo": (".m2v", ".m1v"),
    "asf": (".wmv", ".asf"),
    "flv": (".flv",),
    "ogg": (".ogv",),
    "mxf": (".mxf",),
    "dv": (".dv",),
    "nut": (".nut",),
    "gif": (".gif",),
}
# No playlists, file patterns or network.
DEMUXER_OPTIONS = {"format_whitelist": ",".join(_SUFFIXES_BY_DEMUXER), "protocol_whitelist": "file"}
VIDEO_SUFFIXES = tuple(suffix for group in _SUFFIXES_BY_DEMUXER.values() for suffix in group)
POSE_SUFFIX = ".pose"
MEDIA_SUFFIXES = (*VIDEO_SUFFIXES, POSE_SUFFIX, ".npy", ".pkl", ".pickle")  # of one clip's file
# Beside other media of the same name, these are previews or the sources of a conversion.
SECONDARY_SUFFIXES = tuple(
    set(VIDEO_SUFFIXES)
    - {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv"}
)
# Precedes a file's suffix, or is a directory's suffix. All results then say "simulated".
SIMULATED_MARKER = ".sim"
SIMULATED_POSES_SUFFIX = f"{SIMULATED_MARKER}.npy"
SIMULATED_VIDEO_SUFFIX = f"{SIMULATED_MARKER}.mp4"
SIMULATED_SUFFIXES = (SIMULATED_POSES_SUFFIX, SIMULATED_VIDEO_SUFFIX, f"{SIMULATED_MARKER}.pose")
GZIP_MAGIC = b"\x1f\x8b"

MediaKind = Literal["frames", "video", "pose", "array", "hdf5", "pickle"]
_KIND_BY_SUFFIX: dict[str, MediaKind] = {
    POSE_SUFFIX: "pose",
    ".npy": "array",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".pkl": "pickle",
    ".pickle": "pickle",
}
_NUMBER = re.compile(r"^\d+\.\d+$|\d+")  # a name such as 0.04 is a time


def detect_media_kind(media: Path | str, part: str = "") -> MediaKind:
    """Return the kind by suffix. For other suffixes, a `part` implies a pickle, else video."""
    path = Path(media)
    if path.is_dir():
        return "frames"
    return _KIND_BY_SUFFIX.get(path.suffix.lower(), "pickle" if part else "video")


def is_video_or_frames(media: str, part: str = "") -> bool:
    return detect_media_kind(media, part) in ("video", "frames")


def select_primary_media(candidates: list[Path]) -> list[Path]:
    """Return the `candidates` without one of `SECONDARY_SUFFIXES`, or else all of them."""
    primary = [path for path in candidates if path.suffix.lower() not in SECONDARY_SUFFIXES]
    return primary or candidates


def parse_frame_range(part: str) -> tuple[int, int] | None:
    """Return the (start, end) frames that a `part` of an array or a .pose file specifies."""
    match = re.fullmatch(r"(\d+):(\d+)", part)
    return (int(match[1]), int(match[2])) if match else None


def get_file_identity(media: str, follow_links: bool) -> Hashable:
    """Return a key that is equal for all paths of one file."""
    if follow_links and os.path.exists(media):  # noqa: PTH110 (no error without permission)
        status = Path(media).stat()
        return (status.st_dev, status.st_ino) if status.st_ino else Path(media).resolve()
    return clean_text(os.path.normpath(media))


def is_frame_file(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")


def has_frames(directory: Path) -> bool:
    with os.scandir(directory) as entries:
        return any(is_frame_file(entry.name) for entry in entries)


def compute_media_key(path: Path) -> str:
    """Return a key that changes with the file, or with any image in the directory."""
    if not path.is_dir():
        return compute_stat_key(path)
    with os.scandir(path) as entries:
        return hash_lines(
            sorted(e.name + compute_stat_key(e) for e in entries if is_frame_file(e.name))
        )


def list_frame_files(directory: Path) -> list[Path]:
    """Return the images in `directory` in numeric order: 1, 2, 10.

    If the majority share one naming pattern, the others are excluded.
    """
    parsed_names = {n: parse_frame_name(n) for n in os.listdir(directory) if is_frame_file(n)}  # noqa: PTH208
    counts = Counter(pattern for pattern, _ in parsed_names.values())
    frame_names = [
        name
        for name, (pattern, _) in parsed_names.items()
        if 2 * counts[pattern] > len(parsed_names)
    ]
    frame_names = sorted(
        frame_names or parsed_names,
        key=lambda name: (list(map(Decimal, parsed_names[name][1])), name),
    )
    return [directory / name for name in frame_names]


def parse_frame_name(name: str) -> tuple[str, list[str]]:
    """Return an image's naming pattern, and the numbers in its name."""
    stem = name.rpartition(".")[0].lower()
    return _NUMBER.sub("0", stem), _NUMBER.findall(stem)

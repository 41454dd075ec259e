"""A directory of images as a recording."""

import re
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from slt_fairseq.corpus.media_paths import IMAGE_SUFFIXES, list_frame_files, parse_frame_name
from slt_fairseq.errors import SltError
from slt_fairseq.media.video import FrameSequence, check_frame_size

_ALLOWED_IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF")  # others may run external programs


class FrameDirectory(FrameSequence):
    def __init__(self, path: Path, fps: float) -> None:
        try:
            self._files = list_frame_files(path)
        except OSError as error:
            raise SltError(f"{path} cannot be read: {error.strerror}") from None
        if not self._files:
            raise SltError(f"{path} holds no frames (files ending in {', '.join(IMAGE_SUFFIXES)})")
        _check_numbering(path, [file.name for file in self._files])
        height, width = _read_image(self._files[0]).shape[:2]
        super().__init__(str(path), fps, len(self._files), (width, height))

    def _load_frame(self, index: int) -> np.ndarray:
        pixels = _read_image(self._files[index])
        height, width = pixels.shape[:2]
        if (width, height) != self.size:
            raise SltError(
                f"{self._files[index]} is {width}x{height} pixels, but {self._files[0].name} is "
                f"{self.size[0]}x{self.size[1]}; keep only one clip's frames in the directory"
            )
        return pixels


def _check_numbering(directory: Path, names: list[str]) -> None:
    """Reject names that are not one sequence, and zero-padded numbers with a gap."""
    patterns, numbers = zip(*map(parse_frame_name, names), strict=True)
    for index in range(1, len(names)):
        if patterns[index] != patterns[index - 1] or numbers[index] == numbers[index - 1]:
            raise SltError(
                f"{directory} holds no single series of frames, but both {names[index - 1]} and "
                f"{names[index]}; keep only one clip's frames there, named alike and numbered"
            )
    counters = [column for column in zip(*numbers, strict=True) if len(set(column)) > 1]
    if len(counters) == 1 and re.fullmatch(r"0\d+", counters[0][0]):
        steps = [float(after) - float(before) for before, after in pairwise(counters[0])]
        if min(steps) == 1 < max(steps):
            index = steps.index(max(steps))
            raise SltError(
                f"{directory} lacks the frames between {names[index]} and {names[index + 1]}; "
                "unpack it again, or renumber its frames if the gap is intended"
            )


def _read_image(file: Path) -> np.ndarray:
    """Return upright (H, W, 3) uint8 RGB pixels."""
    try:
        # Pillow warns of large images and malformed metadata.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=_ALLOWED_IMAGE_FORMATS) as image,
        ):
            check_frame_size(file, *image.size)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
                return np.dstack([(np.asarray(image) >> 8).astype(np.uint8)] * 3)
            return np.array(image.convert("RGB"))
    except Image.DecompressionBombError:
        raise SltError(f"{file} has too many pixels: the limit is 8K; scale it down") from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or not an image"
        raise SltError(f"{file} cannot be read: {cause}; replace it") from None

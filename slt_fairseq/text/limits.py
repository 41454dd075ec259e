"""Size limits of the inputs. docs/limits.md states them for users."""

from pathlib import Path

from slt_fairseq.errors import SltError

MAX_LINE_LENGTH = 100_000  # characters, in any text file
MAX_TABLE_MB = 1000
MAX_DOCUMENT_MB = 100  # of an ELAN, subtitle or JSON file, or an uncompressed workbook
MAX_WORKBOOK_COMPRESSION_RATIO = 100
MAX_WORKBOOK_CELLS, MAX_WORKSHEET_ROWS = 5_000_000, 1_048_576

# Attention over a target grows with the square of its length, and so does aligning it for WER.
MAX_SENTENCE_LENGTH = 2000  # characters
MAX_GLOSSES = 500
MAX_SCORED_LENGTH = 10_000  # characters; a hypothesis may be longer than any training sentence

MAX_FRAMES = 50_000  # per clip
MAX_FRAME_VALUES, MAX_CLIP_VALUES = 1_000_000, 250_000_000  # of arrays
MAX_IMAGE_SIDE, MAX_PIXELS = 8192, 8192 * 4320  # 8K
MIN_POSE_FPS, MAX_POSE_FPS = 0.1, 300  # that a .pose file states; more is a container's time base


def check_file_size(path: Path, megabytes: int) -> None:
    """Raise SltError if `path`, which will be read into memory, exceeds `megabytes`."""
    if (size := path.stat().st_size) > megabytes * 10**6:
        raise SltError(
            f"{path} has {size / 1e6:,.0f} MB, and the limit for such a file is {megabytes:,} MB; "
            "check that it is the right file, or shorten it"
        )

"""Finds held-out clips that duplicate a clip of another split, by their stored features."""

from itertools import combinations

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.corpus.summary import read_summary
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.features.store import FeatureStore


def find_duplicate_clips(data: DataDirectory, split: str) -> list[str]:
    """Return the clips of `split` that share media or features with a training clip."""
    copies = data.read_copies().union(_find_equal_features(data, split, "train"))
    return [clip.id for clip in data.read_clips(split) if clip.id in copies]


def check_duplicate_features(data: DataDirectory) -> list[str]:
    """Reject equal features across a user-defined split. Return notes for any other split.

    Stage 1 compares bytes, so this finds the same frames in another container or format.
    """
    if (summary := read_summary(data.path)) and summary.get("own_split"):
        for other_split, split in combinations(SPLITS, 2):
            if copies := _find_equal_features(data, split, other_split):
                raise SltError(
                    f"{split} holds clips with exactly the features of a clip in {other_split}: "
                    f"{format_truncated_list(copies)}; remove their rows, or keep each clip in "
                    "one split"
                )
    return [
        f"{split} holds copies of training clips, and is also scored without them: "
        + format_truncated_list(copies)
        for split in SPLITS[1:]
        if (copies := find_duplicate_clips(data, split))
    ]


def _find_equal_features(data: DataDirectory, split: str, other_split: str) -> list[str]:
    path, other_path = data.get_store_path(split), data.get_store_path(other_split)
    if not (path.exists() and other_path.exists()):
        return []
    return FeatureStore(path).find_clips_by_checksum(set(FeatureStore(other_path).checksums))

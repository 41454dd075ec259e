"""Facts about the corpus that affect the interpretation of its scores, as plain sentences."""

from collections.abc import Sequence

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.statistics import ALL_SPLITS_KEY
from slt_fairseq.corpus.summary import (
    NOT_COMPARABLE_NOTE,
    REJECTED_FILE,
    Statistics,
    differs_from_published,
    format_count_and_percent,
)
from slt_fairseq.pose.detection_rates import DETECTION_FILENAME
from slt_fairseq.text.table import read_table


def list_corpus_caveats(summary: Statistics | None) -> list[str]:
    """Return the caveats about the whole corpus and about train."""
    if not summary:
        return []
    caveats = list(summary["notes"])
    if summary[ALL_SPLITS_KEY]["published"] is not None:
        caveats += _list_size_caveats("the corpus", summary[ALL_SPLITS_KEY])
    return caveats + _list_size_caveats("train", summary["splits"]["train"])


def list_split_caveats(summary: Statistics | None, split: str, clip_count: int) -> list[str]:
    if not summary:
        return []
    statistics = summary["splits"][split]
    if statistics["clips"] != clip_count:
        return [f"The manifest was changed after stage 1, which counted {statistics['clips']:,}."]
    overlaps = [
        f"Clips whose {name} also occurs in train: "
        f"{format_count_and_percent(counts['in_train'], counts['clips'])}."
        for name, counts in (
            ("sentence", statistics["text"]),
            ("gloss sequence", statistics["gloss"]),
        )
        if counts["clips"]
    ]
    return overlaps + _list_size_caveats(split, statistics)


def list_undetected_signer_caveats(data: DataDirectory, clips: Sequence[Clip]) -> list[str]:
    """Return a sentence that counts the `clips` in which the tracker detected no body, if any."""
    path = data.features / DETECTION_FILENAME
    if not path.exists():
        return []
    undetected_ids = set()
    for row in read_table(path, ["id", "body"], ours=True):
        try:
            if not float(row["body"]):
                undetected_ids.add(row["id"])
        except ValueError:
            raise row.build_error(f"body is {row['body']!r}, not a number; rerun stage 2") from None
    if count := sum(clip.id in undetected_ids for clip in clips):
        formatted_count = format_count_and_percent(count, len(clips))
        return [f"Clips with no signer in view, which get an empty hypothesis: {formatted_count}."]
    return []


def _list_size_caveats(name: str, size: Statistics) -> list[str]:
    caveats = []
    if size["rejected"]:
        caveats.append(f"Clips rejected from {name}: {size['rejected']:,} (data/{REJECTED_FILE}).")
    if differs_from_published(size):
        caveats.append(
            f"Clips in {name}: {size['clips']:,} instead of the published {size['published']:,}, "
            f"{NOT_COMPARABLE_NOTE}."
        )
    return caveats

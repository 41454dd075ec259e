"""Draws a split in which related clips, such as the segments of one file, stay together."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from slt_fairseq.corpus.duplicates import find_duplicate_media
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_lookup import relocate_media
from slt_fairseq.corpus.media_paths import get_file_identity, parse_frame_range
from slt_fairseq.corpus.reader_types import Corpus, ReaderOptions
from slt_fairseq.corpus.readers.collect import ClipEntry
from slt_fairseq.corpus.readers.splits import draw_splits
from slt_fairseq.errors import SltError

GROUPING_KEYS = ("video", "signer")  # the values of --split_by
HELD_OUT_FRACTION = 0.1  # for each of dev and test

_HOW2SIGN_ID = re.compile(r"(.+)_\d+-\d+-rgb_(?:front|side)")  # group 1 is the source video


def draw_grouped_splits(
    entries: Sequence[ClipEntry],
    options: ReaderOptions,
    source: Path,
    recording_columns: Mapping[str, Sequence[str]] | None = None,
) -> tuple[list[str], str]:
    """Return each entry's split, and a description of the draw.

    If `source` is a table, `recording_columns` holds each clip's source video, by column name.
    """
    clips, columns = [entry.clip for entry in entries], recording_columns or {}
    files = [
        get_file_identity(clip.media, follow_links=True) if clip.media else index
        for index, clip in enumerate(clips)
    ]
    keys: list[list[Hashable]]
    if by_signer := options.split_by.lower() == "signer":
        for entry in entries:
            if not entry.clip.signer:
                raise SltError(f"{entry.location}: --split_by signer needs a signer on each row")
        names, units = [clip.signer for clip in clips], ["signer"]
        keys = [[("signer", clip.signer.casefold())] for clip in clips]
    else:
        names, keys = [clip.id for clip in clips], [[file] for file in files]
        units = ["media file" if any(clip.media for clip in clips) else "row"]
        for column, values in columns.items():
            units.append(f"value of the column {column}")
            for clip_keys, value in zip(keys, values, strict=True):
                clip_keys += [(column, value.casefold())] if value else []
    originals = _find_originals(clips, options)
    for clip, clip_keys in zip(clips, keys, strict=True):
        clip_keys += [originals[clip.id]] if clip.id in originals else []
    groups = _find_connected_groups(names, keys)

    constraint = f"each {' and each '.join(units)} on one side"
    segments = {
        (group, file, clip.start, clip.end)
        for group, file, clip in zip(groups, files, clips, strict=True)
    }
    sizes = Counter(group for group, *_ in segments)
    if len(sizes) < 3:
        fix = "return the clips by split" if recording_columns is None else "add a split column"
        raise SltError(
            f"a split with {constraint} needs 3 groups of clips, and {source} has {len(sizes)}; "
            + fix
        )
    split_by_group = draw_splits(sizes, options.seed, dev=HELD_OUT_FRACTION, test=HELD_OUT_FRACTION)
    description = (
        f"about a tenth each goes to dev and test, drawn with seed {options.seed} and with "
        f"{constraint}."
    )
    if originals:
        description += (
            f" Clips whose media have an identical copy stay beside it: {len(originals):,}."
        )
    if not (by_signer or columns or any(clip.start or clip.end for clip in clips)):
        description += " Clips that were cut from one video may be on two sides"
        description += "." if recording_columns is None else ", as no column names it."
    return [split_by_group[group] for group in groups], description


def draw_missing_splits(corpus: Corpus, options: ReaderOptions) -> None:
    """Move training clips to dev and test, for each of the two that the corpus does not list.

    With too few recordings in train, they stay empty, which `check_splits_usable` reports.
    """
    listed_splits = {split for split, clips in corpus.splits.items() if clips}
    listed_splits |= {rejected.split for rejected in corpus.rejected}
    missing_splits = [split for split in ("dev", "test") if split not in listed_splits]
    train = corpus.splits["train"]
    if not (missing_splits and train):
        return
    # Rejected clips take part, so that the draw does not depend on which media exist.
    clips = train + [Clip(r.id, media=r.media) for r in corpus.rejected if r.split == "train"]
    originals = _find_originals(train, options)
    keys: list[list[Hashable]] = []
    for clip in clips:
        keys.append([(c, name.casefold()) for c, name in corpus.recordings.get(clip.id, ())])
        keys[-1] += _HOW2SIGN_ID.findall(clip.id)
        entry_key = "" if parse_frame_range(clip.part) else clip.part  # in a file of many clips
        for media in filter(None, (clip.media, originals.get(clip.id))):
            keys[-1].append((get_file_identity(media, follow_links=True), entry_key))
    ids = [clip.id for clip in clips]
    groups = dict(zip(ids, _find_connected_groups(ids, keys), strict=True))
    sizes, names = Counter(groups.values()), " and ".join(missing_splits)
    if len(sizes) <= len(missing_splits):
        return
    dev, test = (HELD_OUT_FRACTION * (split in missing_splits) for split in ("dev", "test"))
    split_by_group = draw_splits(sizes, options.seed, dev, test)
    for split in ("train", *missing_splits):
        corpus.splits[split] = [clip for clip in train if split_by_group[groups[clip.id]] == split]
    corpus.rejected = [
        r._replace(split=split_by_group[groups[r.id]]) if r.split == "train" else r
        for r in corpus.rejected
    ]
    counts = " and ".join(f"{len(corpus.splits[s]):,} for {s}" for s in missing_splits)
    corpus.notes.append(
        f"The corpus has no {' or '.join(missing_splits)} split, so training clips were drawn with "
        f"seed {options.seed}: {counts}. Each recording that is known stays on one side. Scores "
        f"on {names} are not comparable with published ones."
    )


def _find_originals(clips: list[Clip], options: ReaderOptions) -> dict[str, str]:
    """Map the id of each clip whose media have a copy to one path for all of those copies."""
    corpus = Corpus({"train": list(clips)})
    if options.media and options.feats != "gloss":
        relocate_media(corpus, options.media)
    originals = find_duplicate_media(clip.media for clip in corpus.clips)
    return {clip.id: originals[clip.media] for clip in corpus.clips if clip.media in originals}


def _find_connected_groups(names: list[str], keys: Sequence[Sequence[Hashable]]) -> list[str]:
    """Return for each name the least name that shared `keys` connect it to (union-find)."""
    parents = {name: name for name in names}

    def find_root(name: str) -> str:
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    name_by_key: dict[Hashable, str] = {}
    for name, clip_keys in zip(names, keys, strict=True):
        for key in clip_keys:
            root, other_root = sorted(
                [find_root(name), find_root(name_by_key.setdefault(key, name))]
            )
            parents[other_root] = root
    return list(map(find_root, names))

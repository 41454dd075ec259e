"""One pickle per split: SignJoey, TwoStream, MSKA, Uni-Sign, GFSLT-VLP and their descendants."""

import math
import re
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_lookup import relocate_media
from slt_fairseq.corpus.pickle_records import (
    PickleRecord,
    has_features,
    has_keypoints,
    load_records,
    strip_split_prefix,
)
from slt_fairseq.corpus.reader_types import Corpus, CorpusReader, ReaderOptions
from slt_fairseq.corpus.readers.collect import ClipEntry, add_clips
from slt_fairseq.corpus.readers.split_files import (
    find_split_files,
    is_pickle,
    list_absent_split_files,
)
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.text.cleaning import clean_text

_PHOENIX_ID = re.compile(r"\d\d[A-Za-z]+_\d{4}_[A-Za-z]+_(heute|tagesschau)")
_DOT_NOTE = "The final ' .' that these files add to PHOENIX's sentences was removed."
_GLOSS_NOTE = "The glosses of GFSLT-VLP's label files are not the corpus's, and were left out."


def read_corpus(path: Path, options: ReaderOptions) -> Corpus:
    files = find_split_files(path, is_pickle)
    corpus = Corpus(sources=list(files.values()), watched_paths=list_absent_split_files(files))
    entries: list[ClipEntry] = []
    notes: set[str] = set()
    file_by_content = {
        _read_split(s, file, options, entries, notes): file for s, file in files.items()
    }
    keys = {entry.clip.id for entry in entries}
    if len(set(map(strip_split_prefix, keys))) == len(keys):  # unlike train/0001 and val/0001
        entries = [
            e._replace(clip=replace(e.clip, id=strip_split_prefix(e.clip.id))) for e in entries
        ]
    add_clips(corpus, entries, options, augmented=True)
    corpus.notes += sorted(notes)
    train_file = files["train"]
    if options.feats == "gloss" and _GLOSS_NOTE in notes:
        raise SltError(
            f"{train_file} has glosses that are not the corpus's; --feats gloss needs the "
            "corpus's own annotations"
        )
    if not options.needs_media:
        return corpus
    if options.feats == "rgb":
        raise SltError(
            f"{train_file} holds no video for --feats rgb; give --media the videos or frames"
        )
    if "labels" in file_by_content or (options.feats == "pose" and "features" in file_by_content):
        sibling_names = ("", "pose_format", f"{train_file.stem}-keypoints.pkl")
        corpus.watched_paths += [train_file.parent / name for name in sibling_names]
        if keypoint_path := _find_sibling_keypoints(train_file):
            relocate_media(corpus, keypoint_path)
        elif "labels" in file_by_content:
            condition = " with the corpus's own annotations" if _GLOSS_NOTE in notes else ""
            raise SltError(
                f"{file_by_content['labels']} holds labels but no features; give --media the "
                f"videos, frames or keypoints, or use --feats gloss{condition}"
            )
    return corpus


def _read_split(
    split: str, file: Path, options: ReaderOptions, entries: list[ClipEntry], notes: set[str]
) -> str:
    """Append the file's clips to `entries`, and return "keypoints", "features" or "labels"."""
    records = load_records(file)
    has_any_features = any(has_features(record) for _, record in records)
    for key, record in records:
        location = f"{file}, clip {key}"
        if "text" not in record:
            raise SltError(
                f"{location}: no text among {format_truncated_list(list(map(str, record)), 6)}"
            )
        signer, gloss, text = (
            _read_label(record, name, location) for name in ("signer", "gloss", "text")
        )
        clip = Clip(key, signer, gloss, text, "")
        if text.endswith(" .") and (_PHOENIX_ID.search(key) or "phoenix" in file.name.lower()):
            clip = replace(clip, text=text.removesuffix(" ."))
            notes.add(_DOT_NOTE)
        if "imgs_path" in record:
            clip = replace(clip, gloss="")
            notes.add(_GLOSS_NOTE)
        is_empty = not has_keypoints(record) and not getattr(record.get("sign"), "size", 0)
        error = "no frames" if has_any_features and is_empty and options.needs_media else ""
        clip = replace(clip, media=str(file), part=key) if has_any_features else clip
        entries.append(ClipEntry(location, split, clip, error))
    if any(has_keypoints(record) for _, record in records):
        return "keypoints"
    return "labels" if records and not has_any_features else "features"


def _read_label(record: PickleRecord, name: str, location: str) -> str:
    """Return a field as text. Uni-Sign stores lists, CSL-Daily integers, and pandas NaN."""
    value = record.get(name)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    words = value if name == "gloss" and isinstance(value, list | tuple) else [value]
    if not all(isinstance(word, str | Integral) for word in words):
        raise SltError(f"{location}: its {name} is a {type(value).__name__}, not text")
    return clean_text(" ".join(map(str, words)))


def _find_sibling_keypoints(labels: Path) -> Path | None:
    """Return TwoStream's pickle of all clips, Uni-Sign's directory of pickles, or None."""
    candidates = sorted(
        [*labels.parent.glob("[!.]*-keypoints.pkl"), *labels.parent.glob("pose_format")]
    )
    candidates = [
        keypoint_path
        for keypoint_path in candidates
        if keypoint_path.name == f"{labels.stem}-keypoints.pkl"
    ] or candidates
    if len(candidates) > 1:
        raise SltError(
            f"{candidates[0]} and {candidates[1]} both hold keypoints; choose one with --media"
        )
    return candidates[0] if candidates else None


READER = CorpusReader("a pickle per split", read_corpus)

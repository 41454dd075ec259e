"""LSA-T, the current download of 8,459 sentences. It has no glosses, signers or split."""

import os
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.reader_types import Corpus, CorpusReader, ReaderOptions, RejectedClip
from slt_fairseq.corpus.readers.collect import ClipEntry, MediaLayout, add_clips, attach_media
from slt_fairseq.corpus.readers.file_search import find_annotations, find_file
from slt_fairseq.corpus.readers.splits import draw_splits, resolve_split_by
from slt_fairseq.corpus.registry import CorpusSpec, register_corpus
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import TableRow, read_table

_MARKER_FILES = ("meta.csv", "labels.csv")

_KEYPOINT_FILES = ("keypoints.h5", "joints.h5")
_VALUES_PER_FRAME = 543 * 4
_SIGNER_COLUMNS = ("infered_signer", "movement_per_signer")  # sic
_MEDIA_LAYOUT = MediaLayout(
    directories=["clips", "clips/clips", "clips/cuts", "cuts", "videos", ""],
    path_builders=[lambda _, name: f"{name}.mp4"],
    archives=["clips.7z"],
)


def read_corpus(path: Path, options: ReaderOptions) -> Corpus:
    if options.feats == "gloss":
        raise SltError("LSA-T has no glosses; use --feats pose or --feats rgb")
    resolve_split_by(options, SPEC.title, ["video"])
    corpus = SPEC.create_corpus()
    table = _find_table(corpus, path)
    uses_keypoints = options.needs_media and options.feats != "rgb"
    columns = ["id", "label", "video", *(_SIGNER_COLUMNS if uses_keypoints else ())]
    rows = list(read_table(table, columns))

    # Drawn before any clip is rejected, so that all kinds of features share the split.
    videos = [clean_text(row["video"]) or clean_text(row["id"]).rpartition("_")[0] for row in rows]
    if len(set(videos)) < 3:
        raise SltError(f"{table} lists fewer than 3 source videos, which are too few to split")
    splits = draw_splits(Counter(videos), options.seed, dev=0.16, test=0.2)
    entries = [
        ClipEntry(
            row.location,
            splits[video],
            Clip(clean_text(row["id"]), "", "", clean_text(row["label"]), ""),
        )
        for row, video in zip(rows, videos, strict=True)
    ]
    corpus.notes.append(
        f"LSA-T has no official split. This one was drawn with seed {options.seed} and keeps each "
        "source video on one side, so its scores are not comparable with published ones."
    )
    add_clips(corpus, entries, options)
    if uses_keypoints:
        _attach_keypoints(corpus, table.parent, {clean_text(row["id"]): row for row in rows})
    elif options.needs_media:
        attach_media(corpus, table.parent, _MEDIA_LAYOUT)
    return corpus


def _find_table(corpus: Corpus, path: Path) -> Path:
    try:
        return find_annotations(corpus, path, _MARKER_FILES)
    except SltError:
        names = (name for _, _, names in islice(os.walk(path), 20) for name in names)
        if not any(name.endswith(("_ap.json", "_signer.json")) for name in names):
            raise
    raise SltError(
        f"{path} holds the 2022 version of LSA-T, with a directory per video; get the current "
        "download, with meta.csv and keypoints.h5"
    )


def _attach_keypoints(corpus: Corpus, base_directory: Path, rows: dict[str, TableRow]) -> None:
    import h5py  # loads numpy, which the catalog's importers do not need

    media = find_file(corpus, base_directory, _KEYPOINT_FILES)
    if media is None:
        raise SltError(
            f"no clip has media: found no {' or '.join(_KEYPOINT_FILES)} in or near "
            f"{base_directory}; put it there, or train on the clips with --feats rgb"
        )
    try:
        with h5py.File(media, "r", locking=False) as file:
            groups_by_name = {
                clean_text(name): (
                    name,
                    {
                        person: getattr(group.get(f"{person}/keypoints"), "shape", None)
                        for person in group
                    },
                )
                for name, group in file.items()
                if isinstance(group, h5py.Group)
            }
    except (OSError, RuntimeError) as error:
        raise SltError(f"{media} is no complete HDF5 file ({error}); download it again") from None
    for split, clips in corpus.splits.items():
        corpus.splits[split] = []
        for clip in clips:
            group, shapes = groups_by_name.get(f"{clip.id}.mp4", ("", {}))
            signer = _get_signer_group(rows[clip.id], len(shapes))
            shape = shapes.get(signer)
            if shape and shape[0] and shape[1:] == (_VALUES_PER_FRAME,):
                part = f"{group}/{signer}"
                corpus.splits[split].append(replace(clip, media=str(media), part=part))
                continue
            reason = f"no keypoints for its signer, {signer}" if shapes else "no keypoints"
            if shape:
                reason = (
                    f"keypoints of the shape {shape}, not (1 or more frames, {_VALUES_PER_FRAME})"
                )
            corpus.rejected.append(RejectedClip(clip.id, split, reason, str(media)))
    if not corpus.clips:
        raise SltError(
            f"no clip has media: {media} has no <id>.mp4/signer_<k>/keypoints of the shape "
            f"(frames, {_VALUES_PER_FRAME}) for any id"
        )


def _get_signer_group(row: TableRow, person_count: int) -> str:
    """Return the signer's HDF5 group. The table's index also counts people that the file omits."""
    if not row["infered_signer"]:
        return "signer_0"
    match = re.fullmatch(r"signer_(\d+)", row["infered_signer"])
    if match is None:
        raise row.build_error(
            f"infered_signer is {row['infered_signer']!r}, not signer_<k> or empty"
        )
    cells = row["movement_per_signer"].strip("[]").replace(",", " ").split()
    try:
        movements = [float(cell) for cell in cells]
    except ValueError:
        raise row.build_error("movement_per_signer is not a list of numbers") from None
    index = int(match[1])
    return (
        f"signer_{index - movements[:index].count(0.0) if len(movements) > person_count else index}"
    )


SPEC = register_corpus(
    "lsat",
    CorpusSpec(
        CorpusReader("LSA-T's own annotations", read_corpus, _MARKER_FILES),
        title="LSA-T",
        lang="es",
        fps=30.0,
        published={"all": 8459},
        has_glosses=False,
    ),
)

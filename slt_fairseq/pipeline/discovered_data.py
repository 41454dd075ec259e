"""Keeps a discovered data directory consistent with data/, without repeating discovery."""

from dataclasses import replace
from pathlib import Path

from slt_fairseq.corpus.data_directory import COPIES_FILE, REJECTED_FILE
from slt_fairseq.corpus.manifest import SPLITS, read_manifest, write_manifest
from slt_fairseq.files import copy_file


def synchronize_manifests(source: Path, target: Path, *, keeps_test_glosses: bool) -> None:
    """Copy from `source` what discovery does not depend on: test, media paths, copies, rejects.

    Discovery on a GPU is not reproducible, so repeating it would invalidate every model.
    """
    for split in SPLITS:
        clips, path = read_manifest(source / f"{split}.tsv"), target / f"{split}.tsv"
        stored = read_manifest(path) if path.exists() else []
        if split != "test":
            glosses = {clip.id: clip.gloss for clip in stored}
            clips = [replace(clip, gloss=glosses.get(clip.id, "")) for clip in clips]
        elif not keeps_test_glosses:
            clips = [replace(clip, gloss="") for clip in clips]
        if clips != stored:
            write_manifest(path, clips)
    for name in (COPIES_FILE, REJECTED_FILE):
        table, copy = source / name, target / name
        if table.exists() and not (copy.exists() and copy.read_bytes() == table.read_bytes()):
            copy_file(table, copy)

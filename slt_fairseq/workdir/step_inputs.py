"""Fingerprints of the inputs of a step."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.corpus.media_paths import compute_media_key
from slt_fairseq.files import compute_sha256, compute_stat_key, hash_lines

INPUT_KINDS = {
    "file": "a file's content",
    "labels": "a manifest, without its media paths",
    "media": "a manifest's ids, and the sizes and dates of its media",
    "listed": "the sizes and dates of the paths in a list that the step itself writes",
    "plugin": "a plugin's source code, as NAME=SHA256",
}


@dataclass(frozen=True)
class StepInput:
    kind: str
    path: str  # as the recipe gave it: relative to the workdir, or absolute
    digest: str
    stat: str  # while this is unchanged, a large file is not read again

    @classmethod
    def from_path(cls, kind: str, path: str, root: Path, recorded: Iterable[Self] = ()) -> Self:
        if kind == "plugin":
            name, _, digest = path.rpartition("=")
            return cls(kind, f"plugin:{name}", digest, "")
        if kind == "listed":
            return cls(kind, path, _hash_listed_paths(root / path), "")
        stat = compute_stat_key(root / path)
        for known in recorded:
            if kind != "media" and (known.kind, known.path, known.stat) == (kind, path, stat):
                return known
        return cls(kind, path, _compute_digest(kind, root / path), stat)

    def is_untouched(self) -> bool:
        """Return whether the file's size and timestamps are those recorded, if any were."""
        path = Path(self.path)
        return not self.stat or (path.exists() and compute_stat_key(path) == self.stat)


def _compute_digest(kind: str, path: Path) -> str:
    if kind == "file":
        return compute_sha256(path)
    clips = read_manifest(path)
    if kind == "labels":
        lines = [f"{clip.id}\t{clip.signer}\t{clip.gloss}\t{clip.text}" for clip in clips]
    else:
        stats = {media: compute_media_key(Path(media)) for media in {clip.media for clip in clips}}
        lines = [
            f"{replace(clip, signer='', gloss='', text='')}{clip.box or ''}{stats[clip.media]}"
            for clip in clips
        ]
    return hash_lines(lines)


def _hash_listed_paths(path: Path) -> str:
    listed = map(Path, path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else [])
    return hash_lines([compute_stat_key(entry) if entry.exists() else "absent" for entry in listed])

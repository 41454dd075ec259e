"""A directory of the slt_datasets library: metadata.json, annotations.csv, poses/ and videos/."""

import json
import re
from pathlib import Path

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.reader_types import Corpus, CorpusReader, ReaderOptions, VideoMetadata
from slt_fairseq.corpus.readers import phoenix14t
from slt_fairseq.corpus.readers.collect import ClipEntry, add_clips
from slt_fairseq.corpus.readers.split_files import read_first_line
from slt_fairseq.corpus.readers.splits import parse_split
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.limits import MAX_DOCUMENT_MB, check_file_size
from slt_fairseq.text.table import read_table

METADATA_FILE, ANNOTATIONS_FILE = "metadata.json", "annotations.csv"

# In addition to the resizing of the frames, x was divided by 260 and y by 210.
_PHOENIX_POSE_METADATA = VideoMetadata(phoenix14t.SPEC.fps, phoenix14t.SPEC.y_scale * 210 / 260)


def is_dataset_directory(path: Path) -> bool:
    """Return whether `path` is in this format. A table with a `media` column is a user's table."""
    directory = _get_dataset_directory(path)
    if not (directory / METADATA_FILE).is_file() or not (directory / ANNOTATIONS_FILE).is_file():
        return False
    columns = re.findall(r"\w+", read_first_line(directory / ANNOTATIONS_FILE))
    return "id" in columns and "media" not in columns


def read_corpus(path: Path, options: ReaderOptions) -> Corpus:
    directory = _get_dataset_directory(path).absolute()
    uses_videos = options.feats == "rgb" or (
        options.feats == "pose" and not (directory / "poses").is_dir()
    )
    pattern = "videos/{}.mp4" if uses_videos else "poses/{}.npy"
    corpus = Corpus(
        sources=[directory / ANNOTATIONS_FILE, directory / METADATA_FILE],
        watched_paths=[directory / "poses"],
    )
    entries = []
    for row in read_table(directory / ANNOTATIONS_FILE, ["id", "text", "split"]):
        media = str(directory / pattern.format(row["id"])) if options.needs_media else ""
        name, signer, gloss, text = (clean_text(row[c]) for c in ("id", "signer", "gloss", "text"))
        error = "no media file" if media and not Path(media).is_file() else ""
        entries.append(
            ClipEntry(row.location, parse_split(row), Clip(name, signer, gloss, text, media), error)
        )
    add_clips(corpus, entries, options, augmented=True)

    name = _read_dataset_name(directory / METADATA_FILE)
    if "phoenix" in name:
        corpus.footage = (
            phoenix14t.SPEC.video_metadata
            if uses_videos or options.has_external_media
            else _PHOENIX_POSE_METADATA
        )
    elif re.search(r"(?<![a-z])(lsa.?t|gsl|greek|csl.?daily)(?![a-z])", name):
        corpus.footage = VideoMetadata(fps=30)
    if options.needs_media and not uses_videos and not re.search("phoenix|lsa.?t", name):
        corpus.notes.append(
            f"{METADATA_FILE} gives no units or frame rate; x and y are taken to share a unit, at "
            f"{corpus.footage.fps:g} frames/s."
        )
    return corpus


def _get_dataset_directory(path: Path) -> Path:
    return path.parent if path.name in (METADATA_FILE, ANNOTATIONS_FILE) else path


def _read_dataset_name(path: Path) -> str:
    check_file_size(path, MAX_DOCUMENT_MB)
    try:
        metadata = json.loads(path.read_bytes())
    except ValueError as error:
        raise SltError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(metadata, dict):
        raise SltError(f"{path} must be a JSON object with the corpus's name and id")
    return f"{metadata.get('id', '')} {metadata.get('name', '')}".lower()


READER = CorpusReader("an slt_datasets directory", read_corpus)

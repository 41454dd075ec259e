"""Recognises the product's files by name and content, where no ownership record exists."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

STEP_FILE_NAME = "step.json"
EXPORT_STAGING_DIRECTORY = ".unfinished"
EAF_PLACEHOLDER_DIGEST = b"0" * 64

# By command, its metadata files and the tables that release 0.1.0 wrote beside each.
_OUTPUTS_BY_COMMAND: dict[str, dict[str, tuple[str, ...]]] = {
    "prepare": {
        "config.yaml": (
            "train.tsv",
            "dev.tsv",
            "test.tsv",
            "text.model",
            "gloss.txt",
            "sources.txt",
        ),
        "corpus.json": ("rejected.tsv",),
    },
    "discover": {"discovery.json": ("lexicon.tsv", "spotted.tsv")},
    "align": {"bank.json": ("bank.tsv", "unaligned.tsv")},
    "select": {"sentences.json": ("sentences.txt",)},
    "pairs": {"pairs.json": ("pairs.tsv", "rejected.tsv")},
    "paraphrases": {"paraphrases.json": ("paraphrases.tsv", "rejected.tsv")},
    "generate": {"generated.json": ("pairs.tsv",)},
    "rephrase": {"rephrased.json": ("paraphrases.tsv",)},
    "audit": {"audit.json": ("closest.tsv",)},
    "judge": {"judge.json": ("judge.tsv",)},
    "pack": {"model.json": ("model.safetensors", "text.model", "gloss.txt", "README.md")},
    "simulate": {
        "simulated.json": ("corpus.tsv", "boundaries.tsv", "pairs.tsv", "monolingual.txt")
    },
}
# By command, the outputs that have no metadata file.
_PLAIN_OUTPUTS_BY_COMMAND = {
    "dictionary": ("bank.tsv", "bank.json", "unaligned.tsv", "entries.tsv", "variants.tsv"),
    "recombine": ("recombined.tsv", "stand_ins.tsv"),
    "report": ("RESULTS.md", "report.html"),
}
# What release 0.1.0 wrote without a metadata file.
CONTENT_PATTERNS = {
    "RESULTS.md": rb"# Results.*\n## Signatures\n",
    "report.html": rb"<!DOCTYPE html>.*<title>Results.* slt_fairseq ",
    "report.txt": rb"[0-9a-f]{64}\Z",
    "detection.tsv": rb"id\tsplit\tframes\tbody\tleft_hand\tright_hand\tface\n",
    "failed.tsv": rb"id\tmedia\treason\n",
    "recombined.tsv": rb"gloss\ttext\tclip\n",
    "stand_ins.tsv": rb"gloss\tword\tother_gloss\tother_word\tlikeness\n",
}

_HEAD_BYTES = 4 << 20  # covers a checkpoint's pickle, which precedes its tensors
_FORMAT_HEADER = re.compile(rb'\{\s*"format": "slt_fairseq\.(\w+)"|format: slt_fairseq\.(\w+)\n')
_INTERNAL_FORMATS = (b"step", b"experiment", b"contents", b"llm_batch", b"export")
_CACHE_ENTRY = re.compile(r"[0-9a-f]{32}\.npz(\.[0-9a-f]{32})?|[0-9a-f]{64}")
_BINARY_MAGIC = (b"\x89HDF", b"PK\x03\x04")  # feature stores and checkpoints
_EAF_DIGEST = re.compile(rb'(?<=<PROPERTY NAME="sha256">)[0-9a-f]{64}')


def list_output_names(command: str | None = None) -> list[str]:
    """Return the fixed file names that `command`, or any command, writes to its directory."""
    names: list[str] = []
    for name in [command] if command else [*_OUTPUTS_BY_COMMAND, *_PLAIN_OUTPUTS_BY_COMMAND]:
        for metadata_file, tables in _OUTPUTS_BY_COMMAND.get(name, {}).items():
            names += [*tables, metadata_file]
        names += _PLAIN_OUTPUTS_BY_COMMAND.get(name, ())
    return names


def is_self_identifying(path: Path, content_path: Path) -> bool:
    """Return whether `path`, with the content of `content_path`, is an output without a record.

    These files are internal, binary or hold their own digest. They include all that are large
    or numerous, so writing them costs no hash and no record.
    """
    name, directory = path.name, path.parent
    if _CACHE_ENTRY.fullmatch(name) or directory.name == EXPORT_STAGING_DIRECTORY:
        return True
    if name == "log.txt" or path.match("generate-*.txt"):  # a step writes these in place
        return _has_format_header(directory / STEP_FILE_NAME)
    if path.match("clips/*.sim.*") and _has_format_header(directory.parent / "simulated.json"):
        return path.suffix in (".npy", ".mp4")
    head = _read_head(content_path)
    if path.suffix == ".eaf":
        return has_valid_eaf_digest(content_path.read_bytes())
    if head.startswith(_BINARY_MAGIC):
        return path.suffix in (".h5", ".pt") and b"slt_fairseq" in head
    return _find_format(head) in _INTERNAL_FORMATS


def has_signature(path: Path) -> bool:
    """Return whether the content of `path` has the form of an output that may predate records."""
    if path.name == "hyp.tsv":
        return any(path.parent.glob("generate-*.txt"))
    head = _read_head(path)
    if pattern := CONTENT_PATTERNS.get(path.name):
        return bool(re.match(pattern, head, re.DOTALL))
    return _find_format(head) not in (None, b"translations")  # users correct translations


def list_declared_outputs(directory: Path) -> set[str]:
    """Return the file names that the metadata files and step record in `directory` declare."""
    names: set[str] = set()
    for outputs in _OUTPUTS_BY_COMMAND.values():
        for metadata_file, tables in outputs.items():
            if _has_format_header(directory / metadata_file):
                names.update((metadata_file, *tables))
    if _has_format_header(directory / STEP_FILE_NAME):
        with suppress(ValueError, KeyError):
            names.update(json.loads((directory / STEP_FILE_NAME).read_bytes())["outputs"])
    return names


def embed_eaf_digest(content: bytes) -> bytes:
    """Set the `sha256` property of an ELAN file to the digest of the rest of its content."""
    digest = hashlib.sha256(_EAF_DIGEST.sub(EAF_PLACEHOLDER_DIGEST, content, 1)).hexdigest()
    return _EAF_DIGEST.sub(digest.encode(), content, 1)


def has_valid_eaf_digest(content: bytes) -> bool:
    """Return whether an ELAN file's `content` is unchanged since `embed_eaf_digest`."""
    return bool(_EAF_DIGEST.search(content)) and content == embed_eaf_digest(content)


def _has_format_header(path: Path) -> bool:
    return path.is_file() and _find_format(_read_head(path, 256)) is not None


def _find_format(head: bytes) -> bytes | None:
    match = _FORMAT_HEADER.match(head)
    return match[1] or match[2] if match else None


def _read_head(path: Path, size: int = _HEAD_BYTES) -> bytes:
    with path.open("rb") as file:
        return file.read(size)

"""The files that `slt dictionary` writes beside a combined bank, and their readers."""

from pathlib import Path
from typing import NamedTuple

from slt_fairseq.corpus.manifest import Clip, read_manifest
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import ConcatenatedStore, FeatureStore
from slt_fairseq.signs.bank import FORMAT, SUMMARY
from slt_fairseq.text.table import read_table

ENTRIES_FILE = "entries.tsv"  # a manifest
VARIANTS_FILE = "variants.tsv"
FEATURES_FILE = "variants.h5"
EMBEDDINGS_FILE = "variant_embeddings.h5"
EXTRACTION_DIRECTORY = "extracted"  # what stage 2's code writes for the entries


class VariantSource(NamedTuple):
    """The stored clip `id` was made from frames `start` to `end`, half-open, of `entry`."""

    id: str
    entry: str
    start: int
    end: int


def has_dictionary(bank_directory: Path) -> bool:
    """Return whether the bank in `bank_directory` was written by `slt dictionary`."""
    path = bank_directory / SUMMARY
    return path.is_file() and "dictionary" in FORMAT.read_json(path)


def read_entries(bank_directory: Path) -> list[Clip]:
    return read_manifest(bank_directory / ENTRIES_FILE) if has_dictionary(bank_directory) else []


def read_variant_sources(bank_directory: Path) -> list[VariantSource]:
    if not has_dictionary(bank_directory):
        return []
    rows = read_table(bank_directory / VARIANTS_FILE, VariantSource._fields, ours=True)
    return [VariantSource(r["id"], r["entry"], int(r["start"]), int(r["end"])) for r in rows]


def extend_store(train_store: FeatureStore, bank_directory: Path) -> FeatureStore:
    """Return a store with all clips of the bank: `train_store`'s, then any dictionary signs."""
    if not has_dictionary(bank_directory):
        return train_store
    is_embedding = train_store.settings["kind"] == "embedding"
    path = bank_directory / (EMBEDDINGS_FILE if is_embedding else FEATURES_FILE)
    if not (path.is_file() and (store := FeatureStore(path)).settings == train_store.settings):
        raise SltError(
            f"{path} is missing or has other settings than {train_store.path}; rerun slt dictionary"
            + " with the recogniser's --path" * is_embedding
        )
    return ConcatenatedStore(train_store, store)

"""Writes a combined bank: the signs of a corpus's bank, and those of a sign dictionary."""

import logging
from collections.abc import Sequence
from copy import copy
from pathlib import Path

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import write_manifest
from slt_fairseq.corpus.media_paths import list_frame_files
from slt_fairseq.corpus.media_types import check_media_types
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.features.rgb import write_rgb_stores
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.features.store_writer import StoreWriter, write_frame_store
from slt_fairseq.features.vectors import write_vector_stores
from slt_fairseq.files import check_input_not_overwritten, write_text
from slt_fairseq.pose.layout import DEFAULT_SUBSETS
from slt_fairseq.pose.processing import PoseSettings
from slt_fairseq.pose.trackers.registry import get_landmark_layout, restore_tracker
from slt_fairseq.signs import bank
from slt_fairseq.signs.dictionary import stored
from slt_fairseq.signs.dictionary.adaptation import adapt_entries
from slt_fairseq.signs.dictionary.corpus_signs import CorpusSigns
from slt_fairseq.signs.dictionary.leaks import check_feature_leaks, check_media_leaks
from slt_fairseq.signs.dictionary.table import ID_PREFIX, SignDictionary
from slt_fairseq.signs.dictionary.variants import Variant, compute_variant_features, plan_variants
from slt_fairseq.text.table import read_table, write_table

logger = logging.getLogger(__name__)

MEDIA_LIST_FILE = "media.txt"  # a recipe reruns the step when one of these files changes
_SPLIT_NAME = "entries"


def load_dictionary(table: Path, data: DataDirectory) -> SignDictionary:
    """Read `table`, and run the checks that need no features."""
    if data.feats == "gloss":
        raise SltError(
            f"{data.path} has --feats gloss, so no model would read a dictionary's signs"
        )
    dictionary = SignDictionary.read(table, data)
    check_media_types(dictionary.entries)
    check_media_leaks(dictionary, data)
    return dictionary


def write_combined_bank(
    data: DataDirectory, table: Path, bank_directory: Path, output_directory: Path, job_count: int
) -> None:
    """Write the bank in `bank_directory` with the signs of `table` added, and log their counts."""
    if output_directory.resolve() == bank_directory.resolve():
        raise SltError(f"the combined bank would replace {bank_directory}; choose another --output")
    check_input_not_overwritten(table, output_directory / stored.ENTRIES_FILE)
    dictionary, spans = load_dictionary(table, data), bank.read_spans(bank_directory)
    train_store = FeatureStore(data.get_store_path("train"))
    if reserved_ids := [clip_id for clip_id in train_store.ids if clip_id.startswith(ID_PREFIX)]:
        raise SltError(f"the id {reserved_ids[0]} is reserved for a sign dictionary; rename it")
    signs = [span for span in spans if span.kind in bank.USABLE_KINDS]
    corpus, settings = CorpusSigns(signs, train_store), train_store.settings

    store = _extract_entries(dictionary, data, train_store, output_directory, job_count)
    fps = settings.get("fps", data.footage.fps)
    entries = adapt_entries(dictionary.entries, store, corpus, fps)
    trimmed_frames = (
        (dictionary.locations[entry.id], store.read_spans(np.array([[index, start, end]])))
        for entry, index, start, end, *_ in entries
    )
    check_feature_leaks(trimmed_frames, data)
    rng = np.random.default_rng(0)
    variants = list(plan_variants(entries, corpus, settings["kind"] == "rgb", rng))
    path = output_directory / stored.FEATURES_FILE
    _write_variant_store(path, variants, store, train_store, corpus, rng)
    _write_tables(dictionary, variants, output_directory)

    spans += (
        bank.SignInstance(v.id, v.signer, v.source.entry.gloss, 0, v.length, 1.0, "dictionary")
        for v in variants
    )
    unaligned = read_table(bank_directory / bank.UNALIGNED_FILE, ["id", "reason"], ours=True)
    counts = {
        "entries": len(entries),
        "new_glosses": len(dictionary.new_words),
        "variants": len(variants),
    }
    summary = bank.FORMAT.read_json(bank_directory / bank.SUMMARY)
    summary |= {**bank.FORMAT.version_header, "dictionary": counts}
    bank.write_bank(output_directory, spans, [(r["id"], r["reason"]) for r in unaligned], summary)
    rest_frame_count = store.n_frames.sum() - sum(each.end - each.start for each in entries)
    logger.info(
        f"added {len(entries):,} dictionary signs as {len(variants):,} variants, without "
        f"{rest_frame_count / fps:,.1f} s of rest; glosses that train lacks: "
        + (format_truncated_list(list(dictionary.new_words)) or "none")
    )


def _extract_entries(
    dictionary: SignDictionary,
    data: DataDirectory,
    train_store: FeatureStore,
    output_directory: Path,
    job_count: int,
) -> FeatureStore:
    """Run stage 2 on the entries with the settings of `train_store`, and return their store."""
    settings, splits = train_store.settings, {_SPLIT_NAME: dictionary.entries}
    data = copy(data)
    data.features, data.feats = output_directory / stored.EXTRACTION_DIRECTORY, settings["kind"]
    if settings["kind"] == "rgb":
        write_rgb_stores(data, splits, settings["fps"], settings["size"], job_count)
    else:
        pose_settings = PoseSettings(data.footage.fps, DEFAULT_SUBSETS)
        if settings["kind"] == "pose":
            pose_settings = PoseSettings.from_feature_settings(settings)
        write_vector_stores(data, splits, pose_settings, job_count, restore_tracker(settings))
    store = FeatureStore(data.get_store_path(_SPLIT_NAME))
    actual, expected = map(_describe_features, (store, train_store))
    if actual != expected:
        location = dictionary.locations[store.ids[0]]
        raise SltError(f"{location}: the media give {actual}, but the corpus has {expected}")
    for entry_id in filter(store.no_signer.__contains__, store.ids):
        location = dictionary.locations[entry_id]
        raise SltError(f"{location}: no signer was found; both shoulders must be in view")
    return store


def _describe_features(store: FeatureStore) -> str:
    settings = store.settings
    if layout := get_landmark_layout(settings):
        return f"{layout} landmarks"
    return f"{settings['dim']} values per frame" if "dim" in settings else "RGB frames"


def _write_variant_store(
    path: Path,
    variants: Sequence[Variant],
    store: FeatureStore,
    train_store: FeatureStore,
    corpus: CorpusSigns,
    rng: np.random.Generator,
) -> None:
    """Write `variants` of the entries in `store`, with the settings and dtype of `train_store`."""
    ids = [variant.id for variant in variants]
    if train_store.settings["kind"] == "rgb":
        jpegs = [store.read_jpegs(variant.get_rows(store)) for variant in variants]  # views
        sizes = [np.array(list(map(len, frames))) for frames in jpegs]
        write_frame_store(path, ids, sizes, map(np.concatenate, jpegs), train_store.settings)
        return
    writer = StoreWriter(path)
    for variant in variants:
        features = compute_variant_features(variant, store, corpus, rng)
        writer.add_clip(variant.id, features.astype(train_store.rows.dtype))
    writer.write(ids, train_store.settings)


def _write_tables(dictionary: SignDictionary, variants: Sequence[Variant], directory: Path) -> None:
    write_manifest(directory / stored.ENTRIES_FILE, dictionary.entries)
    sources = ((v.id, v.source.entry.id, v.start, v.end) for v in variants)
    write_table(directory / stored.VARIANTS_FILE, stored.VariantSource._fields, sources)
    media = list(dict.fromkeys(Path(entry.media) for entry in dictionary.entries))
    media += [frame for path in media if path.is_dir() for frame in list_frame_files(path)]
    write_text(directory / MEDIA_LIST_FILE, "".join(f"{path}\n" for path in media))

"""Writes a recogniser's sign embeddings: its front end's output, before any context is added."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.features.store_writer import StoreWriter
from slt_fairseq.files import compute_sha256, compute_stat_key, hash_lines
from slt_fairseq.files.ownership import remove_scratch_directory

if TYPE_CHECKING:
    from slt_fairseq.data.span_dataset import SpanDataset
    from slt_fairseq.inference.loading import SavedModel

SHARDS_DIRECTORY = "embedding.shards"


def write_embeddings(
    checkpoint: Path,
    data: Path,
    splits: Sequence[str],
    output_directory: Path,
    cpu: bool = False,
    shard: slice | None = None,
) -> None:
    """Write each split's store, or a partial store for one `shard` of its batches.

    Partial stores are cached under a hash of their inputs, and merged once they hold every clip.
    """
    data_directory = DataDirectory(data)
    if output_directory.resolve() == data_directory.features.resolve():
        raise SltError("the embeddings would overwrite the features; choose another --output")

    @cache
    def load_model() -> SavedModel:
        from slt_fairseq.inference.loading import SavedModel  # merging needs no fairseq

        return SavedModel(checkpoint, data, "slt_recognition", cpu)

    checkpoint_sha256 = compute_sha256(checkpoint)
    for split in splits:
        ids = [clip.id for clip in data_directory.read_clips(split)]
        store_path = output_directory / f"{split}.h5"
        source = FeatureStore(data_directory.get_store_path(split))
        cache_key = hash_lines([checkpoint_sha256, compute_stat_key(source.path), *ids])
        cache_directory = output_directory / SHARDS_DIRECTORY / cache_key
        shard_paths = sorted(cache_directory.glob("*.h5"))
        if shard:
            shard_path = cache_directory / f"{shard.start}of{shard.step}.h5"
            _write_split_embeddings(load_model(), split, shard_path, checkpoint_sha256, shard)
        elif not _merge_shards(shard_paths, ids, store_path, source.no_signer):
            _write_split_embeddings(load_model(), split, store_path, checkpoint_sha256)
    if not shard:
        remove_scratch_directory(output_directory / SHARDS_DIRECTORY)


def embed_store(checkpoint: Path, data: Path, source: Path, output: Path, cpu: bool) -> None:
    """Write the embeddings of all clips of the store `source`, which needs no manifest."""
    from slt_fairseq.data.span_dataset import SpanDataset, TargetSpec
    from slt_fairseq.inference.loading import SavedModel

    saved_model, store = SavedModel(checkpoint, data, "slt_recognition", cpu), FeatureStore(source)
    glosses = saved_model.task.data.gloss_vocabulary
    dataset = SpanDataset(list(map(Clip, store.ids)), store, TargetSpec("gloss", glosses), glosses)
    _write_dataset_embeddings(saved_model, dataset, output, compute_sha256(checkpoint))


def _write_split_embeddings(
    saved_model: SavedModel,
    split: str,
    path: Path,
    checkpoint_sha256: str,
    shard: slice | None = None,
) -> None:
    dataset = saved_model.load_dataset(split)
    _write_dataset_embeddings(saved_model, dataset, path, checkpoint_sha256, shard)


def _write_dataset_embeddings(
    saved_model: SavedModel,
    dataset: SpanDataset,
    path: Path,
    checkpoint_sha256: str,
    shard: slice | None = None,
) -> None:
    frontend = saved_model.model.encoder.frontend

    def embed_batch(net_input: dict[str, Any]) -> Any:
        return frontend(net_input["src_tokens"], net_input["src_lengths"])

    writer, clip_indices = StoreWriter(path), []
    for index, steps in saved_model.iterate_outputs(
        dataset, embed_batch, f"embedding {dataset.store.path.stem}", shard
    ):
        writer.add_clip(dataset.clips[index].id, steps.half().numpy())
        clip_indices.append(index)
    settings = {
        "kind": "embedding",
        "dim": saved_model.cfg.model.embed_dim,
        "stride": dataset.store.stride * frontend.downsample,
        "recognizer": checkpoint_sha256,
    }
    if clip_indices:  # there may be more shards than batches
        ids = [dataset.clips[index].id for index in sorted(clip_indices)]
        writer.write(ids, settings, dataset.store.no_signer)


def _merge_shards(paths: list[Path], ids: list[str], path: Path, no_signer: frozenset[str]) -> bool:
    """Write the store and return True, if the shards at `paths` hold exactly the clips `ids`."""
    shards = [FeatureStore(shard_path) for shard_path in paths]
    locations = {
        clip_id: (shard, index) for shard in shards for index, clip_id in enumerate(shard.ids)
    }
    if locations.keys() != set(ids):
        return False
    writer = StoreWriter(path)
    for clip_id, (shard, index) in locations.items():
        writer.add_clip(clip_id, shard.rows[shard.offsets[index] : shard.offsets[index + 1]])
    writer.write(ids, shards[0].settings, no_signer)
    return True

"""--init-model: a new model starts from a packed one's weights, with its own vocabularies."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.models.backbone_weights import find_state_dict_mismatch
from slt_fairseq.models.base import SignModel
from slt_fairseq.models.packed import PackedModel, find_feature_mismatches
from slt_fairseq.models.settings import RECOGNIZER, TRANSLATOR
from slt_fairseq.text.vocabulary import SPECIAL_SYMBOLS, Vocabulary

logger = logging.getLogger(__name__)

NETWORK_BY_TASK = {"slt_translation": TRANSLATOR, "slt_recognition": RECOGNIZER}
# The weights that have one row per symbol, by vocabulary.
VOCABULARY_WEIGHT_NAMES = {
    "text": ("decoder.embedding.weight", "decoder.output.weight"),
    "gloss": ("gloss_output.weight", "gloss_output.bias", "encoder.frontend.embedding.weight"),
}
# These depend on the corpus: its gloss count, and the recogniser that was fine-tuned on it.
CORPUS_SPECIFIC_SETTINGS = ("symbols", "recognizer")


def initialize_from_packed_model(
    model: SignModel,
    packed: PackedModel,
    task_name: str,
    feature_settings: Mapping[str, Any],
    data: DataDirectory,
) -> None:
    """Load all weights, including input statistics. Only new symbols keep their random rows."""
    source, network_name = f"--init-model {packed.directory}", NETWORK_BY_TASK.get(task_name, "")
    if not (network := packed.networks.get(network_name)):
        raise SltError(f"{source} holds no network for --task {task_name}")
    mismatches = find_feature_mismatches(network.features, feature_settings)
    if names := [name for name in mismatches if name not in CORPUS_SPECIFIC_SETTINGS]:
        name = "kind" if "kind" in names else names[0]
        raise SltError(
            f"{source} reads features with the {name} {network.features.get(name)}, but this "
            f"corpus's have {feature_settings.get(name)}; extract them with the model's settings"
        )
    _check_data_leakage(packed, data, source)
    model.check_saved_config({**network.options, "_name": network.architecture.arch}, source)

    weights, initial_weights, summaries = packed.read_weights(network_name), model.state_dict(), []
    for kind, weight_names in VOCABULARY_WEIGHT_NAMES.items():
        old, new = (getattr(each, f"{kind}_vocabulary") for each in (packed, data))
        old_indices, new_indices = _find_shared_symbol_indices(old, new)
        names = [name for name in weight_names if name in weights and name in initial_weights]
        for name in names:
            if weights[name].shape == (len(old), *initial_weights[name].shape[1:]):
                rows = initial_weights[name].clone()
                rows[new_indices] = weights[name][old_indices].to(rows)
                weights[name] = rows
        if names:
            summaries.append(f"{len(new_indices):,} of {len(new):,} {kind} symbols")
    if mismatch := find_state_dict_mismatch(model, weights):
        raise SltError(f"{source} does not fit the {network_name}: {mismatch}")
    model.load_state_dict(weights)
    logger.info(f"starting from the packed {network_name}, which has {' and '.join(summaries)}")


def _check_data_leakage(packed: PackedModel, data: DataDirectory, source: str) -> None:
    if data.feats == "gloss":
        return
    digests = re.findall(".{16}", packed.settings.training_clips or "")
    checksums = {int(digest, 16) for digest in digests}
    checksums -= set(FeatureStore(data.get_store_path("train")).checksums)  # the report lists these
    for split in ("dev", "test"):
        path = data.get_store_path(split)
        if clip_ids := path.exists() and FeatureStore(path).find_clips_by_checksum(checksums):
            raise SltError(
                f"{source} was trained on clips of this corpus's {split} split: "
                f"{format_truncated_list(clip_ids)}; move them to train, or its scores would be "
                "too high"
            )


def _find_shared_symbol_indices(old: Vocabulary, new: Vocabulary) -> tuple[list[int], list[int]]:
    """Return the indices in `old` and in `new` of the symbols that both contain."""
    shared_symbols = [symbol for symbol in new.ids if symbol in old.ids]
    special_indices = list(range(len(SPECIAL_SYMBOLS)))
    return (
        special_indices + [old.ids[symbol] for symbol in shared_symbols],
        special_indices + [new.ids[symbol] for symbol in shared_symbols],
    )

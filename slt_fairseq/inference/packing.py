"""Packs checkpoints into a relocatable directory. Only the calibration loads fairseq."""

import argparse
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save

from slt_fairseq import __version__
from slt_fairseq.corpus.data_directory import (
    GLOSS_VOCABULARY_FILE,
    TEXT_VOCABULARY_FILE,
    DataDirectory,
)
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.decoding.word_translation_model import (
    DICTIONARY_STATE_KEY,
    RESCORING_UNAVAILABLE_MESSAGE,
    WordTranslationModel,
)
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.files import compute_sha256, write_atomically, write_text
from slt_fairseq.inference.boundary_training import fit_boundary_weights
from slt_fairseq.inference.calibration import calibrate_confidence
from slt_fairseq.inference.inputs import NORMALIZED_FRAME_SIZE, get_frame_size, has_trackable_person
from slt_fairseq.media.opening import open_recording, select_video_clips
from slt_fairseq.models.checkpoint import has_gloss_information, read_checkpoint
from slt_fairseq.models.packed import (
    CLUSTERS_KEY,
    FORMAT,
    MODEL_CARD_FILE,
    SETTINGS_FILE,
    WORD_MODEL_KEY,
    InMemoryModel,
    PackedModel,
)
from slt_fairseq.models.registry import find_architecture_plugin
from slt_fairseq.models.settings import (
    HASHED_FILES,
    RECOGNIZER,
    RECOGNIZER_OUTPUT_KINDS,
    TRANSLATOR,
    WEIGHTS_FILE,
    DecodingSettings,
    InvalidSettingError,
    ModelSettings,
    parse_model_settings,
    select_architecture_options,
    select_plugin_options,
    validate_plugin_options,
    validate_setting,
)
from slt_fairseq.report.copies import describe_experiment_copies
from slt_fairseq.report.gloss_origin import describe_discovery
from slt_fairseq.report.model_card import describe_data, render_model_card, score_experiment
from slt_fairseq.report.synthetic_data import list_checkpoint_synthetic_data
from slt_fairseq.workdir.experiment import EXPERIMENT_FILE, ExperimentSettings

logger = logging.getLogger(__name__)

# Flags of fairseq-generate that change its output in ways that a packed model cannot reproduce.
UNSUPPORTED_DECODING_FLAGS = (
    *("--sampling", "--retain-dropout", "--lm-path", "--model-overrides", "--match-source-len"),
    *("--post-process", "--remove-bpe", "--tokenizer", "--replace-unk"),
)
MAX_DURATION_FACTOR = 1.25  # times the longest training clip; longer input is segmented
TRACKER_PROBE_CLIP_COUNT = 3


class DecodingFlags(NamedTuple):
    settings: DecodingSettings
    checkpoints: list[Path]  # of --path
    unsupported: list[str]


def parse_decoding_flags(flags: Sequence[str]) -> DecodingFlags:
    """Parse fairseq-generate's `flags`. Raise `InvalidSettingError` for a value out of range."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--path", default="")
    for name, default in DecodingSettings():
        parsing: Any = {"action": "store_true"} if default is False else {"type": type(default)}
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, **parsing)
    try:
        args, other_flags = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise SltError(str(error)) from None
    other_names = {word.partition("=")[0] for word in other_flags}
    return DecodingFlags(
        validate_setting(DecodingSettings, vars(args), "", "decoding flags"),
        [Path(path) for path in args.path.split(os.pathsep) if path],
        [flag for flag in UNSUPPORTED_DECODING_FLAGS if flag in other_names],
    )


def check_packable_flags(flags: list[str]) -> None:
    """Raise if a packed model could not store the values of fairseq-generate's `flags`."""
    try:
        parse_decoding_flags(flags)
    except InvalidSettingError as error:
        raise SltError(
            f"{error.flag} {error.value} is beyond what a packed model can hold; "
            "change it, or add --stop_stage 12"
        ) from None


def pack_model(
    data_directory: Path,
    checkpoint: Path,
    output_directory: Path,
    *,
    recognizer_checkpoint: Path | None = None,
    experiment_directory: Path | None = None,
    method: str = "",
    parent_directory: Path | None = None,
    decoding_flags: Sequence[str] = (),
) -> ModelSettings:
    """Write a packed model with its model card, and return its settings.

    `experiment_directory` holds the hypotheses to score and any experiment.json, whose method
    `method` overrides. A `--path` in `decoding_flags` replaces `checkpoint`, as for an ensemble.
    """
    settings_path = output_directory / SETTINGS_FILE
    if settings_path.exists():
        FORMAT.read_json(settings_path)  # raises for a newer release's model, which must be kept
    data, flags = DataDirectory(data_directory), parse_decoding_flags(decoding_flags)
    if flags.unsupported:  # not an error, since a recipe gets here after all its training
        logger.warning(
            f"a packed model cannot repeat {', '.join(flags.unsupported)}; it decodes without, "
            "so its text may differ and its card has no scores"
        )
    scored_directory = None if flags.unsupported else experiment_directory
    states, networks = _load_networks(
        flags.checkpoints or [checkpoint], recognizer_checkpoint, data
    )
    decoding = flags.settings.model_dump()
    translator_states = (state for name, state in states.items() if name != RECOGNIZER)
    if decoding["lexical_weight"] and not all(map(has_gloss_information, translator_states)):
        logger.warning(RESCORING_UNAVAILABLE_MESSAGE)  # fairseq-generate does not rescore either
        decoding["lexical_weight"] = 0.0
    input_features = networks.get(RECOGNIZER, networks[TRANSLATOR])["features"]
    stored = {
        "release": __version__,
        **_describe_experiment(experiment_directory, method),
        "synthetic_data": list_checkpoint_synthetic_data(data_directory.parent, checkpoint),
        "parent": parent_directory and _describe_parent(PackedModel(parent_directory)),
        "data": describe_data(data),
        "scores": scored_directory and score_experiment(data, scored_directory),
        "score_notes": _describe_glosses(data, experiment_directory)
        + (describe_experiment_copies(data, scored_directory) if scored_directory else []),
        "networks": networks,
        "decoding": decoding,
        "max_output_tokens": states[TRANSLATOR]["task_state"]["max_output_tokens"],
        "footage": _compute_video_metadata(data, input_features),
        "training_clips": _format_training_checksums(data),
        "sha256": dict.fromkeys(HASHED_FILES, "0" * 64),
    }
    if dictionary_words := states[TRANSLATOR]["task_state"].get(DICTIONARY_STATE_KEY):
        stored["has_dictionary_words"] = True
    settings = parse_model_settings(stored, checkpoint)  # before any file is replaced
    weights = _collect_weights(states) | fit_boundary_weights(data)
    if decoding["lexical_weight"]:
        for name, array in WordTranslationModel.from_corpus(data, dictionary_words).arrays.items():
            weights[f"{WORD_MODEL_KEY}.{name}"] = torch.tensor(array)
    if settings.footage:  # a model that reads reference glosses translates no recording
        model = InMemoryModel(output_directory, settings, weights, data)
        try:
            confidence, clusters = calibrate_confidence(model, data)
        except SltError as error:  # not fatal, since a recipe gets here after all its training
            logger.warning(f"the model gets no confidence: {error}")
        else:
            stored["confidence"] = confidence.model_dump()
            for name, array in vars(clusters).items():
                weights[f"{CLUSTERS_KEY}.{name}"] = torch.tensor(array)

    # With placeholder hashes, an interrupted output is recognised as slt's and as damaged.
    FORMAT.write_json(settings_path, stored)
    with write_atomically(output_directory / WEIGHTS_FILE) as temporary_path:
        temporary_path.write_bytes(save(weights))
    data.text_vocabulary.save(output_directory / TEXT_VOCABULARY_FILE)
    data.gloss_vocabulary.save(output_directory / GLOSS_VOCABULARY_FILE)
    stored["sha256"] = {name: compute_sha256(output_directory / name) for name in HASHED_FILES}
    FORMAT.write_json(settings_path, stored)
    settings = parse_model_settings(stored, settings_path)
    write_text(output_directory / MODEL_CARD_FILE, render_model_card(settings.model_dump()))
    return settings


def _load_networks(
    translators: Sequence[Path], recognizer: Path | None, data: DataDirectory
) -> tuple[dict[str, dict[str, Any]], dict[str, dict[str, Any]]]:
    """Return each network's checkpoint and its entry in model.json, by the network's name."""
    paths = {f"{TRANSLATOR}{n if n > 1 else ''}": path for n, path in enumerate(translators, 1)}
    states = {name: _load_checkpoint(path, "slt_translation", data) for name, path in paths.items()}
    features = states[TRANSLATOR]["task_state"]["features"]
    if any(state["task_state"]["features"] != features for state in states.values()):
        raise SltError("the checkpoints of the ensemble read different features")
    if features["kind"] in RECOGNIZER_OUTPUT_KINDS:
        if not recognizer:
            raise SltError(f"{translators[0]} reads a recogniser's output; add --recognizer")
        paths[RECOGNIZER] = recognizer
        states[RECOGNIZER] = _load_checkpoint(recognizer, "slt_recognition", data)
    networks = {name: _describe_network(states[name], path) for name, path in paths.items()}
    expected_sha256 = features.get("recognizer")
    if expected_sha256 and expected_sha256 != networks[RECOGNIZER]["checkpoint_sha256"]:
        raise SltError(f"{translators[0]} reads another recogniser's embeddings than {recognizer}")
    return states, networks


def _collect_weights(states: Mapping[str, dict[str, Any]]) -> dict[str, torch.Tensor]:
    return {
        f"{network_name}.{name}": weight.clone(memory_format=torch.contiguous_format)
        for network_name, state in states.items()
        for name, weight in state["model"].items()
    }


def _describe_experiment(directory: Path | None, method: str) -> dict[str, Any]:
    if not (directory and (directory / EXPERIMENT_FILE).exists()):
        return {"method": method}
    experiment = ExperimentSettings.load(directory)
    return {
        "method": method or experiment.method,
        "seed": experiment.seed,
        "sources": list(experiment.sources),
    }


def _describe_glosses(data: DataDirectory, experiment_directory: Path | None) -> list[str]:
    """Return the result of discovery, whose directory is `data` unless it found nothing."""
    directory = data.path
    if experiment_directory and (experiment_directory / EXPERIMENT_FILE).exists():
        parents = ExperimentSettings.load(experiment_directory).parents
        directory = data.path.parent / parents.get("discovery", data.path.name)
    return describe_discovery(directory, "this model")


def _describe_parent(parent: PackedModel) -> dict[str, Any]:
    return {"sha256": parent.fingerprint, "simulated": parent.settings.data.simulated}


def _load_checkpoint(path: Path, task: str, data: DataDirectory) -> dict[str, Any]:
    state = read_checkpoint(path)
    saved_task, fingerprints = state["task_state"]["task"], state["task_state"]["vocabularies"]
    if saved_task != task:
        raise SltError(f"{path} is for --task {saved_task}, not {task}")
    if any(
        getattr(data, f"{kind}_vocabulary").fingerprint != fingerprints[kind]
        for kind in fingerprints
    ):
        raise SltError(f"{path} was trained with other vocabularies than those in {data.path}")
    return state


def _describe_network(state: dict[str, Any], path: Path) -> dict[str, Any]:
    model_config = state["cfg"]["model"]
    network = {
        "architecture": select_architecture_options(model_config),
        "features": state["task_state"]["features"],
        "weights": sum(weight.numel() for weight in state["model"].values()),
        "checkpoint_sha256": compute_sha256(path),
    }
    # The loaded plugin's hash, not the checkpoint's, so that repacking accepts an edited plugin.
    if plugin := find_architecture_plugin(model_config["_name"]):
        options = select_plugin_options(model_config)
        validate_plugin_options(model_config["_name"], options, path)
        network["plugin"] = {**asdict(plugin), "options": options}
    return network


def _format_training_checksums(data: DataDirectory) -> str | None:
    """Return the training clips' feature checksums, for the leak check of `--init-model`."""
    if data.feats == "gloss":
        return ""
    if not (path := data.get_store_path("train")).exists():
        logger.warning(f"{path} does not exist, so --init_model cannot detect the training clips")
        return None
    return "".join(f"{checksum:016x}" for checksum in sorted(FeatureStore(path).checksums))


def _compute_max_frame_count(data: DataDirectory, split: str, fps: float) -> float:
    """Return the length of the longest clip at `fps`: from the store, or else from the media."""
    if (path := data.get_store_path(split)).exists():
        return int(FeatureStore(path).n_frames.max())
    from slt_fairseq.media.containers import ContainerCache

    with ContainerCache() as cache:
        clips = data.read_clips(split)
        return fps * max(open_recording(clip, data.footage.fps, cache).duration for clip in clips)


def _compute_video_metadata(
    data: DataDirectory, features: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Return the fields of `FootageSettings`, or None for gloss input."""
    if features["kind"] == "gloss":
        return None
    fps = features.get("fps", data.footage.fps)
    max_frame_counts = {split: _compute_max_frame_count(data, split, fps) for split in SPLITS}
    # No clip that stage 11 decoded may be segmented. The two extra frames allow for rounding.
    max_frames = (
        max(MAX_DURATION_FACTOR * max_frame_counts["train"], *max_frame_counts.values()) + 2
    )
    metadata = {
        **asdict(data.footage),
        "frame_size": "unknown",
        "trackable": False,
        "max_seconds": round(max_frames / fps, 3),
    }
    clips = data.read_clips("train")[:TRACKER_PROBE_CLIP_COUNT]
    with suppress(SltError, OSError, ImportError):  # media and readers may be on another machine
        is_scaled = data.footage.y_scale != 1
        if features["kind"] == "pose" and (is_scaled or not select_video_clips(clips)):
            sizes = [get_frame_size(open_recording(clip, data.footage.fps)) for clip in clips]
            if NORMALIZED_FRAME_SIZE in sizes:
                metadata["frame_size"] = NORMALIZED_FRAME_SIZE
            elif is_scaled:
                metadata["frame_size"] = sizes[0]
        if features["kind"] == "rgb" and not data.simulated:
            metadata["trackable"] = all(has_trackable_person(clip, data.footage) for clip in clips)
    return metadata

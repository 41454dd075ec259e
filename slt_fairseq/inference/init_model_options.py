"""The recipe options that `--init_model` adopts from a packed model."""

from collections.abc import Iterator
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.inference.inputs import ModelInputReader
from slt_fairseq.media.opening import is_container
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.models.registry import ARCHITECTURES, find_model
from slt_fairseq.models.settings import RECOGNIZER, TRANSLATOR, NetworkSettings
from slt_fairseq.pose.trackers.registry import get_tracker_name


def iterate_recipe_options(model: PackedModel) -> Iterator[tuple[str, object]]:
    """Yield each option with its value. Those that end in `_args` are yielded once per flag."""
    features, translator = model.feature_settings, model.networks[TRANSLATOR]
    input_kind = translator.features["kind"]
    model_name, size = find_model(translator.architecture.arch, input_kind == "recognized")
    yield "feats", features["kind"]
    yield "model", model_name
    yield "size", size
    yield "embeddings", str(input_kind == "embedding").lower()
    yield "vlp_updates", 0  # a packed model has no text encoder
    if features["kind"] in ("pose", "rgb"):
        yield "fps", str(features["fps"]).removesuffix(".0")
    if features["kind"] == "pose":
        yield "landmarks", " ".join(sorted(features["landmarks"]))
        if features.get("tracker_version"):  # imported keypoints have none
            yield "tracker", get_tracker_name(features)
    if features["kind"] == "rgb":
        yield "frame_size", features["size"]
    for name, option in ((TRANSLATOR, "train_args"), (RECOGNIZER, "ctc_args")):
        if name in model.networks:
            yield from ((option, flag) for flag in _iterate_flags(model.networks[name]))


def _iterate_flags(network: NetworkSettings) -> Iterator[str]:
    """Yield the flags that build `network`. A plugin's options are omitted at their defaults."""
    yield f"--arch {network.architecture.arch}"
    defaults = ARCHITECTURES[network.architecture.arch] if network.plugin else {}
    for name, value in network.options.items():
        if value != defaults.get(name):
            flag = f"--{name.replace('_', '-')}"
            yield flag if isinstance(value, bool) else f"{flag} {value}"


def check_corpus_compatibility(model: PackedModel, data: DataDirectory) -> None:
    """Raise if the first training clip cannot be converted to the model's features."""
    media = data.read_clips("train")[0]
    # Multi-clip files are not opened here; training validates their features.
    if data.feats != "gloss" and not is_container(media.media, media.part):
        try:
            ModelInputReader(Path(media.media), model, y_scale=data.footage.y_scale)
        except SltError as error:
            raise SltError(f"--init_model cannot start on this corpus: {error}") from None

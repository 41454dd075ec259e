"""A packed model: one relocatable directory of weights, vocabularies and settings.

The directory may be untrusted, so its settings are validated. Only `read_weights` loads torch.
"""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slt_fairseq.corpus.data_directory import (
    GLOSS_VOCABULARY_FILE,
    TEXT_VOCABULARY_FILE,
    DataDirectory,
)
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat, compute_sha256
from slt_fairseq.models.input_spec import ModelInputSpec
from slt_fairseq.models.registry import require_plugin
from slt_fairseq.models.settings import HASHED_FILES as HASHED_FILES
from slt_fairseq.models.settings import (
    RECOGNIZER,
    TRANSLATOR,
    WEIGHTS_FILE,
    ModelSettings,
    check_network_size,
    parse_model_settings,
    validate_plugin_options,
)
from slt_fairseq.text.vocabulary import TextVocabulary, Vocabulary

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = FileFormat("model", 2)
SETTINGS_FILE, MODEL_CARD_FILE = "model.json", "README.md"
WORD_MODEL_KEY = "words"  # the prefix of the word translation model in the weights file
CLUSTERS_KEY = "clusters"  # the prefix of the clusters of training states


class PackedModel:
    def __init__(self, directory: Path) -> None:
        self.directory, settings_path = directory, directory / SETTINGS_FILE
        if not settings_path.is_file():
            raise SltError(
                f"{directory} is no packed model, as it has no {SETTINGS_FILE}; give the directory "
                "that stage 13 wrote, such as exp/baseline/model"
            )
        try:
            stored = FORMAT.read_json(settings_path)
        except KeyError, TypeError:
            raise SltError(f"{settings_path} states no version of its format") from None
        if isinstance(stored.get("decoding"), dict):
            stored["decoding"].setdefault("precision", "fp32")  # version 1 may lack it
        self.settings = parse_model_settings(stored, settings_path)
        for name in HASHED_FILES:
            path = directory / name
            if not path.is_file() or compute_sha256(path) != self.settings.sha256[name]:
                raise SltError(
                    f"{path} is missing, damaged or another model's; copy the whole directory again"
                )
        self.networks = self.settings.networks
        file_size = (directory / WEIGHTS_FILE).stat().st_size
        for name, network in self.networks.items():
            check_network_size(name, network.architecture, network.features, file_size, directory)
        self.check_plugins()

    def check_plugins(self) -> None:
        """Raise unless each plugin that a network needs is loaded, with the stored hash."""
        for network in self.networks.values():
            if not (expected := network.plugin):
                continue
            architecture = network.architecture.arch
            loaded = require_plugin(architecture, expected.name, self.directory)
            if loaded.sha256 != expected.sha256:
                raise SltError(
                    f"the plugin {expected.name} has changed since {self.directory} was packed "
                    f"(SHA-256 {loaded.sha256[:12]}, expected {expected.sha256[:12]}); restore it, "
                    "or repack: rerun the recipe, or run slt pack --plugin FILE on the checkpoint"
                )
            validate_plugin_options(architecture, expected.options, self.directory / SETTINGS_FILE)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that covers all settings, weights and vocabularies."""
        return compute_sha256(self.directory / SETTINGS_FILE)

    @cached_property
    def text_vocabulary(self) -> TextVocabulary:
        return TextVocabulary.load(self.directory / TEXT_VOCABULARY_FILE)

    @cached_property
    def gloss_vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.directory / GLOSS_VOCABULARY_FILE)

    @property
    def feature_settings(self) -> dict[str, Any]:
        """The feature settings of the first network: the recogniser, or else the translator."""
        return self.networks.get(RECOGNIZER, self.networks[TRANSLATOR]).features

    def get_input_spec(self, network_name: str) -> ModelInputSpec:
        return ModelInputSpec(
            self.networks[network_name].features,
            self.gloss_vocabulary if network_name == RECOGNIZER else self.text_vocabulary,
            self.gloss_vocabulary,
        )

    def read_weights(self, network_name: str) -> dict[str, Tensor]:
        from safetensors import SafetensorError, safe_open

        prefix, path = f"{network_name}.", self.directory / WEIGHTS_FILE
        try:
            with safe_open(path, "pt") as file:
                names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
                return {name.removeprefix(prefix): file.get_tensor(name) for name in names}
        except SafetensorError as error:
            raise SltError(f"{path} cannot be read: {error}") from None


class InMemoryModel(PackedModel):
    """A model that packing has not yet written to `directory`. It has no `fingerprint`."""

    def __init__(
        self,
        directory: Path,
        settings: ModelSettings,
        weights: Mapping[str, Tensor],
        data: DataDirectory,
    ) -> None:
        self.directory, self.settings, self.networks = directory, settings, settings.networks
        self.text_vocabulary, self.gloss_vocabulary = data.text_vocabulary, data.gloss_vocabulary
        self._weights = weights

    def read_weights(self, network_name: str) -> dict[str, Tensor]:
        prefix = f"{network_name}."
        names = [name for name in self._weights if name.startswith(prefix)]
        return {name.removeprefix(prefix): self._weights[name] for name in names}


def find_feature_mismatches(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Return the names of the feature settings that differ between `first` and `second`."""
    names = {name for name in {*first, *second} if first.get(name) != second.get(name)}
    # A keypoint file does not record its tracker's version.
    if not (first.get("tracker_version") and second.get("tracker_version")):
        names.discard("tracker_version")
    return sorted(names)

"""The schema of model.json, and of a checkpoint's architecture. Both may be untrusted."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from slt_fairseq.corpus.data_directory import GLOSS_VOCABULARY_FILE, TEXT_VOCABULARY_FILE
from slt_fairseq.errors import SltError
from slt_fairseq.models.registry import ARCHITECTURE_PATTERN, ARCHITECTURES, OptionValue
from slt_fairseq.pose.layout import SUBSETS

WEIGHTS_FILE = "model.safetensors"
HASHED_FILES = (WEIGHTS_FILE, TEXT_VOCABULARY_FILE, GLOSS_VOCABULARY_FILE)
# Network names. The other translators of an ensemble are translator2, translator3 and so on.
TRANSLATOR, RECOGNIZER = "translator", "recognizer"
EXTRACTED_KINDS = ("pose", "rgb", "imported")  # the feature kinds that stage 2 writes
RECOGNIZER_OUTPUT_KINDS = ("embedding", "recognized")
GLOSS_KINDS = ("gloss", "recognized")
PARAMETER_COUNT_TOLERANCE = 10**7  # a network up to this size is built whatever its file's size


def _require_pattern(pattern: str) -> Any:
    return Field(pattern=re.compile(rf"\A(?:{pattern})\Z", re.ASCII))


type BeamSize = Annotated[int, Field(ge=1, le=1000)]
type MaxOutputTokens = Annotated[int, Field(ge=1, le=10**5)]
type SignalName = Literal["token_log_prob", "margin", "agreement", "gloss_log_prob", "distance"]
type _Bounded = Annotated[float, Field(ge=-1e30, le=1e30)]
type _Fraction = Annotated[float, Field(ge=0, le=1)]
type _TokenCount = Annotated[int, Field(ge=0, le=10**5)]
type _LayerCount = Annotated[int, Field(ge=0, le=128)]
type _InputSize = Annotated[int, Field(ge=1, le=10**7)]
type _FrameRate = Annotated[float, Field(ge=1e-3, le=1000)]
type _Sha256 = Annotated[str, _require_pattern("[0-9a-f]{64}")]
# One word that is neither a flag nor an interpolation, since --init_model passes it to commands.
type _OptionString = Annotated[str, _require_pattern(r"([\w./][\w.,:/=+-]*)?")]


class InvalidSettingError(SltError):
    def __init__(self, source: object, location: str, value: object) -> None:
        super().__init__(f"{source}: a model cannot have {value!r:.60} as {location}")
        self.flag, self.value = f"--{location.replace('_', '-')}", value


class _Settings(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


class ArchitectureSettings(_Settings):
    """The built-in options that a network is built from."""

    arch: Annotated[str, _require_pattern(ARCHITECTURE_PATTERN)]
    embed_dim: int = Field(ge=1, le=8192)
    ffn_embed_dim: int = Field(ge=1, le=32768)
    attention_heads: int = Field(ge=1, le=8192)
    encoder_type: Annotated[str, _require_pattern(r"\w+")]
    encoder_layers: _LayerCount
    decoder_layers: int | None = Field(None, ge=1, le=128)  # None for a recogniser
    frame_layers: _LayerCount
    downsample: int = Field(ge=1, le=16)
    attention_window: int = Field(ge=0, le=10**6)
    backbone: Annotated[str, _require_pattern(r"(timm/)?\w[\w.-]*")]
    temporal_norm: Annotated[str, _require_pattern(r"\w+")]


class PluginSettings(_Settings):
    """The plugin that defines a network's architecture."""

    name: str = Field(max_length=255)
    sha256: _Sha256
    options: dict[str, OptionValue] = {}  # the values of the options that it adds


class NetworkSettings(_Settings):
    architecture: ArchitectureSettings
    features: dict[str, Any]  # the settings of its input store
    weights: int = 0  # the parameter count
    checkpoint_sha256: str = ""
    plugin: PluginSettings | None = None

    @property
    def options(self) -> dict[str, Any]:
        """All options that the network is built from, except `arch`."""
        options = self.architecture.model_dump(exclude={"arch"}, exclude_none=True)
        return options | (self.plugin.options if self.plugin else {})


class DecodingSettings(_Settings):
    """The options of fairseq-generate that a packed model stores, with their defaults there."""

    beam: BeamSize = 5
    gnmt_alpha: float = Field(default=-1.0, ge=-100, le=100)
    lenpen: float = Field(default=1.0, ge=-100, le=100)
    lexical_weight: float = Field(default=0.0, ge=0, le=100)
    unnormalized: bool = False
    unkpen: float = Field(default=0.0, ge=-1e9)
    temperature: float = Field(default=1.0, ge=1e-9, le=1e9)
    min_len: _TokenCount = 1
    max_len_a: float = Field(default=0.0, ge=0, le=100)
    max_len_b: _TokenCount = 200
    no_repeat_ngram_size: _TokenCount = 0
    diverse_beam_groups: int = Field(default=-1, ge=-1, le=1000)
    diverse_beam_strength: float = Field(default=0.5, ge=-1e9, le=1e9)
    diversity_rate: float = Field(default=-1.0, ge=-1e9, le=1e9)
    precision: Literal["auto", "fp32", "bf16"] = "auto"


class FootageSettings(_Settings):
    """The properties of the training corpus's recordings."""

    fps: _FrameRate
    y_scale: float = Field(ge=1e-3, le=1e3)
    mirrored: bool
    # Keypoints that state no size have "pixels" or "normalized"; older models have None for both.
    frame_size: list[int] | str | None = "unknown"
    trackable: bool
    max_seconds: float = Field(ge=1e-3, le=1e6)


class DataSettings(_Settings):
    corpus: str = ""
    lang: str = ""
    simulated: bool
    splits: dict[str, dict[str, int]] = {}


class ParentSettings(_Settings):
    """The packed model that training started from."""

    sha256: str
    simulated: bool


class SignalTerm(_Settings):
    """One term of the confidence's logit: min(weight * signal, maximum)."""

    weight: _Bounded
    maximum: _Bounded  # the largest product on dev


class ConfidenceRegression(_Settings):
    intercept: _Bounded
    terms: dict[SignalName, SignalTerm]  # empty if the confidence is a constant


class ConfidenceEvaluation(_Settings):
    """How well the confidence predicts sentence chrF. The constant predictor is `dev_chrf`."""

    clips: int
    mean_confidence: float
    mean_chrf: float
    correlation: float | None  # Pearson's; None if either side is constant
    mae: float
    constant_mae: float
    rmse: float
    constant_rmse: float


class ConfidenceSettings(_Settings):
    """The calibration of the confidence and of the unfamiliar-input flag."""

    regression: ConfidenceRegression
    max_distance: _Bounded  # input at a larger distance from the training states is flagged
    false_alarm_rate: _Fraction  # expected for input distributed as dev is
    dev_clips: int
    dev_sentences: int
    dev_chrf: float  # the mean sentence chrF, from 0 to 1
    test: dict[str, ConfidenceEvaluation] = {}  # for "all" clips and for "unflagged" ones


class ModelSettings(_Settings):
    """The content of model.json."""

    release: str = ""
    method: str = ""
    seed: int | None = None
    sources: list[str] | None = None
    synthetic_data: list[str] | None = None
    parent: ParentSettings | None = None
    data: DataSettings
    scores: dict[str, dict[str, Any]] | None = None
    score_notes: list[str] = []
    confidence: ConfidenceSettings | None = None
    networks: dict[str, NetworkSettings]
    decoding: DecodingSettings
    max_output_tokens: MaxOutputTokens
    has_dictionary_words: bool = False  # from a sign dictionary; stored only if true
    footage: FootageSettings | None = None  # None if the model reads reference glosses
    training_clips: Annotated[str, _require_pattern("([0-9a-f]{16})*")] | None = None
    sha256: dict[str, _Sha256]


class _VectorFeatures(_Settings):
    dim: _InputSize


class _PoseFeatures(_VectorFeatures):
    fps: _FrameRate
    landmarks: list[Literal[*SUBSETS]] = Field(min_length=1)  # type: ignore[valid-type]
    max_gap: float = Field(ge=0, le=60)
    tracker: str = Field(pattern=r"^[a-z][a-z0-9_-]*$")  # a point layout, or a plugin's tracker


class _ImageFeatures(_Settings):
    size: int = Field(ge=1, le=2048)


class _VideoFeatures(_ImageFeatures):
    fps: _FrameRate


class _TokenFeatures(_Settings):
    symbols: _InputSize


# By feature kind: the setting that determines the size of a network's first layer.
_INPUT_SIZE_SCHEMAS: dict[str, type[_Settings]] = {
    **dict.fromkeys(("pose", "imported", "embedding"), _VectorFeatures),
    **dict.fromkeys(("recognized", "gloss", "text"), _TokenFeatures),
    "rgb": _ImageFeatures,
}
# By feature kind: all settings that a packed model needs to compute its input.
_FEATURE_SCHEMAS = _INPUT_SIZE_SCHEMAS | {"pose": _PoseFeatures, "rgb": _VideoFeatures}


def validate_setting(schema: Any, value: object, location: str, source: object) -> Any:
    """Return `value` as the type `schema`, or raise `InvalidSettingError` for its first error."""
    try:
        return TypeAdapter(schema).validate_python(value, strict=True)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, [location, *first_error["loc"]])).lstrip(".")
        invalid_value = None if first_error["type"] == "missing" else first_error["input"]
        raise InvalidSettingError(source, location, invalid_value) from None


def parse_model_settings(stored: Mapping[str, Any], source: object) -> ModelSettings:
    """Validate the content of model.json, including the constraints between its fields."""
    settings: ModelSettings = validate_setting(ModelSettings, stored, "", source)
    for name in HASHED_FILES:
        if name not in settings.sha256:
            raise InvalidSettingError(source, f"sha256.{name}", None)
    if TRANSLATOR not in settings.networks:
        raise InvalidSettingError(source, f"networks.{TRANSLATOR}", None)
    for name, network in settings.networks.items():
        if not re.fullmatch(f"{TRANSLATOR}[0-9]?|{RECOGNIZER}", name):
            raise InvalidSettingError(source, "a network's name", name)
        _validate_decoder_layers(name, network.architecture, f"networks.{name}.", source)
        kinds: tuple[str, ...] = EXTRACTED_KINDS
        if name != RECOGNIZER:
            has_recognizer = RECOGNIZER in settings.networks
            kinds = RECOGNIZER_OUTPUT_KINDS if has_recognizer else (*kinds, "gloss")
        location = f"networks.{name}.features"
        if (kind := network.features.get("kind")) not in kinds:
            raise InvalidSettingError(source, f"{location}.kind", kind)
        validate_setting(_FEATURE_SCHEMAS[kind], network.features, location, source)
    if settings.networks[TRANSLATOR].features["kind"] != "gloss" and not settings.footage:
        raise InvalidSettingError(source, "footage", None)
    return settings


def _validate_decoder_layers(
    network_name: str, architecture: ArchitectureSettings, prefix: str, source: object
) -> None:
    if (architecture.decoder_layers is None) != (network_name == RECOGNIZER):
        location = f"{prefix}architecture.decoder_layers"
        raise InvalidSettingError(source, location, architecture.decoder_layers)


def select_architecture_options(model_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the unvalidated fields of `ArchitectureSettings` from fairseq's `cfg.model`."""
    keys = {name: name for name in ArchitectureSettings.model_fields} | {"arch": "_name"}
    return {name: model_config[key] for name, key in keys.items() if key in model_config}


def select_plugin_options(model_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that a loaded plugin's architecture adds, from fairseq's `cfg.model`."""
    defaults = ARCHITECTURES.get(model_config["_name"], {})
    return {name: model_config.get(name, default) for name, default in defaults.items()}


def validate_plugin_options(architecture: str, options: Mapping[str, Any], source: object) -> None:
    """Raise unless the loaded plugin of `architecture` defines each option, with that type."""
    defaults = ARCHITECTURES.get(architecture, {})
    for name, value in options.items():
        if name not in defaults:
            raise InvalidSettingError(source, f"an option of {architecture}", name)
        schema = _OptionString if isinstance(defaults[name], str) else type(defaults[name])
        validate_setting(schema, value, name, source)


def check_network_size(
    network_name: str,
    architecture: ArchitectureSettings,
    features: Mapping[str, Any],
    file_size: int,
    source: object,
) -> None:
    """Raise, before any allocation, if the network needs more weights than `file_size` bytes."""
    _validate_decoder_layers(network_name, architecture, "", source)
    if (kind := features.get("kind")) not in list(_INPUT_SIZE_SCHEMAS):
        raise InvalidSettingError(source, "features.kind", kind)
    sizes = validate_setting(_INPUT_SIZE_SCHEMAS[kind], features, "features", source)
    (input_size,) = sizes.model_dump().values()
    width, decoder_layers = architecture.embed_dim, architecture.decoder_layers or 0
    layers = architecture.encoder_layers + decoder_layers
    attention_layers = layers if architecture.encoder_type == "transformer" else decoder_layers
    frame_layers = architecture.frame_layers if kind in ("pose", "imported") else 0
    min_weight_count = width * (
        input_size + width * (layers + frame_layers) + architecture.ffn_embed_dim * attention_layers
    )
    if min_weight_count > file_size + PARAMETER_COUNT_TOLERANCE:
        raise SltError(
            f"{source} describes a network of over {min_weight_count:,} weights, "
            f"but holds {file_size:,} bytes"
        )

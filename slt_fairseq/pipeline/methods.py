"""Methods as data: which sentences each uses, how it samples signs, and when it mixes them in."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from slt_fairseq.errors import SltError
from slt_fairseq.pipeline.option_types import Number, PositiveInt, Ratio
from slt_fairseq.pipeline.options import Alignment, DrawMode, RecipeOptions
from slt_fairseq.registry import Registry

GLOSS_INPUT = "gloss_input"  # the key of `overrides` for any model that reads glosses
_RESERVED_NAMES = ("recognizer", "glosser", "old", "llm")  # directories of exp/
PRESET_OPTIONS = (
    *("alignment", "draw", "lexical_weight"),
    *("vlp_ratio", "pretrain_ratio", "finetune_ratio"),
)


OverridableField = Literal["sentences", *PRESET_OPTIONS]  # type: ignore[valid-type]


class MethodPreset(BaseModel):
    """A value of `--method`. A recipe option with the name of a field takes precedence over it."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    name: str
    description: str = ""
    sentences: tuple[str, ...] = ()  # sentence sources; with none, it makes no synthetic clips
    paraphrases: bool = False  # whether stage 9 also trains on paraphrases of the references
    skips_unavailable: bool = False  # whether a source without its input is left out, or an error
    alignment: Alignment = "hmm"
    draw: DrawMode = "any_signer"
    vlp_ratio: Ratio = "0"
    pretrain_ratio: Ratio = "3"
    finetune_ratio: Ratio = "1"
    real_repeats: PositiveInt = 1
    lexical_weight: Number = "0"  # applied only where the model and corpus allow rescoring
    overrides: dict[str, dict[str, str]] = {}  # other field values, by --model or for GLOSS_INPUT
    fixed: tuple[OverridableField, ...] = ()  # these define the method, so no option changes them

    @property
    def has_vlp_samples(self) -> bool:
        return self.vlp_ratio == "all" or float(self.vlp_ratio) > 0

    def apply_options(self, options: RecipeOptions, *, reads_glosses: bool) -> Self:
        """Return this preset with its overrides and the user's options applied."""
        changes: dict[str, object] = {**self.overrides.get(options.model, {})}
        if reads_glosses:
            changes |= self.overrides.get(GLOSS_INPUT, {})
        if options.sign_boundaries:  # only this aligner takes them
            changes["alignment"] = "hmm"
        for name in PRESET_OPTIONS:
            if (value := getattr(options, name)) is not None and name not in self.fixed:
                changes[name] = value
        if self.sentences and options.sentences.split() and "sentences" not in self.fixed:
            changes["sentences"] = tuple(dict.fromkeys(options.sentences.split()))
        return self.model_validate(dict(self) | changes)


METHODS: Registry[MethodPreset] = Registry("method")


def register_method(preset: MethodPreset) -> MethodPreset:
    """Make `preset.name` a value of `--method`."""
    if preset.name.partition("_")[0] in _RESERVED_NAMES:
        raise SltError(f"method name {preset.name} is reserved for a directory of exp/")
    for changes in preset.overrides.values():
        MethodPreset.model_validate(dict(preset) | changes)
    return METHODS.register(preset.name, preset)


def _register_control(name: str, description: str, **changes: object) -> None:
    """Register a variant of stitching that isolates one of its effects."""
    description = f"a control for stitch: {description}"
    register_method(
        _STITCH.model_copy(update={"name": name, "description": description, **changes})
    )


register_method(
    MethodPreset(name="baseline", description="real clips only, for as many updates as any method")
)
register_method(
    MethodPreset(
        name="best",
        description="the training set recombined, and all other sentences that you supply",
        sentences=("recombined", "monolingual", "pairs"),
        paraphrases=True,
        skips_unavailable=True,
        lexical_weight="1",
        overrides={GLOSS_INPUT: {"finetune_ratio": "0"}},
    )
)
register_method(
    MethodPreset(
        name="signbt",
        description="back-translation of monolingual text (Zhou et al. 2021)",
        sentences=("monolingual",),
        alignment="no_blanks",
        pretrain_ratio="all",
        finetune_ratio="0.1",
        overrides={GLOSS_INPUT: {"finetune_ratio": "0"}},
    )
)
register_method(
    MethodPreset(
        name="paraphrase",
        description="paraphrases of the training sentences (Dal Bianco et al. 2026)",
        paraphrases=True,
    )
)
_STITCH = register_method(
    MethodPreset(
        name="stitch",
        description="new sentences, each stitched from one signer's clips (Robotka et al. 2026)",
        sentences=("pairs",),
        alignment="blanks",
        draw="one_signer",
        overrides={"gfslt": {"pretrain_ratio": "1"}},
    )
)
_register_control("stitch-l2", "spans with the smoothest joins", draw="nearest", fixed=("draw",))
_register_control(
    "stitch-train", "the training sentences only", sentences=("training",), fixed=("sentences",)
)
_register_control("stitch-vlp", "also in vision-language pre-training", vlp_ratio="1")
register_method(
    MethodPreset(
        name="twice", description="a control for stitch: each real clip twice", real_repeats=2
    )
)

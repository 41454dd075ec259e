"""The options of every recipe, with their types and defaults. `run.sh --help` prints them."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from slt_fairseq.errors import SltError
from slt_fairseq.pipeline.option_types import (
    Boolean,
    Flags,
    GpuCount,
    Landmarks,
    Language,
    Number,
    PositiveInt,
    ProcessCount,
    Ratio,
    Tag,
    TokenCount,
    WholeNumber,
    format_value,
)

LAST_STAGE = 13

Alignment = Literal["hmm", "no_blanks", "blanks"]
DrawMode = Literal["one_signer", "any_signer", "nearest", "blank"]


def _define_option(default: object, description: str) -> Any:
    return Field(default, description=description)


class _OptionGroup(BaseModel):
    """A section of `--help`, whose heading is the subclass's docstring."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def get_default_texts(cls) -> dict[str, str]:
        return {name: format_value(field.default) for name, field in cls.model_fields.items()}

    @classmethod
    def from_texts(cls, texts: Mapping[str, str], label: str = "--{}") -> Self:
        """Validate each option's text. An error names the option as `label` spells it."""
        fields = cls.model_fields
        values = {
            name: texts[name] for name in fields if texts[name] or fields[name].default is not None
        }
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            cause = str(first["ctx"].get("error", ""))
            if first["type"] == "literal_error":
                cause = "choose from: " + " ".join(re.findall("'(.*?)'", first["ctx"]["expected"]))
            raise SltError(f"{label.format(name)} is '{texts[name]}'; {cause}") from None


class RunOptions(_OptionGroup):
    """What to run"""

    stage: WholeNumber = _define_option(1, "first stage to run")
    stop_stage: PositiveInt = _define_option(13, "last stage to run")
    workdir: str = _define_option("", "holds data/, dump/ and exp/ (default: the recipe's)")
    config: str = _define_option(
        "", "shell file of options, or a setting's name, such as paraphrase; flags win over it"
    )
    plugin: str = _define_option(
        "", "Python files or modules that add a corpus, tracker, sentence source, method or model"
    )
    method: str = _define_option("baseline best", "the methods to train, from the list at the end")
    tag: Tag = _define_option("", "names each experiment <method>_<tag>")
    seed: WholeNumber = _define_option(1, "seed of all training")


class DeviceOptions(_OptionGroup):
    """Devices and jobs (cmd.sh chooses between this machine and Slurm)"""

    nj: PositiveInt = _define_option(
        2, "processes, or Slurm jobs, that decode and track video in stage 2"
    )
    inference_nj: ProcessCount = _define_option(
        1, "shards of decoding, embedding and back-translation"
    )
    ngpu: GpuCount = _define_option(
        1, "GPUs per node that share each batch; 1: a GPU if there is one; 0: the CPU"
    )
    num_nodes: ProcessCount = _define_option(1, "nodes that train together, under Slurm")
    cpu_procs: ProcessCount = _define_option(
        1, "with --ngpu 0: processes per node that share each batch"
    )


class CorpusOptions(_OptionGroup):
    """Corpus"""

    corpus: str = _define_option(
        "", "the download, ready-made features, or a table with media and text"
    )
    corpus_name: str = _define_option(
        "custom", "which corpus it is: one with a recipe, or a plugin's"
    )
    media: str = _define_option(
        "", "directory or keypoint file that holds the clips' media, found by id"
    )
    lang: Language = _define_option("", "language of the text, such as en, de or zh")
    split_by: str = _define_option(
        "", "for a table without splits: video or signer; for GSL: si or sd"
    )
    split_seed: WholeNumber = _define_option(1, "seed of a split that the corpus does not fix")
    source_fps: Number | None = _define_option(
        None, "frame rate of frame directories and arrays (default: the corpus's, or 25)"
    )
    y_scale: Number | None = _define_option(None, "multiplies heights, to undo a squashed picture")
    mirrored: Boolean = _define_option(
        False, "true if the footage shows the signer as a mirror would"
    )
    glosses: Literal["auto", "given", "discovered"] = _define_option(
        "auto", "given, or discovered from the text; auto discovers them if many clips have none"
    )
    vocab: Literal["auto", "bpe", "unigram", "char"] = _define_option(
        "auto", "bpe, unigram or char; auto is char for scripts without spaces, else bpe"
    )
    vocab_size: PositiveInt = _define_option(2000, "most subword pieces")


class FeatureOptions(_OptionGroup):
    """Input of the models"""

    feats: Literal["auto", "pose", "rgb", "imported", "gloss"] = _define_option(
        "auto", "pose, rgb, imported (ready-made arrays) or gloss; auto is pose or imported"
    )
    fps: Number | None = _define_option(
        None, "frame rate of poses and RGB frames (default: --source_fps)"
    )
    tracker: str = _define_option(
        "holistic", "pose tracker; mediapipe runs $SLT_MEDIAPIPE_TASK, and reports usage to Google"
    )
    landmarks: Landmarks = _define_option(
        "body hands face", "any of: body upper_body hands face mouth"
    )
    frame_size: PositiveInt = _define_option(256, "side of the stored RGB frames")
    embeddings: Boolean = _define_option(
        False, "true: translators read the recogniser's sign embeddings, not the features"
    )


class SynthesisOptions(_OptionGroup):
    """Synthetic data (empty: as in the method's preset)"""

    sentences: str = _define_option("", "sources of new sentences, from the list at the end")
    monolingual: str = _define_option("", "sentences to back-translate, one a line")
    amount: Number = _define_option("30", "most of them to use, per real training clip")
    glosser_checkpoint: str = _define_option(
        "", "a text-to-gloss model to use, instead of training one"
    )
    recombine_amount: Number = _define_option(
        "4", "most pairs that best makes from the training set, per clip"
    )
    pairs: str = _define_option("", "table of new sentences to stitch, with gloss and text")
    sign_boundaries: str = _define_option(
        "", "table of known sign boundaries, with id, gloss, start and end"
    )
    sign_dictionary: str = _define_option(
        "", "table of isolated signs to add to the bank, with gloss and media"
    )
    paraphrases: str = _define_option(
        "", "table of paraphrases, with a training clip's id and text"
    )
    paraphrase_count: PositiveInt = _define_option(
        3, "paraphrases asked for per sentence, and most that a clip has in an epoch"
    )
    alignment: Alignment | None = _define_option(
        None, "hmm: with rest states; no_blanks and blanks: by CTC, as in the papers"
    )
    draw: DrawMode | None = _define_option(
        None, "one_signer: one per sample, with transitions; any_signer; nearest; blank"
    )
    vlp_ratio: Ratio | None = _define_option(
        None, "synthetic samples per real clip in vision-language pre-training (default: 0)"
    )
    pretrain_ratio: Ratio | None = _define_option(
        None, "synthetic samples per real clip in stage 9, or all"
    )
    finetune_ratio: Ratio | None = _define_option(
        None, "synthetic samples per real clip in stage 10, or all"
    )


class LlmOptions(_OptionGroup):
    """LLMs (the key and the endpoint come from OPENAI_API_KEY and OPENAI_BASE_URL)"""

    llm_model: str = _define_option(
        "", "writes the pairs and paraphrases for which no table is given"
    )
    judge_model: str = _define_option("", "rates the test hypotheses in stage 12")
    pair_count: PositiveInt | None = _define_option(
        None, "pairs to generate (default: one per training clip)"
    )
    prompts: str = _define_option("", "directory of prompt files that replace the built-in ones")
    llm_budget: TokenCount | None = _define_option(
        None, "most tokens that each LLM step may spend in one run"
    )
    llm_dry_run: Boolean = _define_option(
        False, "true: stop after stage 1, with the requests and tokens that the run would take"
    )


class TrainingOptions(_OptionGroup):
    """Training"""

    ctc_updates: PositiveInt = _define_option(1000, "updates of the recogniser")
    ctc_batch_size: PositiveInt = _define_option(32, "its clips per update")
    ctc_interval: WholeNumber = _define_option(
        250, "updates between its validations; 0 is one pass, but at least 500"
    )
    glosser_updates: PositiveInt = _define_option(2000, "updates of the text-to-gloss model")
    model: str = _define_option(
        "transformer",
        "transformer, signformer, gfslt, s2g2t (translates recognised glosses), or a plugin's",
    )
    init_model: str = _define_option(
        "", "a packed model to start from; it brings its architecture and feature settings"
    )
    size: Literal["xs", "s", "base"] = _define_option(
        "xs", "the translator's width; xs: 128, s: 256, base: as published"
    )
    batch_size: PositiveInt = _define_option(32, "samples per update, on all devices together")
    dropout: Number = _define_option("0.1", "dropout after each block")
    ctc_weight: Number = _define_option("0.5", "weight of the joint CTC loss on the glosses")
    vlp_lr: Number = _define_option(
        "1e-3", "peak learning rate of gfslt's vision-language pre-training"
    )
    lr: Number = _define_option("2e-3", "peak learning rate in stage 9")
    finetune_lr: Number = _define_option("3e-4", "peak learning rate in stage 10")
    vlp_updates: WholeNumber = _define_option(
        1000, "updates of gfslt's pre-training, which opens stage 9; 0 leaves it out"
    )
    pretrain_updates: PositiveInt = _define_option(
        3000, "updates in stage 9, the same for every method"
    )
    finetune_updates: PositiveInt = _define_option(
        500, "updates in stage 10, the same for every method"
    )
    max_passes: PositiveInt | None = _define_option(
        None, "caps all numbers of updates at this many passes over the real clips"
    )
    warmup_epochs: PositiveInt | None = _define_option(
        None, "instead, stage 9 lasts this many passes over real and monolingual text"
    )
    valid_interval: PositiveInt = _define_option(
        250, "updates between validations, at each of which a checkpoint is saved"
    )
    select_by: Literal["bleu", "wer", "loss"] = _define_option(
        "bleu", "the dev score that selects a checkpoint: bleu, wer or loss"
    )
    beam: PositiveInt = _define_option(12, "beam size in stage 11, the same for every method")
    lexical_weight: Number | None = _define_option(
        None, "rescores the beam by the glosses that it explains (default: 0; best: 1)"
    )
    gnmt_alpha: Number | None = _define_option(
        None, "SignBT's length penalty, instead of fairseq's --lenpen 1"
    )


class ExtraFlagOptions(_OptionGroup):
    """Extra flags, each list as one quoted string; they win over the options above"""

    ctc_args: Flags = _define_option("", "for fairseq-train of the recogniser")
    select_args: Flags = _define_option("", "for slt select, which filters the monolingual text")
    glosser_args: Flags = _define_option("", "for fairseq-train of the text-to-gloss model")
    llm_args: Flags = _define_option("", "for slt generate and slt rephrase, such as --batch")
    generate_args: Flags = _define_option("", "for slt generate only")
    paraphrase_args: Flags = _define_option("", "for slt paraphrases, which filters them")
    judge_args: Flags = _define_option("", "for slt judge")
    train_args: Flags = _define_option("", "for fairseq-train of the translators, in all phases")
    vlp_args: Flags = _define_option(
        "", "for vision-language pre-training only, such as --text-encoder NAME"
    )
    finetune_args: Flags = _define_option("", "for fairseq-train in stage 10 only")
    decode_args: Flags = _define_option("", "for fairseq-generate in stage 11")
    recipe_ctc_args: Flags = _define_option("", "the recipe's own flags, to which --ctc_args adds")
    recipe_vlp_args: Flags = _define_option("", "the recipe's own flags, to which --vlp_args adds")
    recipe_train_args: Flags = _define_option(
        "", "the recipe's own flags, to which --train_args adds"
    )


OPTION_GROUPS = (
    RunOptions,
    DeviceOptions,
    CorpusOptions,
    FeatureOptions,
    SynthesisOptions,
    LlmOptions,
    TrainingOptions,
    ExtraFlagOptions,
)


class RecipeOptions(
    ExtraFlagOptions,
    TrainingOptions,
    LlmOptions,
    SynthesisOptions,
    FeatureOptions,
    CorpusOptions,
    DeviceOptions,
    RunOptions,
):
    """All options of one run."""


class ClusterSettings(_OptionGroup):
    """The variables of cmd.sh, which has their defaults and descriptions."""

    cmd_backend: Literal["local", "slurm"] = "local"
    cpu_partition: str = ""
    cpu_time: str = ""
    cpu_options: Flags = ""
    gpu_partition: str = ""
    gpu_time: str = ""
    gpu_options: Flags = ""

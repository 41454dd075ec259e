"""Resolves each method's preset into the experiment that this run trains."""

from dataclasses import dataclass
from typing import Literal

from slt_fairseq.errors import SltError
from slt_fairseq.models.registry import MODELS
from slt_fairseq.pipeline.corpus_statistics import CorpusStatistics
from slt_fairseq.pipeline.layout import SharedPaths
from slt_fairseq.pipeline.methods import METHODS, MethodPreset
from slt_fairseq.pipeline.options import RecipeOptions
from slt_fairseq.sentences.registry import SENTENCE_SOURCES

# What a translator reads: stage 2's features, the recogniser's output, or the reference glosses.
type InputKind = Literal["features", "embeddings", "recognized", "gloss"]
GLOSS_INPUTS = ("recognized", "gloss")
RECOGNIZER_INPUTS = ("embeddings", "recognized")


@dataclass(frozen=True)
class Experiment:
    """A method with its final settings. A directory that it does not use is empty."""

    preset: MethodPreset
    directory: str
    synthetic_directory: str
    bank_directory: str
    bank_needs_recognizer: bool
    paraphrase_directory: str
    dictionary_directory: str  # the bank with the signs of --sign_dictionary added


def get_input_kind(options: RecipeOptions) -> InputKind:
    kind: InputKind = "embeddings" if options.embeddings else "features"
    if MODELS[options.model].reads_recognized_glosses:
        kind = "recognized"
    if options.feats == "gloss" and kind != "features":
        raise SltError(f"--feats gloss has no recogniser, for {options.model} or --embeddings")
    return "gloss" if options.feats == "gloss" else kind


def resolve_experiments(
    options: RecipeOptions, paths: SharedPaths, statistics: CorpusStatistics
) -> list[Experiment]:
    if not (methods := list(dict.fromkeys(options.method.split()))):
        raise SltError("--method names no method")
    reads_glosses = get_input_kind(options) in GLOSS_INPUTS
    experiments = []
    for method in methods:
        preset = _resolve_preset(METHODS.get_entry(method, "--method"), options, statistics)
        name = method + paths.tag_suffix
        uses_bank = preset.sentences and preset.draw != "blank" and not reads_glosses
        # The HMM reads RGB frames through the recogniser's embeddings.
        is_unaligned_rgb = options.feats == "rgb" and not statistics.has_all_boundaries
        needs_recognizer = preset.alignment != "hmm" or is_unaligned_rgb
        suffix = paths.recognizer_suffix if needs_recognizer else paths.data.removeprefix("data")
        bank_directory = f"dump/bank/{preset.alignment}{suffix}{paths.boundary_suffix}"
        if get_input_kind(options) == "embeddings":  # a dictionary then stores embeddings too
            suffix = paths.recognizer_suffix
        suffix += paths.boundary_suffix + paths.dictionary_suffix
        combined = f"dump/dictionary/{preset.alignment}{suffix}"
        experiment = Experiment(
            preset=preset,
            directory=f"exp/{name}",
            synthetic_directory=f"dump/synthetic/{name}" if preset.sentences else "",
            bank_directory=bank_directory if uses_bank else "",
            bank_needs_recognizer=bool(uses_bank) and needs_recognizer,
            paraphrase_directory=f"dump/paraphrases/{name}" if preset.paraphrases else "",
            dictionary_directory=combined if uses_bank and options.sign_dictionary else "",
        )
        experiments.append(experiment)
    return experiments


def _resolve_preset(
    preset: MethodPreset, options: RecipeOptions, statistics: CorpusStatistics
) -> MethodPreset:
    reads_glosses = get_input_kind(options) in GLOSS_INPUTS
    preset = preset.apply_options(options, reads_glosses=reads_glosses)
    for source in (*preset.sentences, *options.sentences.split()):
        SENTENCE_SOURCES.get_entry(source, "--sentences")

    changes: dict[str, object] = {}
    # Rescoring needs a model that reads or recognises glosses, and glosses for most of the text.
    can_rescore = statistics.is_mostly_glossed and (reads_glosses or float(options.ctc_weight) > 0)
    if not can_rescore and options.lexical_weight is None:
        changes["lexical_weight"] = "0"
    if preset.skips_unavailable:
        changes["paraphrases"] = preset.paraphrases and bool(
            options.paraphrases or options.llm_model
        )
    if preset.skips_unavailable and not options.sentences.split():
        is_available = {
            "recombined": statistics.is_recombinable,
            "monolingual": bool(options.monolingual),
            "pairs": bool(options.pairs or options.llm_model),
        }
        sources = preset.sentences if statistics.supports_recognizer else ()
        changes["sentences"] = tuple(name for name in sources if is_available.get(name, True))
    return preset.model_copy(update=changes)

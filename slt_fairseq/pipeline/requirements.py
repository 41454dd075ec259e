"""Which shared steps a run requires, and whether the user has supplied their inputs."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from slt_fairseq.corpus.catalog import CORPORA, CUSTOM_CORPUS
from slt_fairseq.errors import SltError
from slt_fairseq.models.registry import MODELS
from slt_fairseq.pipeline.configuration import Configuration
from slt_fairseq.pipeline.corpus_statistics import CorpusStatistics
from slt_fairseq.pipeline.experiments import GLOSS_INPUTS, Experiment, get_input_kind
from slt_fairseq.pipeline.options import LAST_STAGE, RecipeOptions
from slt_fairseq.workdir.step_record import parse_flags

ANSWER_DIRECTORY = "exp/llm"  # outside dump/, which users may delete
_BATCH_FLAG = re.compile(r"--(batch-size|max-sentences|max-tokens|update-freq)(?=[\s=]|$)")


@dataclass(frozen=True)
class Requirements:
    """Each field holds the option that causes the requirement, or is empty."""

    glosses: str
    recognizer: str
    glosser: str
    monolingual_text: str
    pairs: str
    paraphrases: str
    llm_writer: str  # an LLM that writes pairs or paraphrases
    llm_judge: str

    @classmethod
    def from_experiments(cls, options: RecipeOptions, experiments: Sequence[Experiment]) -> Self:
        def find_method(predicate: Callable[[Experiment], object]) -> str:
            matching = [
                experiment.preset.name for experiment in experiments if predicate(experiment)
            ]
            return f"--method {matching[-1]}" if matching else ""

        recognizer = find_method(lambda each: each.bank_needs_recognizer) or {
            "embeddings": f"--feats {options.feats} without --embeddings false",
            "recognized": f"--model {options.model}",
        }.get(get_input_kind(options), "")
        glosser = find_method(lambda each: "monolingual" in each.preset.sentences)
        pairs = find_method(lambda each: "pairs" in each.preset.sentences)
        paraphrases = find_method(lambda each: each.preset.paraphrases)
        writes_pairs = not options.pairs and options.stop_stage >= 6
        writes_paraphrases = not options.paraphrases and options.stop_stage >= 7
        return cls(
            glosses=find_method(lambda each: each.preset.sentences) or recognizer,
            recognizer=recognizer,
            glosser=glosser,
            monolingual_text=glosser or ("--warmup_epochs" if options.warmup_epochs else ""),
            pairs=pairs,
            paraphrases=paraphrases,
            llm_writer=(writes_pairs and pairs) or (writes_paraphrases and paraphrases) or "",
            llm_judge="--judge_model" if options.judge_model and options.stop_stage >= 12 else "",
        )


def uses_vlp(options: RecipeOptions) -> bool:
    return MODELS[options.model].has_vlp and options.vlp_updates > 0


def check_option_combinations(options: RecipeOptions) -> None:
    if options.stage > min(options.stop_stage, LAST_STAGE):
        raise SltError(
            f"--stage {options.stage} is after --stop_stage {options.stop_stage} or {LAST_STAGE}"
        )
    if options.glosses == "discovered" and options.feats == "gloss":
        raise SltError("--glosses discovered needs the signing, which --feats gloss does not read")
    if options.sign_dictionary and get_input_kind(options) in GLOSS_INPUTS:
        option = "--feats gloss" if options.feats == "gloss" else f"--model {options.model}"
        raise SltError(f"--sign_dictionary adds signs, and with {option} the model reads glosses")
    if options.sign_boundaries and get_input_kind(options) in GLOSS_INPUTS:
        raise SltError("--sign_boundaries has no effect on a model that reads glosses")
    if options.sign_boundaries and options.alignment not in (None, "hmm"):
        raise SltError(
            f"--sign_boundaries needs --alignment hmm, and it is {options.alignment}; change it on "
            "the command line or in the recipe's conf/defaults.sh"
        )
    if options.size not in (sizes := MODELS[options.model].architectures):
        raise SltError(
            f"--size is '{options.size}'; --model {options.model} has: {' '.join(sizes)}"
        )
    if options.ctc_interval == 0 and (flag := _BATCH_FLAG.search(options.ctc_args)):
        raise SltError(
            f"{flag[0]} in --ctc_args would change what a pass is; give --ctc_batch_size"
        )
    if options.warmup_epochs and (flag := _BATCH_FLAG.search(options.train_args)):
        raise SltError(
            f"{flag[0]} in --train_args would change what --warmup_epochs counts; give --batch_size"
        )
    if options.prompts and not any(Path(options.prompts).glob("*.txt")):
        raise SltError(f"--prompts {options.prompts} is not a directory of .txt files")


def check_experiments(options: RecipeOptions, experiments: Sequence[Experiment]) -> None:
    for experiment in experiments:
        if experiment.preset.has_vlp_samples and not uses_vlp(options):
            raise SltError(
                "synthetic samples in vision-language pre-training need --model gfslt and "
                "--vlp_updates"
            )
        if Path(options.init_model).is_relative_to(Path(options.workdir, experiment.directory)):
            raise SltError(
                f"--init_model belongs to {experiment.directory}, which this run would replace; "
                "add a --tag"
            )


def check_requirements(
    configuration: Configuration, requirements: Requirements, statistics: CorpusStatistics
) -> None:
    options = configuration.options
    if requirements.glosses and not statistics.has_train_glosses:
        cause = "no training clip has any"
        if statistics.discovery_failure:
            cause = f"none were discovered: {statistics.discovery_failure}"
        elif not may_have_glosses(options):
            cause = f"{CORPORA[options.corpus_name].title} has none"
        raise SltError(f"{requirements.glosses} needs glosses, and {cause}")
    _check_llm_options(configuration, requirements)
    if requirements.monolingual_text and not options.monolingual:
        raise SltError(
            f"{requirements.monolingual_text} needs --monolingual: a file with one sentence a line"
        )


def may_have_glosses(options: RecipeOptions) -> bool:
    """Return False for a corpus that is known to have no glosses before it is read."""
    return options.corpus_name == CUSTOM_CORPUS or CORPORA[options.corpus_name].has_glosses


def find_missing_extras(configuration: Configuration, requirements: Requirements) -> dict[str, str]:
    """Return the modules of each extra of the package that the run needs and lacks."""
    options = configuration.options
    extras: dict[str, tuple[str, ...]] = {}
    calls_llm = (requirements.llm_writer or requirements.llm_judge) and not options.llm_dry_run
    if calls_llm and _has_endpoint(configuration):
        extras["llm"] = ("jsonschema", "openai")
    vlp_flags = parse_flags(shlex.split(f"{options.recipe_vlp_args} {options.vlp_args}"))
    if uses_vlp(options) and vlp_flags.get("--text-encoder") != "random":
        extras["gfslt"] = ("transformers",)
    if options.tracker == "mediapipe":
        extras["mediapipe"] = ("mediapipe",)
    return {name: ", ".join(each) for name, each in extras.items() if not all(map(find_spec, each))}


def _has_endpoint(configuration: Configuration) -> bool:
    return any(map(configuration.environment.get, ("OPENAI_API_KEY", "OPENAI_BASE_URL")))


def _check_llm_options(configuration: Configuration, requirements: Requirements) -> None:
    """Refuse a run that would reach an LLM stage without an LLM."""
    options = configuration.options
    answer_files = Path(options.workdir, ANSWER_DIRECTORY).glob("answers-*")
    has_answers = any(path.stat().st_size for path in answer_files)
    endpoint_advice = ""
    if not (_has_endpoint(configuration) or has_answers or options.llm_dry_run):
        endpoint_advice = "set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own"
    model_advice = "" if options.llm_model else "give --llm_model"
    if requirements.llm_writer and (model_advice or endpoint_advice):
        advice = " and ".join(filter(None, (model_advice, endpoint_advice)))
        raise SltError(
            f"{requirements.llm_writer} needs an LLM: {advice}; or give tables in its place, with "
            "--pairs (gloss, text) and --paraphrases (id, text)"
        )
    if requirements.llm_judge and endpoint_advice:
        raise SltError(f"--judge_model needs an LLM: {endpoint_advice}")
    if options.llm_dry_run and not (requirements.llm_writer or requirements.llm_judge):
        raise SltError("--llm_dry_run: no stage of this run uses an LLM")

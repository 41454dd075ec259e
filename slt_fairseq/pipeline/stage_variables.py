"""The variables that the stage files read, beside the options themselves.

A `*_step` array holds a step's inputs, as flags of `slt step`. A `*_flags` array holds flags of the
step's command. `slt plan` prints them all.
"""

import shlex
from pathlib import Path

from slt_fairseq.installation import PACKAGE_DIRECTORY
from slt_fairseq.models.registry import MODELS
from slt_fairseq.pipeline.experiment_variables import aligns_embeddings, build_experiment_variables
from slt_fairseq.pipeline.experiments import GLOSS_INPUTS, RECOGNIZER_INPUTS
from slt_fairseq.pipeline.options import ExtraFlagOptions
from slt_fairseq.pipeline.plan import Plan
from slt_fairseq.pipeline.plugin_inputs import format_plugin_flags
from slt_fairseq.pipeline.requirements import ANSWER_DIRECTORY, may_have_glosses, uses_vlp
from slt_fairseq.pipeline.shell import format_assignments
from slt_fairseq.pipeline.step_flags import (
    ShellValues,
    declare_experiment,
    declare_files,
    format_options,
    get_input_file,
    list_plugin_sources,
)
from slt_fairseq.sentences.registry import SENTENCE_SOURCES

_DISCOVERY_OUTPUTS = (
    *("discovery.json", "lexicon.tsv", "spotted.tsv"),
    *("train.tsv", "dev.tsv", "config.yaml", "text.model", "gloss.txt"),
)
_GLOSSER_BATCH_SIZE = 64
_RGB_DECODING_FRAMES = 1000  # --max-tokens, since RGB frames need far more memory than poses


def build_stage_variables(plan: Plan) -> ShellValues:
    options = plan.options
    extra_flags = {
        name.removesuffix("_args") + "_flags": shlex.split(getattr(options, name))
        for name in ExtraFlagOptions.model_fields
    }
    return {
        **vars(plan.paths),
        **extra_flags,
        "user_dir": PACKAGE_DIRECTORY,
        "experiments": [
            format_assignments(build_experiment_variables(plan, experiment))
            for experiment in plan.experiments
        ],
        **_build_data_variables(plan),
        **_build_discovery_variables(plan),
        **_build_recognizer_variables(plan),
        **_build_sentence_variables(plan),
        **_build_translator_variables(plan),
    }


def _build_data_variables(plan: Plan) -> ShellValues:
    """Stages 1 and 2, and the check that follows them."""
    options, requirements = plan.options, plan.requirements
    prepare_flags = format_options(plan, "split_by", "split_seed", "source_fps", "y_scale")
    feature_flags, feature_step = format_options(plan, "fps"), []
    if options.feats == "rgb":
        feature_flags += format_options(plan, "frame_size")
    else:
        feature_flags += ["--landmarks", *options.landmarks.split()]
    tracker_plugin = plan.find_tracker_plugin()
    if options.feats == "pose" and not plan.uses_default_tracker:
        feature_flags += format_options(plan, "tracker")
        feature_step = format_plugin_flags([tracker_plugin])
        if options.tracker == "mediapipe":
            feature_step = declare_files(
                plan.configuration.environment.get("SLT_MEDIAPIPE_TASK", "")
            )
    checked_files = declare_files(
        requirements.pairs and options.pairs,
        requirements.paraphrases and options.paraphrases,
        options.sign_dictionary,
        options.sign_boundaries,
        plan.paths.glosser_link,
        *_list_prompt_files(plan),
        f"dump/{options.feats}/train.h5" if options.feats != "gloss" else "",
    )
    plugins = [*plan.find_translator_plugins(options.vlp_args, options.finetune_args)]
    plugins += [*plan.find_recognizer_plugins(), *plan.find_glosser_plugins()]
    return {
        "prepare_step": format_plugin_flags([plan.find_corpus_plugin()]),
        "prepare_flags": prepare_flags + ["--mirrored"] * options.mirrored,
        "needs_features": options.feats != "gloss",
        "feature_step": feature_step,
        "feature_flags": feature_flags,
        "check_step": checked_files + format_plugin_flags(plugins),
    }


def _build_discovery_variables(plan: Plan) -> ShellValues:
    """The step that opens stage 3."""
    options = plan.options
    stores = (f"dump/{options.feats}/{split}.h5" for split in ("train", "dev"))
    can_have_glosses = may_have_glosses(options) or plan.statistics.has_discovered_glosses
    return {
        "discovery_step": [
            *("--labels", "data/train.tsv", "data/dev.tsv"),
            *declare_files("data/config.yaml", "data/text.model", options.sign_boundaries, *stores),
            *("--outputs", *_DISCOVERY_OUTPUTS),
        ],
        "discovery_flags": [
            *["--ignore-given"] * (options.glosses == "discovered"),
            *format_options(plan, "sign_boundaries"),
        ],
        "ctc_weight": options.ctc_weight if can_have_glosses else "0",
    }


def _build_recognizer_variables(plan: Plan) -> ShellValues:
    """Stages 3 and 4."""
    options, plugins = plan.options, plan.find_recognizer_plugins()
    settings = plan.describe_shared_model("recognition", plugins)
    splits = ["dev", "test"] + ["train"] * (plan.input_kind == "recognized")
    has_own_glosses = plan.paths.gloss_suffix or options.sign_boundaries
    return {
        "needs_recognizer": bool(plan.requirements.recognizer),
        "recognizer_step": declare_experiment(plan.paths.recognizer, settings)
        + format_plugin_flags(plugins),
        "recognizer_interval": plan.get_recognizer_interval(),
        "recognizer_max_update": plan.cap_updates(options.ctc_updates, options.ctc_batch_size),
        "recognized_splits": splits if plan.requirements.recognizer else [],
        "needs_stage_4": bool(plan.requirements.recognizer)
        or any(each.bank_directory for each in plan.experiments),
        "recognizer_decode_flags": _get_frame_limit_flags(plan),
        "needs_embeddings": plan.input_kind == "embeddings"
        or any(map(aligns_embeddings, plan.experiments)),
        "true_boundaries": "" if has_own_glosses else plan.configuration.true_boundaries,
    }


def _build_sentence_variables(plan: Plan) -> ShellValues:
    """Stages 5 to 7, and the sentence sources that run before stage 3."""
    options, paths, requirements = plan.options, plan.paths, plan.requirements
    plugins = plan.find_glosser_plugins()
    settings = plan.describe_shared_model("glossing", plugins)
    sources = list_plugin_sources(plan.sentence_sources) if options.stop_stage >= 6 else []
    client_flags = ["--cache", ANSWER_DIRECTORY]
    client_flags += ["--budget", str(options.llm_budget)] if options.llm_budget else []
    return {
        "dictionary_input": declare_files(options.sign_dictionary),
        "dictionary_flags": format_options(plan, "sign_dictionary"),
        "needs_recombination": plan.runs_recombination,
        "needs_selection": plan.runs_selection,
        "source_directories": {name: paths.get_source_directory(name) for name in sources},
        "source_steps": {
            n: format_plugin_flags([SENTENCE_SOURCES.get_plugin(n)])[0] for n in sources
        },
        "needs_glosser": bool(requirements.glosser),
        "glosser_step": declare_experiment(paths.glosser, settings) + format_plugin_flags(plugins),
        "glosser_batch_size": _GLOSSER_BATCH_SIZE,
        "glosser_max_update": plan.cap_updates(options.glosser_updates, _GLOSSER_BATCH_SIZE),
        "glosser_path": paths.glosser_link or f"{paths.glosser}/text_to_gloss/checkpoint_best.pt",
        "needs_llm_pairs": bool(
            requirements.pairs and not (options.pairs or plan.awaits_discovery)
        ),
        "needs_paraphrases": bool(requirements.paraphrases),
        "paraphrase_table": options.paraphrases or f"{paths.rephrased}/paraphrases.tsv",
        "llm_step": declare_files(*_list_prompt_files(plan)),
        "llm_client_flags": client_flags + format_options(plan, "prompts"),
    }


def _build_translator_variables(plan: Plan) -> ShellValues:
    """The variables of stages 9 to 13 that are equal for all experiments."""
    options, paths, kind = plan.options, plan.paths, plan.input_kind
    input_flags = {
        "embeddings": ["--embeddings", paths.embeddings_directory],
        "recognized": ["--recognized", paths.recognizer],
    }.get(kind, [])
    checkpoint = f"{paths.recognizer}/ctc/checkpoint_best.pt"
    return {
        "arch": MODELS[options.model].architectures[options.size],
        "reads_glosses": kind in GLOSS_INPUTS,
        "input_flags": input_flags,
        "input_files": {split: get_input_file(plan, split) for split in ("dev", "test")},
        "translator_decode_flags": _get_frame_limit_flags(plan) if kind == "features" else [],
        "with_vlp": uses_vlp(options),
        "vlp_max_update": plan.cap_updates(options.vlp_updates, options.batch_size),
        "pretrain_max_update": plan.count_pretrain_updates(),
        "finetune_max_update": plan.cap_updates(options.finetune_updates, options.batch_size),
        "packed_recognizer": checkpoint if kind in RECOGNIZER_INPUTS else "",
    }


def _list_prompt_files(plan: Plan) -> list[str]:
    directory = plan.options.prompts
    return sorted(map(str, Path(directory).glob("[!.]*.txt"))) if directory else []


def _get_frame_limit_flags(plan: Plan) -> list[str]:
    return ["--max-tokens", str(_RGB_DECODING_FRAMES)] if plan.options.feats == "rgb" else []

"""The stage variables that differ between the experiments of a run."""

import shlex

from slt_fairseq.pipeline.experiments import Experiment
from slt_fairseq.pipeline.plan import Plan
from slt_fairseq.pipeline.plugin_inputs import format_plugin_flags
from slt_fairseq.pipeline.requirements import uses_vlp
from slt_fairseq.pipeline.step_flags import (
    ShellValues,
    declare_experiment,
    declare_files,
    format_options,
    get_input_file,
    list_plugin_sources,
)


def build_experiment_variables(plan: Plan, experiment: Experiment) -> ShellValues:
    """The variables that `load_next_experiment` sets."""
    options, preset, directory = plan.options, experiment.preset, experiment.directory
    declaration = declare_experiment(directory, plan.describe_translator(experiment))
    final_step = declaration + format_plugin_flags(
        plan.find_translator_plugins(options.finetune_args)
    )

    def build_phase(name: str, ratio: str | None, phase_args: str) -> ShellValues:
        """With a `ratio` of None, the phase has no synthetic samples."""
        files = [get_input_file(plan, "train"), get_input_file(plan, "dev")]
        files.append(f"{plan.paths.data}/text.model")
        flags = []
        if ratio is not None and (synthetic := experiment.synthetic_directory):
            files += [f"{synthetic}/pairs.tsv", f"{synthetic}/pairs.json"]
            flags += ["--synthetic", synthetic, "--synthetic-ratio", ratio]
        if ratio is not None and (bank := experiment.bank_directory):
            if experiment.dictionary_directory:
                bank = experiment.dictionary_directory
                files += [f"{bank}/entries.tsv", f"{bank}/{_list_dictionary_stores(plan)[-1]}"]
            files.append(f"{bank}/bank.tsv")
            flags += ["--bank", bank]
        if name == "pretrain" and (paraphrases := experiment.paraphrase_directory):
            files.append(f"{paraphrases}/paraphrases.tsv")
            flags += ["--paraphrases", paraphrases, *format_options(plan, "paraphrase_count")]
        if name != "vlp" and preset.real_repeats > 1:
            flags += ["--real-repeats", str(preset.real_repeats)]
        plugins = format_plugin_flags(plan.find_translator_plugins(phase_args))
        step = declaration + declare_files(*files) + plugins
        return {f"{name}_step": step, f"{name}_data_flags": flags}

    start_flags = ["--init-model", plan.paths.init_copy] if plan.paths.init_copy else []
    if uses_vlp(options):
        start_flags = ["--finetune-from-model", f"{directory}/vlp/checkpoint_best.pt"]
    search_flags = format_options(plan, "beam", "gnmt_alpha")
    if float(preset.lexical_weight):
        search_flags += ["--lexical-weight", preset.lexical_weight]
    return {
        "exp": directory,
        "exp_method": preset.name,
        "exp_step": declaration,
        **_build_bank_variables(plan, experiment),
        "kept_paraphrases": experiment.paraphrase_directory,
        **_build_dictionary_variables(plan, experiment),
        **_build_filter_variables(plan, experiment),
        **build_phase(
            "vlp", preset.vlp_ratio if preset.has_vlp_samples else None, options.vlp_args
        ),
        **build_phase("pretrain", preset.pretrain_ratio, ""),
        **build_phase("finetune", preset.finetune_ratio, options.finetune_args),
        "start_flags": start_flags,
        "model_step": final_step,
        "search_flags": search_flags + shlex.split(options.decode_args),
        **_build_judge_variables(plan, experiment),
    }


def aligns_embeddings(experiment: Experiment) -> bool:
    return experiment.bank_needs_recognizer and experiment.preset.alignment == "hmm"


def _build_bank_variables(plan: Plan, experiment: Experiment) -> ShellValues:
    paths, alignment = plan.paths, experiment.preset.alignment
    files, flags = [], ["--alignment", alignment]
    if alignment != "hmm":
        flags = ["--path", f"{paths.recognizer}/ctc/checkpoint_best.pt", *flags]
    else:
        files = [f"{paths.data}/config.yaml", plan.options.sign_boundaries]
        files += [f"{paths.data}/spotted.tsv"] * plan.statistics.has_discovered_glosses
        flags += format_options(plan, "sign_boundaries")
    if aligns_embeddings(experiment):
        files.append(f"{paths.embeddings_directory}/train.h5")
        flags += ["--embeddings", paths.embeddings_directory]
    return {
        "bank": experiment.bank_directory,
        "bank_step": declare_files(*files),
        "bank_flags": flags,
    }


def _build_dictionary_variables(plan: Plan, experiment: Experiment) -> ShellValues:
    """The step that adds the signs of --sign_dictionary to an experiment's bank."""
    directory, bank, paths = experiment.dictionary_directory, experiment.bank_directory, plan.paths
    stores = (f"dump/{plan.options.feats}/{split}.h5" for split in ("train", "dev", "test"))
    step = [
        *declare_files(plan.options.sign_dictionary, f"{paths.data}/config.yaml"),
        *declare_files(f"{bank}/bank.tsv", *stores),
        *("--labels", f"{paths.data}/train.tsv", "--listed", f"{directory}/media.txt"),
        *("--outputs", "bank.tsv", "bank.json", "entries.tsv", "variants.tsv", "media.txt"),
        *_list_dictionary_stores(plan),
    ]
    flags = [*format_options(plan, "sign_dictionary", "nj"), "--bank", bank, "--output", directory]
    if plan.input_kind == "embeddings":
        flags += ["--path", f"{paths.recognizer}/ctc/checkpoint_best.pt"]
    return {"combined_bank": directory, "combined_bank_step": step, "combined_bank_flags": flags}


def _list_dictionary_stores(plan: Plan) -> list[str]:
    """Return the stores of a combined bank. A translator reads the last."""
    return ["variants.h5"] + ["variant_embeddings.h5"] * (plan.input_kind == "embeddings")


def _build_filter_variables(plan: Plan, experiment: Experiment) -> ShellValues:
    """The step that gathers an experiment's sentences from all its sources, and filters them."""
    paths, sources = plan.paths, experiment.preset.sentences
    tables = {
        "training": f"{paths.data}/train.tsv",
        "pairs": plan.options.pairs or f"{paths.generated}/pairs.tsv",
        "monolingual": f"{paths.glossed}/glossed.tsv",
        **{
            n: f"{paths.get_source_directory(n)}/sentences.tsv"
            for n in list_plugin_sources(sources)
        },
        "recombined": f"{paths.recombined}/recombined.tsv",
    }
    files, flags = [], []
    for source, table in tables.items():
        if source in sources:
            files.append(table)
            flags += ["--recombined" if source == "recombined" else "--pairs", table]
    flags += ["--draw", experiment.preset.draw, "--output", experiment.synthetic_directory]
    if sources != ("pairs",):  # only the stitching paper drops the gloss sequences of train
        flags.append("--keep-copies")
    if experiment.dictionary_directory:
        files.append(plan.options.sign_dictionary)
        flags += format_options(plan, "sign_dictionary")
    if bank := experiment.dictionary_directory or experiment.bank_directory:
        files.append(f"{bank}/bank.tsv")
        flags += ["--bank", bank]
    return {
        "synthetic": experiment.synthetic_directory,
        "filter_stage": {(): 0, ("monolingual",): 5}.get(sources, 6),
        "filter_step": declare_files(*files),
        "filter_flags": flags,
    }


def _build_judge_variables(plan: Plan, experiment: Experiment) -> ShellValues:
    baselines = [each for each in plan.experiments if each.preset.name == "baseline"]
    has_baseline = baselines and baselines[0] != experiment
    # Hypotheses that this run may replace give no estimate of its cost.
    is_pending = plan.options.llm_dry_run and plan.options.stage != 12
    return {
        "judged_hypotheses": f"{experiment.directory}/test/{'new_' * is_pending}hyp.tsv",
        "baseline_hypotheses": f"{baselines[0].directory}/test/hyp.tsv" if has_baseline else "",
    }

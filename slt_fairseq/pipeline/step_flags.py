"""Builds the flags and inputs that several steps share."""

from collections.abc import Sequence

from slt_fairseq.pipeline.plan import Plan
from slt_fairseq.sentences.registry import SENTENCE_SOURCES
from slt_fairseq.workdir.experiment import ExperimentSettings

type ShellValues = dict[str, object]


def format_options(plan: Plan, *names: str) -> list[str]:
    """Return `--name value` for each of these options that is set."""
    values = ((name.replace("_", "-"), getattr(plan.options, name)) for name in names)
    return [
        w for name, value in values if value not in (None, "") for w in (f"--{name}", str(value))
    ]


def declare_files(*paths: str) -> list[str]:
    return [f"--file={path}" for path in paths if path]


def declare_experiment(directory: str, settings: ExperimentSettings) -> list[str]:
    return ["--experiment", directory, settings.model_dump_json()]


def list_plugin_sources(sources: Sequence[str]) -> list[str]:
    return [name for name in sources if SENTENCE_SOURCES.get_plugin(name)]


def get_input_file(plan: Plan, split: str) -> str:
    """Return the file that a translator reads beside the manifest of `split`, if any."""
    return {
        "features": f"dump/{plan.options.feats}/{split}.h5",
        "embeddings": f"{plan.paths.embeddings_directory}/{split}.h5",
        "recognized": f"{plan.paths.recognizer}/{split}/hyp.tsv",
    }.get(plan.input_kind, "")

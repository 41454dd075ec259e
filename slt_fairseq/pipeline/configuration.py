"""Resolves a run's options from their layers, and validates them.

Later layers take precedence: the defaults in options.py, the recipe's conf/defaults.sh, the presets
for --feats, those for --model, each --config, the command line, and --init_model.
"""

import os
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

from slt_fairseq.corpus.catalog import CORPORA, CUSTOM_CORPUS, detect_feature_kind
from slt_fairseq.errors import SltError
from slt_fairseq.installation import get_resource_directory
from slt_fairseq.models.registry import MODELS
from slt_fairseq.pipeline.command_line import CommandLine, format_help, split_plugin_list
from slt_fairseq.pipeline.init_model import InitModel
from slt_fairseq.pipeline.option_types import format_value
from slt_fairseq.pipeline.options import ClusterSettings, RecipeOptions
from slt_fairseq.pipeline.shell import Variables, evaluate_file, evaluate_script
from slt_fairseq.user_plugins import PLUGINS_VARIABLE, export_plugins

_DIRECTORY_OR_FILE_OPTIONS = ("corpus", "media", "prompts", "init_model")
_FILE_OPTIONS = (
    "pairs",
    "paraphrases",
    "monolingual",
    "glosser_checkpoint",
    "sign_dictionary",
    "sign_boundaries",
)
_RECIPE_VARIABLES = ("recipe", "recipes", "true_boundaries")
_PATH_VARIABLES = ("SLT_HOLISTIC_NETWORKS", "SLT_MEDIAPIPE_TASK")
# A recipe that makes its own corpus defines this function, which sets $corpus and other options.
_CORPUS_HOOK = "use_own_corpus"


@dataclass(frozen=True)
class Configuration:
    recipe: Path
    options: RecipeOptions
    cluster: ClusterSettings
    environment: dict[str, str]  # of the steps, with what the configuration files exported
    usual_texts: dict[str, str]  # the options before any choice of the user's except --feats
    init_model_copy: str
    true_boundaries: str  # a table to compare the sign bank with, if the recipe has one
    shell_files: list[Path]  # the configuration files that were evaluated


def load_configuration(recipe: Path, command_line: CommandLine) -> Configuration:
    """Resolve and validate the options, and load the plugins that they name."""
    layers = _Layers(recipe, command_line)
    initial = layers.resolve_paths(layers.apply_user_values(layers.defaults))
    _load_plugins(initial)
    forced: Variables = {}
    init_model = InitModel.load(Path(initial["init_model"])) if initial["init_model"] else None
    if init_model:
        unset = dict.fromkeys(init_model.values, "")
        init_model.check_user_values(layers.apply_user_values(layers.defaults | unset))
        forced |= init_model.values
    name = initial["corpus_name"]
    lang = "" if name == CUSTOM_CORPUS else CORPORA.get_entry(name, "--corpus_name").lang
    if (initial | forced)["feats"] == "auto":
        media = Path(initial["media"]) if initial["media"] else None
        forced["feats"] = detect_feature_kind(Path(initial["corpus"]), name, media)

    usual, variables = layers.apply_all({"feats": initial["feats"]} | forced)
    variables = layers.resolve_paths(variables)
    variables["lang"] = variables["lang"] or lang or ""
    options = RecipeOptions.from_texts(variables)
    if init_model:
        options = options.model_copy(update=init_model.append_flags(variables))
    plugins = _load_plugins(variables)
    variables = layers.apply_cluster_files(variables)
    environment = extract_environment(variables)
    for name in filter(environment.get, _PATH_VARIABLES):  # the steps run in the workdir
        environment[name] = str(Path(environment[name]).resolve())
    if python_path := environment.get("PYTHONPATH"):
        entries = (str(Path(entry).absolute()) for entry in python_path.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(entries)
    return Configuration(
        recipe,
        options,
        ClusterSettings.from_texts(variables, "{} in cmd.sh"),
        environment | plugins,
        usual,
        init_model.copy_directory if init_model else "",
        variables.get("true_boundaries", ""),
        list(layers.evaluated_files),
    )


def describe_options(recipe: Path, command_line: CommandLine) -> str:
    """Return `--help`, with the values that the presets and the user's options result in."""
    layers = _Layers(recipe, command_line)
    initial = layers.apply_user_values(layers.defaults)
    _load_plugins(initial)
    return format_help(layers.apply_all({"feats": initial["feats"]})[1])


def extract_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are not options or settings of the recipe."""
    own_names = {*RecipeOptions.model_fields, *ClusterSettings.model_fields, *_RECIPE_VARIABLES}
    return {name: text for name, text in variables.items() if name not in own_names}


def _load_plugins(variables: Variables) -> dict[str, str]:
    """Load `--plugin`, and return the variable that passes all plugins to the steps."""
    export_plugins(split_plugin_list(variables["plugin"]))
    return (
        {PLUGINS_VARIABLE: os.environ[PLUGINS_VARIABLE]} if PLUGINS_VARIABLE in os.environ else {}
    )


class _Layers:
    def __init__(self, recipe: Path, command_line: CommandLine) -> None:
        self.recipe, self.command_line = recipe, command_line
        self.evaluated_files: dict[Path, None] = {}  # an ordered set
        self.shared_directory = get_resource_directory("recipes")
        variables = {**os.environ, **RecipeOptions.get_default_texts()}
        variables |= {"recipe": str(recipe), "recipes": str(self.shared_directory)}
        variables["corpus_name"] = os.environ.get("corpus_name") or CUSTOM_CORPUS  # noqa: SIM112
        self.defaults = self._apply_preset("defaults", variables)

    def apply_user_values(self, variables: Variables) -> Variables:
        for name in self.command_line.configs:
            variables = self._apply_config(name, variables)
        plugins = [
            *map(
                split_plugin_list, (variables["plugin"], self.command_line.values.get("plugin", ""))
            )
        ]
        return variables | self.command_line.values | {"plugin": shlex.join(chain(*plugins))}

    def apply_all(self, forced: Variables) -> tuple[Variables, Variables]:
        """Return the values after the preset for --feats, and those after every layer."""
        usual = self._apply_preset(forced["feats"], self.defaults)
        model = (self.apply_user_values(usual) | forced)["model"]
        spec = MODELS.get_entry(model, "--model")
        variables = self._apply_preset(model, usual)
        embeddings = (self.apply_user_values(variables) | forced)["embeddings"]
        if (forced["feats"], embeddings) == ("rgb", "false") and not spec.reads_recognized_glosses:
            variables = self._apply_preset("gfslt_rgb" if spec.has_vlp else "rgb_direct", variables)
        return usual, self.apply_user_values(variables) | forced

    def resolve_paths(self, variables: Variables) -> Variables:
        """Make the paths absolute, since the stages run in the workdir."""
        resolved = {
            "workdir": str(Path(variables["workdir"] or self.recipe).expanduser().resolve())
        }
        for name in filter(variables.get, (*_DIRECTORY_OR_FILE_OPTIONS, *_FILE_OPTIONS)):
            resolved[name] = _resolve_path(name, variables[name])
        variables = variables | resolved
        if f"BASH_FUNC_{_CORPUS_HOOK}%%" in variables:
            variables = evaluate_script(_CORPUS_HOOK, variables, _CORPUS_HOOK)
        if not variables["corpus"]:
            raise SltError(f"--corpus is required; see {self.recipe}/README.md")
        return variables

    def apply_cluster_files(self, variables: Variables) -> Variables:
        for path in (self.shared_directory / "cmd.sh", self.recipe / "cmd.sh"):
            if path.is_file():
                self.evaluated_files[path] = None
                variables = evaluate_file(
                    path, variables, ClusterSettings.model_fields, "no setting"
                )
        return variables

    def _apply_preset(self, name: str, variables: Variables) -> Variables:
        """Apply the table `name` of presets.toml, then the recipe's conf/`name`.sh."""
        variables = _apply_table(_read_presets()["defaults"].get(name, {}), variables)
        path = self.recipe / f"conf/{name}.sh"
        return self._apply_file(path, variables) if path.is_file() else variables

    def _apply_config(self, name: str, variables: Variables) -> Variables:
        for path in (Path(name).expanduser(), self.recipe / f"conf/{name}.sh"):
            if path.is_file():
                return self._apply_file(path, variables)
        if name not in _read_presets()["configs"]:
            raise SltError(f"--config {name} does not exist")
        return _apply_table(_read_presets()["configs"][name], variables)

    def _apply_file(self, path: Path, variables: Variables) -> Variables:
        self.evaluated_files[path] = None
        kind = "not an option (see --help)"
        return evaluate_file(path, variables, RecipeOptions.model_fields, kind)


def _apply_table(table: Mapping[str, object], variables: Variables) -> Variables:
    variables = variables.copy()
    for key, value in table.items():
        option = key.removesuffix("+")
        variables[option] = (variables[option] if option != key else "") + format_value(value)
    return variables


@cache
def _read_presets() -> Mapping[str, Mapping[str, Mapping[str, object]]]:
    return tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))


def _resolve_path(option: str, text: str) -> str:
    """Return an absolute path. A link to a file is kept, since media are found relative to it."""
    path = Path(text).expanduser()
    if option in _FILE_OPTIONS and not path.is_file():
        raise SltError(f"--{option} {text} is not a file")
    if not path.exists():
        raise SltError(f"--{option} {text} does not exist")
    if path.is_dir():
        return str(path.resolve())
    return text if Path(text).is_absolute() else str(path.parent.resolve() / path.name)

"""The plan of a run: its experiments, the shared steps that they require, and their settings."""

from dataclasses import dataclass
from typing import Self

from slt_fairseq.corpus.catalog import CORPORA, CUSTOM_CORPUS
from slt_fairseq.models.registry import MODELS
from slt_fairseq.pipeline.configuration import Configuration
from slt_fairseq.pipeline.corpus_statistics import CorpusStatistics
from slt_fairseq.pipeline.experiments import (
    RECOGNIZER_INPUTS,
    Experiment,
    InputKind,
    get_input_kind,
    resolve_experiments,
)
from slt_fairseq.pipeline.layout import SharedPaths
from slt_fairseq.pipeline.methods import METHODS, PRESET_OPTIONS
from slt_fairseq.pipeline.options import RecipeOptions
from slt_fairseq.pipeline.plugin_inputs import find_flag_plugins
from slt_fairseq.pipeline.requirements import (
    Requirements,
    check_experiments,
    check_option_combinations,
    check_requirements,
    may_have_glosses,
)
from slt_fairseq.plugin_source import PluginSource
from slt_fairseq.sentences.registry import SENTENCE_SOURCES
from slt_fairseq.workdir.experiment import ExperimentSettings, Task

_MIN_RECOGNIZER_INTERVAL = 500  # updates between validations under --ctc_interval 0


@dataclass(frozen=True)
class Plan:
    configuration: Configuration
    statistics: CorpusStatistics
    paths: SharedPaths
    experiments: list[Experiment]
    requirements: Requirements

    @classmethod
    def build(
        cls, configuration: Configuration, statistics: CorpusStatistics | None = None
    ) -> Self:
        """Plan a run, or raise `SltError`. Before stage 1 there are no `statistics`."""
        options = configuration.options
        check_option_combinations(options)
        if statistics is None:
            glossed = may_have_glosses(options)
            statistics = CorpusStatistics(
                has_train_glosses=glossed,
                is_mostly_glossed=glossed,
                lacks_given_glosses=not glossed,
            )
        paths = SharedPaths.from_configuration(configuration, statistics)
        assumed = (
            statistics.assume_glosses() if _awaits_discovery(paths, statistics) else statistics
        )
        experiments = resolve_experiments(options, paths, assumed)
        check_experiments(options, experiments)
        requirements = Requirements.from_experiments(options, experiments)
        check_requirements(configuration, requirements, assumed)
        return cls(configuration, statistics, paths, experiments, requirements)

    @property
    def options(self) -> RecipeOptions:
        return self.configuration.options

    @property
    def input_kind(self) -> InputKind:
        return get_input_kind(self.options)

    @property
    def awaits_discovery(self) -> bool:
        return _awaits_discovery(self.paths, self.statistics)

    @property
    def uses_default_tracker(self) -> bool:
        return self.options.tracker == RecipeOptions.model_fields["tracker"].default

    @property
    def sentence_sources(self) -> list[str]:
        return list(dict.fromkeys(s for each in self.experiments for s in each.preset.sentences))

    @property
    def runs_recombination(self) -> bool:
        return "recombined" in self.sentence_sources

    @property
    def runs_selection(self) -> bool:
        return bool(self.requirements.monolingual_text) and self.options.stop_stage >= 5

    def cap_updates(self, update_count: int, batch_size: int) -> int:
        """Return `update_count`, limited by --max_passes."""
        limit = (self.options.max_passes or 0) * self.statistics.count_pass_updates(batch_size)
        return min(update_count, limit or update_count)

    def count_pretrain_updates(self) -> int:
        options, sentence_count = self.options, self.statistics.selected_sentence_count
        if options.warmup_epochs and sentence_count is not None:
            pass_updates = self.statistics.count_pass_updates(options.batch_size, sentence_count)
            return options.warmup_epochs * pass_updates
        return self.cap_updates(options.pretrain_updates, options.batch_size)

    def get_recognizer_interval(self) -> int:
        pass_updates = self.statistics.count_pass_updates(self.options.ctc_batch_size)
        return self.options.ctc_interval or max(pass_updates, _MIN_RECOGNIZER_INTERVAL)

    def find_corpus_plugin(self) -> PluginSource | None:
        name = self.options.corpus_name
        return None if name == CUSTOM_CORPUS else CORPORA.get_plugin(name)

    def find_tracker_plugin(self) -> PluginSource | None:
        if self.uses_default_tracker:
            return None
        from slt_fairseq.pose.trackers.registry import TRACKERS  # imports NumPy

        TRACKERS.get_entry(self.options.tracker, "--tracker")
        return TRACKERS.get_plugin(self.options.tracker)

    def find_recognizer_plugins(self) -> list[PluginSource]:
        options = self.options
        return find_flag_plugins(options.workdir, options.recipe_ctc_args, options.ctc_args)

    def find_glosser_plugins(self) -> list[PluginSource]:
        return find_flag_plugins(self.options.workdir, self.options.glosser_args)

    def find_translator_plugins(self, *phase_args: str) -> list[PluginSource]:
        options = self.options
        flag_texts = (options.recipe_train_args, options.train_args, *phase_args)
        plugins = [
            MODELS.get_plugin(options.model),
            *find_flag_plugins(options.workdir, *flag_texts),
        ]
        return [plugin for plugin in plugins if plugin]

    def describe_translator(self, experiment: Experiment) -> ExperimentSettings:
        """Return the content of the experiment's experiment.json."""
        options, preset = self.options, experiment.preset
        uses_recognizer = experiment.bank_needs_recognizer or self.input_kind in RECOGNIZER_INPUTS
        parents = {
            **self._get_data_parents(),
            "recognizer": self.paths.recognizer if uses_recognizer else "",
            "glosser": self.paths.glosser if "monolingual" in preset.sentences else "",
            "bank": experiment.bank_directory,
            "dictionary": experiment.dictionary_directory,
            "synthetic": experiment.synthetic_directory,
            "paraphrases": experiment.paraphrase_directory,
            "init_model": self.paths.init_copy,
        }
        plugins = [
            self.find_corpus_plugin(),
            self.find_tracker_plugin(),
            METHODS.get_plugin(preset.name),
            *map(SENTENCE_SOURCES.get_plugin, preset.sentences),
            *self.find_translator_plugins(options.vlp_args, options.finetune_args),
        ]
        resolved = {name: getattr(preset, name) for name in PRESET_OPTIONS}
        resolved |= {"method": preset.name, "sentences": " ".join(preset.sentences)}
        return ExperimentSettings(
            task="translation",
            method=preset.name,
            tag=options.tag,
            seed=options.seed,
            model=options.model,
            sources=preset.sentences,
            parents={role: path for role, path in parents.items() if path},
            plugins={plugin.name: plugin.sha256 for plugin in plugins if plugin},
            options=options.model_dump() | resolved,
        )

    def describe_shared_model(self, task: Task, plugins: list[PluginSource]) -> ExperimentSettings:
        """Return the content of experiment.json for the recogniser or the text-to-gloss model."""
        return ExperimentSettings(
            task=task,
            seed=self.options.seed,
            parents=self._get_data_parents(),
            plugins={plugin.name: plugin.sha256 for plugin in plugins},
            options=self.options.model_dump(),
        )

    def _get_data_parents(self) -> dict[str, str]:
        """Return the directory of the run's discovery, also as `data` if it found glosses."""
        if self.statistics.has_discovered_glosses:
            return {"data": self.paths.data, "discovery": self.paths.discovery}
        return {"discovery": self.paths.discovery} if self.paths.discovery else {}


def _awaits_discovery(paths: SharedPaths, statistics: CorpusStatistics) -> bool:
    has_result = statistics.has_discovered_glosses or statistics.discovery_failure
    return bool(paths.discovery) and not has_result

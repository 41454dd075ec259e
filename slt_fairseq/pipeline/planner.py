"""The planner of one run. Each method is a request of run.sh, and returns Bash to evaluate."""

import logging
import os
import shlex
from dataclasses import replace
from pathlib import Path

from slt_fairseq.corpus.data_directory import COPIES_FILE
from slt_fairseq.files.ownership import check_replaceable
from slt_fairseq.pipeline.configuration import Configuration
from slt_fairseq.pipeline.corpus_statistics import CorpusStatistics
from slt_fairseq.pipeline.discovered_data import synchronize_manifests
from slt_fairseq.pipeline.locking import lock_workdir
from slt_fairseq.pipeline.options import LAST_STAGE
from slt_fairseq.pipeline.placement import Placement
from slt_fairseq.pipeline.plan import Plan
from slt_fairseq.pipeline.pose_recheck import recheck_poses
from slt_fairseq.pipeline.requirements import find_missing_extras
from slt_fairseq.pipeline.shell import format_assignments, format_exports, read_script
from slt_fairseq.pipeline.stage_variables import build_stage_variables
from slt_fairseq.workdir.migration import migrate_experiments
from slt_fairseq.workdir.step_record import STEP_FILE, is_up_to_date

logger = logging.getLogger(__name__)

WORKDIR_REPORT_VARIABLE = "SLT_WORKDIR_FILE"  # run_recipe reads the workdir's path from this file
DATA_DIRECTORY = Path("data")
TEXT_RECHECK_MARKER = Path("dump/.text_rechecked")  # earlier releases had a weaker leak check


class Planner:
    def __init__(self, configuration: Configuration) -> None:
        self.plan = Plan.build(configuration)

    def format_variables(self) -> str:
        """Return the options and the plan, as known before stage 1."""
        configuration, options = self.plan.configuration, self.plan.options
        values = {
            **dict(options),
            "stop_stage": min(options.stop_stage, LAST_STAGE),
            **vars(Placement.from_configuration(configuration)),
            "missing_extras": find_missing_extras(configuration, self.plan.requirements),
            **build_stage_variables(self.plan),
        }
        return format_assignments(values)

    def format_initial_plan(self, inherited_environment: dict[str, str]) -> str:
        """Return the variables and exports, after the configuration files' other effects.

        run.sh sources those files once itself, since they may call `umask`, `ulimit` or `module`.
        """
        configuration, variables = self.plan.configuration, self.format_variables()
        scripts = (shlex.quote(read_script(path)) for path in configuration.shell_files)
        sourcing = "".join(f"source <(printf %s {script})\n" for script in scripts)
        exports = format_exports(configuration.environment, inherited_environment)
        return variables + sourcing + exports + variables

    def open_workdir(self) -> str:
        """Enter the workdir, lock it, and migrate an earlier release's files."""
        options, link = self.plan.options, Path(self.plan.paths.glosser_link)
        self._lock_file = lock_workdir(Path(options.workdir))
        os.chdir(options.workdir)
        if report_path := os.environ.get(WORKDIR_REPORT_VARIABLE):
            Path(report_path).write_bytes(os.fsencode(options.workdir))
        migrate_experiments(Path())
        if (DATA_DIRECTORY / STEP_FILE).exists() and not (DATA_DIRECTORY / COPIES_FILE).exists():
            from slt_fairseq.pipeline.leak_recheck import recheck_media

            for message in recheck_media(Path()):
                logger.info("  %s", message)
        for message in recheck_poses(Path()):
            logger.info("  %s", message)
        if options.glosser_checkpoint:
            if not link.is_symlink():
                check_replaceable(link)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(options.glosser_checkpoint)
        return ""

    def add_corpus_statistics(self) -> str:
        """Plan again after stage 1, which has counted the clips and their glosses."""
        options = self.plan.options
        if not TEXT_RECHECK_MARKER.exists():
            self._recheck_text()
        if options.stop_stage >= 12 and not options.llm_dry_run:  # fail before any training
            check_replaceable(Path("exp/RESULTS.md"), Path("exp/report.html"))
        reply = self._update_plan(CorpusStatistics.from_data_directory(DATA_DIRECTORY))
        if not self.plan.awaits_discovery:
            self._log_missing_glosses()
        elif options.llm_dry_run and is_up_to_date(Path(), Path(self.plan.paths.discovery)):
            reply = self.add_discovery()
        elif options.llm_dry_run and self.plan.requirements.pairs and not options.pairs:
            logger.info(
                "  stage 6 is not estimated, since its prompts hold the discovered glosses; "
                "run with --stop_stage 3 first"
            )
        return reply

    def add_discovery(self) -> str:
        """Plan again after `slt discover`: with its data directory, or without if it found none."""
        if not self.plan.awaits_discovery:
            return ""
        from slt_fairseq.discovery.summary import DiscoverySummary

        directory, statistics = Path(self.plan.paths.discovery), self.plan.statistics
        summary = DiscoverySummary.load(directory)
        if summary.found:
            keeps_given = self.plan.options.glosses != "discovered"
            synchronize_manifests(DATA_DIRECTORY, directory, keeps_test_glosses=keeps_given)
            logger.info("  all models use the discovered glosses; see %s/lexicon.tsv", directory)
            return self._update_plan(statistics.add_discovered_glosses(directory))
        reply = self._update_plan(replace(statistics, discovery_failure=summary.reason))
        fallback = "with the corpus's own" if statistics.has_train_glosses else "without them"
        logger.info("  no glosses were discovered; training %s: %s", fallback, summary.reason)
        self._log_missing_glosses()
        return reply

    def add_sentence_counts(self) -> str:
        """Plan again after recombination and the selection of monolingual text."""
        plan, paths = self.plan, self.plan.paths
        recombined = Path(paths.recombined, "recombined.tsv") if plan.runs_recombination else None
        selected = Path(paths.selected, "sentences.txt") if plan.runs_selection else None
        statistics = plan.statistics.add_sentence_counts(recombined, selected)
        if table := plan.options.sign_boundaries:
            statistics = statistics.add_boundary_coverage(Path(paths.data), Path(table))
        return self._update_plan(statistics)

    def _update_plan(self, statistics: CorpusStatistics) -> str:
        self.plan = Plan.build(self.plan.configuration, statistics)
        return format_assignments(build_stage_variables(self.plan))

    def _log_missing_glosses(self) -> None:
        options = self.plan.options
        names = "pairs", "monolingual", "sign_boundaries", "sign_dictionary"
        unused = [f"; --{name} is unused" for name in names if getattr(options, name)]
        for experiment in self.plan.experiments:
            if experiment.preset.skips_unavailable and not self.plan.statistics.supports_recognizer:
                logger.info(
                    "  train or dev has no glosses, so %s makes no new clips%s",
                    experiment.preset.name,
                    "".join(unused),
                )

    @staticmethod
    def _recheck_text() -> None:
        if any(Path("dump").glob(f"*/*/{STEP_FILE}")):
            from slt_fairseq.pipeline.leak_recheck import recheck_text

            for message in recheck_text(Path()):
                logger.info("  %s", message)
        TEXT_RECHECK_MARKER.parent.mkdir(exist_ok=True)
        TEXT_RECHECK_MARKER.touch()

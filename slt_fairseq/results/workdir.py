"""A recipe's workdir as a mapping of experiments. Nothing here writes a file or loads a model."""

import os
from pathlib import Path

from slt_fairseq.corpus.data_directory import CONFIG_FILE, DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.report.experiments import score_split
from slt_fairseq.report.gloss_origin import describe_discoveries
from slt_fairseq.report.report_data import STALE_RESULTS_MESSAGE, list_warnings
from slt_fairseq.report.tables import build_comparison_tables
from slt_fairseq.results import display
from slt_fairseq.results.corpus import Alignments, WorkdirCorpus
from slt_fairseq.results.experiment import Experiment
from slt_fairseq.results.lookup import NamedItems
from slt_fairseq.workdir.migration import load_experiments


class Workdir(NamedItems[Experiment]):
    """The experiments in exp/ by name, and the `corpus` with its given glosses."""

    def __init__(self, path: Path) -> None:
        self.path, self._data = path, DataDirectory(path / "data")
        settings = load_experiments(path)
        experiments = {name: Experiment(path, name, each) for name, each in settings.items()}
        super().__init__(experiments, "experiment", str(path))
        given = (each for each in settings.values() if not each.has_discovered_glosses)
        banks = (Path(each.parents["bank"]) for each in given if "bank" in each.parents)
        self.corpus = WorkdirCorpus(self._data, Alignments(path, banks))

    def __repr__(self) -> str:
        return f"<Workdir {self.path.name}: {', '.join(self) or 'no experiments'}>"

    def _repr_html_(self) -> str:
        translators = {n: e.settings for n, e in self.items() if e.settings.task == "translation"}
        results, stale_names = score_split(self.path, self._data, translators, "test")
        title = f"{self.path}: {'scores' if results else 'no up-to-date scores'} on test"
        notes = describe_discoveries(self.path, {each.name: each.settings for each in results})
        paragraphs = [title, *list_warnings(self._data, results), *notes]
        blocks = list(map(display.render_paragraph, paragraphs))
        for label, *tables in build_comparison_tables(results):
            blocks += [display.render_paragraph(label)] if label else []
            blocks += [display.render_table(table) for table in tables if table.rows]
        if stale_names:
            note = f"{STALE_RESULTS_MESSAGE}: {', '.join(stale_names)}."
            blocks.append(display.render_paragraph(note))
        return f"<div>{''.join(blocks)}</div>"


def load_workdir(path: str | os.PathLike[str]) -> Workdir:
    """Return the corpus and the experiments in a recipe's `--workdir`, without running anything."""
    directory = Path(path).expanduser().resolve()
    if not (directory / "data" / CONFIG_FILE).is_file():
        raise SltError(
            f"{directory} is not a workdir: it has no data/{CONFIG_FILE}, which stage 1 writes"
        )
    return Workdir(directory)

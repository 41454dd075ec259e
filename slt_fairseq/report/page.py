"""report.html: a self-contained page that makes no request, and escapes all corpus text."""

import logging
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

from slt_fairseq import __version__
from slt_fairseq.report import audits, charts, judge_tables, sign_catalog
from slt_fairseq.report.breakdowns import build_breakdown_tables
from slt_fairseq.report.curves import collect_learning_curves
from slt_fairseq.report.filter_counts import collect_filter_counts
from slt_fairseq.report.player_data import CUT_CANVAS_STEP, build_player_data
from slt_fairseq.report.preview import POLYLINES_BY_CSS_CLASS
from slt_fairseq.report.report_data import STALE_RESULTS_MESSAGE, ReportData, SplitReport
from slt_fairseq.report.samples import REAL_SAMPLE_COUNT, ReportSample, SampleCollector
from slt_fairseq.report.templating import load_template

logger = logging.getLogger(__name__)


class OptionalSections:
    """Builds the parts of the page whose failure, such as a corrupt file, must not stop a run."""

    def __init__(self) -> None:
        self.omitted: list[str] = []

    def build_section[T](self, name: str, build: Callable[[], T]) -> T | None:
        """Return the result of `build`. If it raises, log a warning and return None."""
        try:
            return build()
        except Exception as error:
            logger.warning("the report leaves out its %s: %s", name, error)
            self.omitted.append(name)
            return None


def render_page(report: ReportData, sections: OptionalSections) -> str:
    workdir, data = report.workdir, report.data
    train = data.read_clips("train")
    splits = report.splits[::-1]  # test first
    translated = [split for split in splits if split.translators]
    translators = list({r.name: r for split in translated for r in split.translators}.values())
    collector = SampleCollector(workdir, data, train, translators)
    real_samples = sections.build_section("alignments and samples", lambda: collector.real_samples)
    playable_samples = real_samples and sections.build_section(
        "samples", lambda: list(_iterate_playable_samples(report, collector))
    )
    catalogs = sections.build_section(
        "signs",
        lambda: sign_catalog.build_sign_catalogs(workdir, (r.settings for r in translators)),
    )

    def embed_cuts() -> None:
        if catalogs and collector.store:
            sign_catalog.embed_cuts(workdir, catalogs, collector.store, data)

    sections.build_section("cuts", embed_cuts)
    pools = audits.read_current_audits(workdir)

    directory = files(__package__) / "templates"
    return load_template("page.html").render(
        report=report,
        splits=splits,
        css_classes=charts.assign_css_classes(
            _get_series_groups(report, [result.name for result in translators])
        ),
        breakdowns={split.name: build_breakdown_tables(train, split) for split in translated},
        outputs={split.name: _collect_outputs(split) for split in translated},
        curves=sections.build_section(
            "curves", lambda: collect_learning_curves(workdir, report.results)
        ),
        filter_counts=sections.build_section(
            "filter counts", lambda: collect_filter_counts(workdir, translators)
        ),
        audit=audits.build_audit_table(pools) if pools else None,
        aligned_samples=[sample for sample in real_samples or () if sample.timelines],
        samples=playable_samples,
        catalogs=catalogs,
        max_cut_megabytes=sign_catalog.MAX_EMBEDDED_BYTES / 1e6,
        cut_skeleton={"polylines": POLYLINES_BY_CSS_CLASS, "step": CUT_CANVAS_STEP},
        unspaced=any(result.variants[0].scorer.by_character for result in translators),
        style=(directory / "page.css").read_text(encoding="utf-8"),
        script=(directory / "page.js").read_text(encoding="utf-8"),
        audits=audits,
        judge_tables=judge_tables,
        stale_message=STALE_RESULTS_MESSAGE,
        version=__version__,
    )


def _get_series_groups(report: ReportData, translator_names: list[str]) -> dict[str, str]:
    """Return the method, or else the task, of each experiment that a chart may show."""
    # An ancestor of an experiment has learning curves even if it has no scores.
    ancestors = [directory.parent.name for result in report.results for directory in result.steps]
    groups = {}
    for name in (*translator_names, *(result.name for result in report.results), *ancestors):
        settings = report.experiments.get(name)
        groups[name] = (settings.method or settings.task) if settings else name
    return groups


def _collect_outputs(split: SplitReport) -> dict[str, Any]:
    """Return each clip's id, signer, glosses, reference and (hypothesis, is exact) pairs."""
    columns = []
    for result in split.translators:
        exact_matches = (each.get_count("exact_matches") for each in result.variants[0].sentences)
        columns.append(zip(result.hypotheses, exact_matches, strict=True))
    return {
        "systems": [result.name for result in split.translators],
        "clips": [
            [clip.id, clip.signer, clip.gloss, clip.text, outputs]
            for clip, *outputs in zip(split.clips, *columns, strict=True)
        ],
    }


def _iterate_playable_samples(
    report: ReportData, collector: SampleCollector
) -> Iterator[tuple[ReportSample, dict[str, Any]]]:
    real_samples = collector.real_samples[:REAL_SAMPLE_COUNT]
    for sample in [*real_samples, *collector.iterate_synthetic_samples()]:
        if (store := sample.store or collector.store) and sample.spans is not None:
            yield sample, build_player_data(store, report.data, sample.spans)

"""RESULTS.md: the scores of all experiments of a workdir."""

from collections.abc import Iterator
from pathlib import Path

from slt_fairseq.files import write_text
from slt_fairseq.files.ownership import remove_output
from slt_fairseq.report import judge_tables
from slt_fairseq.report.audits import format_audit_section
from slt_fairseq.report.experiments import write_scores
from slt_fairseq.report.markdown import escape_markdown, format_bullet_list, format_markdown_table
from slt_fairseq.report.page import OptionalSections, render_page
from slt_fairseq.report.paths import HTML_REPORT_PATH, RESULTS_PATH
from slt_fairseq.report.report_data import STALE_RESULTS_MESSAGE, ReportData
from slt_fairseq.report.sign_catalog import describe_inconsistent_glosses


def write_results(workdir: Path, sections: OptionalSections | None = None) -> str:
    """Write each scores.json, RESULTS.md and report.html, and return the text of RESULTS.md.

    `sections` records the parts of report.html that could not be rendered.
    """
    report, sections = ReportData.from_workdir(workdir), sections or OptionalSections()
    for result in report.results:
        write_scores(workdir, result, simulated=report.data.simulated)
    markdown = "\n\n".join(filter(None, _iterate_markdown_blocks(report))) + "\n"
    write_text(workdir / RESULTS_PATH, markdown)
    remove_output(workdir / HTML_REPORT_PATH)  # it would be stale if rendering failed
    if page := sections.build_section("page", lambda: render_page(report, sections)):
        write_text(workdir / HTML_REPORT_PATH, page)
    return markdown


def _iterate_markdown_blocks(report: ReportData) -> Iterator[str]:
    yield f"# Results{report.title_suffix}"
    yield from report.warnings
    yield format_bullet_list(report.caveats)
    for split in report.splits:
        yield f"## {split.name}{report.title_suffix}: {len(split.clips):,} clips"
        yield format_bullet_list(split.caveats)
        for label, systems, seed_statistics in split.comparisons:
            yield label and f"{label}:"
            for table in systems, seed_statistics:
                yield format_markdown_table(*table) if table.rows else ""
        yield escape_markdown(" ".join(split.comparison_notes))
        yield from (format_markdown_table(*table) for table in split.gloss_tables)
    if report.judge_tables:
        yield f"## Model-judged{report.title_suffix}: test"
        yield judge_tables.LEGEND
        yield judge_tables.MULTIPLE_JUDGES_NOTE if len(report.judge_tables) > 1 else ""
    for judge, tables in report.judge_tables.items():
        yield escape_markdown(judge)
        yield from (format_markdown_table(*table) for table in tables)
    settings = [result.settings for result in report.results]
    yield from map(escape_markdown, describe_inconsistent_glosses(report.workdir, settings))
    yield from format_audit_section(report.workdir)
    if report.stale_names:
        yield f"{STALE_RESULTS_MESSAGE}: {escape_markdown(', '.join(report.stale_names))}."
    yield "## Signatures"
    yield "\n".join(f"- {label}: `{signature}`" for label, signature in report.signatures)

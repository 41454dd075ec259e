"""Regenerates a workdir's report, or reuses it without importing NumPy, Jinja or pydantic."""

from pathlib import Path
from typing import NamedTuple

from slt_fairseq.files import compute_sha256, hash_lines, write_text
from slt_fairseq.report.paths import CACHE_KEY_PATH, HTML_REPORT_PATH, RESULTS_PATH
from slt_fairseq.workdir.snapshot import compute_snapshot_digest

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_SOURCE_PATTERNS = ("metrics/*.py", "report/*.py", "report/templates/*")
_SETTINGS_PATTERN = "exp/*/experiment.json"  # importing EXPERIMENT_FILE would load pydantic


class Report(NamedTuple):
    markdown: str  # the content of RESULTS.md
    html_path: Path | None  # None if report.html could not be rendered


def update_report(workdir: Path, *, reuse: bool = False) -> Report:
    """Write RESULTS.md and report.html. With `reuse`, skip that if no input has changed."""
    workdir = workdir.resolve()
    key_path, html_path = workdir / CACHE_KEY_PATH, workdir / HTML_REPORT_PATH
    if reuse and key_path.exists() and key_path.read_text() == _compute_cache_key(workdir):
        markdown = (workdir / RESULTS_PATH).read_text(encoding="utf-8")
    else:
        from slt_fairseq.report.page import OptionalSections
        from slt_fairseq.report.results import write_results
        from slt_fairseq.workdir.migration import migrate_experiments

        migrate_experiments(workdir)
        sections = OptionalSections()
        markdown = write_results(workdir, sections)
        if reuse and not sections.omitted:  # an incomplete page is retried in the next run
            write_text(key_path, _compute_cache_key(workdir))
    return Report(markdown, html_path if html_path.exists() else None)


def _compute_cache_key(workdir: Path) -> str:
    """Return a hash of the workdir's files, and of the code that scores and renders them."""
    sources = (path for pattern in _SOURCE_PATTERNS for path in _PACKAGE_DIRECTORY.glob(pattern))
    snapshot = compute_snapshot_digest(workdir, RESULTS_PATH, HTML_REPORT_PATH, *sources)
    # By content, since a rerun may rewrite these files without changing them.
    settings = (f"{path} {compute_sha256(path)}" for path in workdir.glob(_SETTINGS_PATTERN))
    return hash_lines([snapshot, *sorted(settings)])

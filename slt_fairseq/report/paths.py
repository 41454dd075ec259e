"""The files that `slt report` writes, relative to the workdir."""

from pathlib import Path

RESULTS_PATH = Path("exp/RESULTS.md")
HTML_REPORT_PATH = Path("exp/report.html")
CACHE_KEY_PATH = Path("dump/report.txt")

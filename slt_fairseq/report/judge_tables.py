"""The model-judged scores. Only those of one judge and one rubric share a table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.llm.judge_scores import format_judge_scores, read_summary
from slt_fairseq.metrics.resampling import MIN_GROUPS
from slt_fairseq.report.markdown import TextTable
from slt_fairseq.workdir.step_record import STEP_FILE, is_up_to_date

LEGEND = (
    "An LLM gave these scores, and the rubric is our own unless --prompts replaced it: they are "
    "not comparable with published ones. Fidelity and quality run from 1 to 10. A win needs both "
    "orders to agree. Brackets hold 95 % confidence intervals over distinct sentences. They are "
    f"omitted for fewer than {MIN_GROUPS}, and where all sentences score the same."
)
MULTIPLE_JUDGES_NOTE = (
    "The judges or prompts below differ, so scores under one say nothing about another's."
)


def build_judge_tables(
    workdir: Path, data: DataDirectory, names: Iterable[str]
) -> tuple[dict[str, list[TextTable]], list[str]]:
    """Return the tables of the experiments `names` by judge, and the stale judge directories."""
    summaries_by_judge: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    stale_directories = []
    for name in names:
        directory = workdir / "exp" / name / "judge"
        if not (directory / STEP_FILE).exists():
            continue
        if is_up_to_date(workdir, directory.relative_to(workdir)):
            summary = read_summary(
                directory, {clip.id: clip.text for clip in data.read_clips("test")}
            )
            summaries_by_judge[_describe_judge(summary)][name] = summary
        else:
            stale_directories.append(f"{name}/judge")
    tables = {}
    for judge, summaries in summaries_by_judge.items():
        ratings = [
            {"System": name, **format_judge_scores(summary, "rating")}
            for name, summary in summaries.items()
        ]
        preferences = [
            {"System": name, "Against": Path(summary["baseline"]).parent.parent.name}
            | format_judge_scores(summary, "preference")
            for name, summary in summaries.items()
            if summary["baseline"]
        ]
        tables[judge] = [
            TextTable(list(rows[0]), [list(row.values()) for row in rows])
            for rows in filter(None, (ratings, preferences))
        ]
    return tables, stale_directories


def _describe_judge(summary: Mapping[str, Any]) -> str:
    """Return the model, settings and prompts, which must be equal for scores to be comparable."""
    llm = summary["llm"]
    response_models = ", ".join(sorted(llm["answered_by"])) or "no model"
    settings = "".join(f", {key} {value}" for key, value in sorted(llm["settings"].items()))
    prompts = ", ".join(
        f"{prompt['name']} v{prompt['version']} ({prompt['sha256'][:8]})"
        for prompt in summary["prompts"]
    )
    return f"Judge: {llm['model']} (answered as {response_models}){settings}. Prompts: {prompts}."

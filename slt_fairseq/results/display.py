"""HTML for notebooks. It contains no script, and escapes all text."""

from collections.abc import Iterable, Mapping
from html import escape

from slt_fairseq.report.markdown import TextTable

MAX_UNWRAPPED_LENGTH = 24  # so that a score and its confidence interval stay on one line


def render_paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def render_table(table: TextTable) -> str:
    header = _render_row("th", table.header)
    rows = "".join(_render_row("td", row) for row in table.rows)
    return f"<table><thead>{header}</thead><tbody>{rows}</tbody></table>"


def render_fields(fields: Mapping[str, str]) -> str:
    """Return a table with one row for each non-empty value of `fields`."""
    rows = (_render_row("td", field) for field in fields.items() if field[1])
    return f"<table>{''.join(rows)}</table>"


def render_image(data_uri: str, description: str) -> str:
    return f'<img src="{data_uri}" alt="{escape(description)}">'


def _render_row(tag: str, cells: Iterable[str]) -> str:
    html = ""
    for cell in cells:
        wrapping = "nowrap" if len(cell) <= MAX_UNWRAPPED_LENGTH else "normal"
        style = f"padding: 0.2em 0.5em; text-align: start; white-space: {wrapping}"
        html += f'<{tag} dir="auto" style="{style}">{escape(cell)}</{tag}>'
    return f"<tr>{html}</tr>"

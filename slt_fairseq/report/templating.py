"""The Jinja environment for the files in templates/. It escapes every value."""

import base64
import hashlib
from functools import cache

import jinja2

from slt_fairseq.report import charts, tables


def load_template(name: str) -> jinja2.Template:
    return _create_environment().get_template(name)


def format_embedded_json(value: object) -> str:
    """Return the text that a template's `tojson` filter gives."""
    return str(_create_environment().call_filter("tojson", value))


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters["csp_hash"] = _compute_csp_hash
    environment.globals.update(Axis=charts.Axis, tables=tables)
    return environment


def _compute_csp_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

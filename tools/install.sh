#!/usr/bin/env bash
# Creates .venv in the checkout and installs slt_fairseq there, editable, with the versions in uv.lock.
# Usage: bash tools/install.sh [EXTRA]     (EXTRA: llm, gfslt, mediapipe or dev)
# uv finds or downloads the Python in .python-version, unless PYTHON names an interpreter.
set -euo pipefail
unset CDPATH

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PATH=$root/.uv/bin:$PATH UV_PROJECT_ENVIRONMENT=$root/.venv
unset VIRTUAL_ENV

# This also fails if uv is older than pyproject.toml requires.
if ! uv cache dir --directory "$root" >/dev/null 2>&1; then
    echo "Installing uv into $root/.uv" >&2
    # Outside the checkout, because pyenv would look for the Python in .python-version.
    if ! (cd / && python3 -m pip install --quiet --upgrade --root-user-action ignore --target "$root/.uv" uv); then
        echo "error: cannot install uv with python3 -m pip; see https://docs.astral.sh/uv/ for other ways" >&2
        exit 1
    fi
    hash -r
fi

echo "Installing into $root/.venv (a few minutes the first time)" >&2
# uv rebuilds a .venv of another Python version. --inexact keeps other extras and the user's packages.
uv sync --project "$root" --quiet --frozen --inexact ${1:+--extra "$1"} ${PYTHON:+--python "$PYTHON"}
# Written last: recipes/env.sh installs again if this copy is missing or out of date.
cat "$root"/{pyproject.toml,uv.lock} >"$root/.venv/installed.toml"

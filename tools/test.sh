#!/usr/bin/env bash
# Runs the linters and the tests. With arguments, runs only pytest, on those.
# Tests on real data run when SLT_TEST_DATA names its directory; see docs/development.md.
set -euo pipefail
unset CDPATH

cd "$(dirname "${BASH_SOURCE[0]}")/.."
source recipes/env.sh
use_environment dev "importlinter, mediapipe, mypy, ruff, uv, xdist"

if [ $# -eq 0 ]; then
    ruff check .
    ruff format --check .
    mypy
    lint-imports --no-cache --no-logo
    shellcheck -x -P SCRIPTDIR .ci/run tools/*.sh recipes/*.sh recipes/*/*.sh egs/*/run.sh egs/*/conf/*.sh
fi
python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"

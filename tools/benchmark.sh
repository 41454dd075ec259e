#!/usr/bin/env bash
# Usage: bash tools/benchmark.sh [--json FILE] [KEY...]
# Times this package against plain alternatives. Each key is a module in tools/benchmarks/.
# Run it on an idle machine, with SLT_TEST_DATA naming the directory of real data.
set -euo pipefail
unset CDPATH

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=../recipes/env.sh
source "$root/recipes/env.sh"
use_environment dev uv

PYTHONPATH=$root/tools${PYTHONPATH:+:$PYTHONPATH} exec "$(dirname "$(command -v slt)")/python" -m benchmarks "$@"

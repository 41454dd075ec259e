# Puts slt and fairseq's commands on PATH: those of the active environment if the package is
# installed there, and otherwise those of the checkout's .venv, which is created if need be.

# Usage: use_environment [EXTRA MODULE]. With EXTRA, the environment must also hold MODULE.
use_environment() {
    local extra=${1:-} module=${2:-} root bin
    root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
    export PYTHONUTF8=1 PYTHONUNBUFFERED=1

    # The checkout's .venv is checked against uv.lock below, even if it is active.
    if bin=$(command -v slt) && bin=${bin%/*} && [[ ! $bin -ef $root/.venv/bin ]] && _has_modules "$bin" "$module"; then
        return
    fi
    if [ ! -f "$root/tools/install.sh" ]; then
        echo "error: slt is not on PATH; activate the environment that holds slt_fairseq" >&2
        exit 1
    fi
    bin=$root/.venv/bin
    if ! { cat "$root"/{pyproject.toml,uv.lock} | cmp -s - "$root/.venv/installed.toml" && _has_modules "$bin" "$module"; }; then
        bash "$root/tools/install.sh" "$extra"
    fi
    export PATH=$bin:$PATH
}

# Looks up the modules without importing them, which would take seconds.
_has_modules() {
    local found='import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1].split(", "))))'
    [ -x "$1/fairseq-train" ] && "$1/slt" path >/dev/null 2>&1 &&
        { [ -z "$2" ] || "$1/python" -c "$found" "$2"; }
}

#!/usr/bin/env bash
# Starts llama.cpp's server on 127.0.0.1, to try the LLM stages without a provider.
# Usage: bash tools/llama_server.sh [MODEL.gguf] [llama-server options]
# The default model, SmolLM2-135M-Instruct, is too small to write useful text.
# Downloads go to SLT_LLAMA_CACHE (default: .llama_cache in the checkout).
set -euo pipefail
unset CDPATH

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${SLT_LLAMA_CACHE:-$(dirname "$tools")/.llama_cache}

fail() {
    echo "error: $1" >&2
    exit 1
}

model=$cache/SmolLM2-135M-Instruct.gguf
if [[ $# -gt 0 && $1 != -* ]]; then
    model=$1
    shift
    [ -f "$model" ] || fail "$model does not exist; name a GGUF file, or none for the default model"
fi

server=$(command -v llama-server || echo "$cache/llama.cpp/bin/llama-server")
if [ ! -x "$server" ]; then
    command -v micromamba >/dev/null || fail "put llama-server on PATH, or micromamba to install it"
    echo "Installing llama.cpp into $cache" >&2
    micromamba create --yes --quiet --prefix "$cache/llama.cpp" \
        --override-channels --channel conda-forge 'llama.cpp=*=cpu*'
fi

if [ ! -f "$model" ]; then
    echo "Downloading and converting the model into $cache" >&2
    "${PYTHON:-python3}" -m venv "$cache/converter"
    "$cache/converter/bin/python" -m pip install --quiet gguf huggingface_hub ml_dtypes safetensors
    "$cache/converter/bin/python" "$tools/smollm_to_gguf.py" "$model"
fi

exec "$server" --model "$model" --host 127.0.0.1 --port 8080 "$@"

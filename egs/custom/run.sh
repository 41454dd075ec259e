#!/usr/bin/env bash
# Trains and scores translators on your own corpus. See README.md, or run with --help.

recipe=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

# shellcheck source=recipes/run.sh
source "$recipe/../../recipes/run.sh" "$@"

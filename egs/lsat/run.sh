#!/usr/bin/env bash
# Trains and scores translators on LSA-T. See README.md, or run with --help.
# shellcheck disable=SC2034

recipe=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
corpus_name=lsat

# shellcheck source=recipes/run.sh
source "$recipe/../../recipes/run.sh" "$@"

#!/usr/bin/env bash
# The whole pipeline on a simulated signer: no download, no key. See README.md, or run with --help.
# shellcheck disable=SC2034,SC2154

recipe=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

use_own_corpus() {
    [ -z "$corpus" ] || die "the demo makes its own corpus; give --corpus to egs/custom/run.sh"
    corpus=$workdir/simulated/corpus.tsv
    true_boundaries=simulated/boundaries.tsv
    # Only for the options that require it, since back-translation trains one more model.
    [[ " $method " != *" signbt "* && -z $warmup_epochs ]] || : "${monolingual:=simulated/monolingual.txt}"
    [[ -n $llm_model || $glosses == discovered ]] || : "${pairs:=simulated/pairs.tsv}"
}

make_corpus() {
    local flags=()
    [ "$feats" != rgb ] || flags=(--video --nj "$nj")
    step simulated --outputs corpus.tsv pairs.tsv boundaries.tsv monolingual.txt \
        -- slt simulate --output simulated "${flags[@]}"
}

# shellcheck source=recipes/run.sh
source "$recipe/../../recipes/run.sh" "$@"

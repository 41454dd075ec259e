announce "prepare manifests and vocabularies"

if declare -F make_corpus >/dev/null; then make_corpus; fi
# --keep, since a model can be decoded only with the vocabularies that it was trained with.
step data --keep --listed data/sources.txt "${prepare_step[@]}" \
    --outputs {train,dev,test,rejected,copies}.tsv config.yaml corpus.json text.model gloss.txt sources.txt \
    -- slt prepare --corpus "$corpus" --name "$corpus_name" ${media:+--media "$media"} --lang "$lang" \
    --feats "$feats" --output data --vocab "$vocab" --vocab-size "$vocab_size" "${prepare_flags[@]}"
call_planner add_corpus_statistics

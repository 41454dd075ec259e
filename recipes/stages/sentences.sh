# Discovery, and the steps of stages 5 and 6 that need no model. The plan depends on their results.
# Discovery does not read test: the planner copies test.tsv, so a changed test clip trains nothing.
[ -z "$discovery" ] || current=3 announce "discover glosses from the translations"
[ -z "$discovery" ] || current=3 step "$discovery" --keep "${for_one_device[@]}" "${discovery_step[@]}" \
    -- slt discover data --seed "$seed" --output "$discovery" "${discovery_flags[@]}" "${device_flags[@]}"
call_planner add_discovery
! $needs_recombination || stage=1 current=6 step "$recombined" --labels "$data/train.tsv" \
    --file "$data/config.yaml" "${dictionary_input[@]}" --outputs recombined.tsv stand_ins.tsv \
    -- slt recombine "$data" --amount "$recombine_amount" --seed "$seed" --output "$recombined" "${dictionary_flags[@]}"
! $needs_selection || stage=1 current=5 step "$selected" --labels data/{train,dev,test}.tsv \
    --file data/config.yaml "$monolingual" --outputs sentences.txt sentences.json \
    -- slt select data --monolingual "$monolingual" --amount "$amount" --output "$selected" "${select_flags[@]}"
for name in "${!source_directories[@]}"; do
    stage=1 current=6 step "${source_directories[$name]}" --labels "$data/train.tsv" \
        --file "$data/config.yaml" "${source_steps[$name]}" "${dictionary_input[@]}" --outputs sentences.tsv \
        -- slt sentences "$data" --source "$name" --seed "$seed" --output "${source_directories[$name]}" "${dictionary_flags[@]}"
done
call_planner add_sentence_counts

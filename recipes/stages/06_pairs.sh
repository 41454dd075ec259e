announce "generate and filter gloss-sentence pairs"

if $needs_llm_pairs; then
    step "$generated" --labels "$data"/{train,dev,test}.tsv --file "$data"/config.yaml "${llm_step[@]}" \
        "${dictionary_input[@]}" --outputs pairs.tsv generated.json \
        -- slt generate "$data" ${pair_count:+--count "$pair_count"} "${llm_flags[@]}" "${generate_flags[@]}" \
        --output "$generated" --llm-model "$llm_model" "${llm_client_flags[@]}" "${dictionary_flags[@]}"
fi
while load_next_experiment; do if ((filter_stage == 6)); then filter_pairs; else announce_skip "$exp_method"; fi; done

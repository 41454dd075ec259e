announce "paraphrase the training sentences" "$needs_paraphrases" || return 0

if [ -z "$paraphrases" ]; then
    step "$rephrased" --labels data/train.tsv --file data/config.yaml "${llm_step[@]}" \
        --outputs paraphrases.tsv rephrased.json \
        -- slt rephrase data --count "$paraphrase_count" "${llm_flags[@]}" \
        --output "$rephrased" --llm-model "$llm_model" "${llm_client_flags[@]}"
fi
while load_next_experiment; do
    [ -n "$kept_paraphrases" ] || continue
    step "$kept_paraphrases" "${exp_step[@]}" --labels data/{train,dev,test}.tsv \
        --file data/config.yaml "$paraphrase_table" --outputs paraphrases.tsv paraphrases.json rejected.tsv \
        -- slt paraphrases data --paraphrases "$paraphrase_table" --output "$kept_paraphrases" \
        "${paraphrase_flags[@]}"
done

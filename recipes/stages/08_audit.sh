announce "audit the synthetic text against dev and test"

while load_next_experiment; do
    [ -n "$synthetic$kept_paraphrases" ] || { announce_skip "$exp_method" && continue; }
    step "$exp/audit" "${exp_step[@]}" --labels "$data"/{train,dev,test}.tsv --file "$data"/config.yaml \
        ${synthetic:+"$synthetic/pairs.tsv"} ${kept_paraphrases:+"$kept_paraphrases/paraphrases.tsv"} \
        --outputs audit.json closest.tsv \
        -- slt audit "$data" ${synthetic:+--synthetic "$synthetic"} \
        ${kept_paraphrases:+--paraphrases "$kept_paraphrases"} --output "$exp/audit"
done

announce "pack the models"

while load_next_experiment; do
    step "$exp/model" "${model_step[@]}" --labels "$data"/{train,dev,test}.tsv \
        --file "$exp"/{dev,test}/hyp.tsv "$data"/{config.yaml,text.model,gloss.txt} \
        ${packed_recognizer:+"$packed_recognizer"} ${discovery:+"$discovery/discovery.json"} \
        --outputs model.{json,safetensors} text.model gloss.txt README.md \
        -- slt pack --data "$data" --path "$exp/finetune/checkpoint_best.pt" --output "$exp/model" \
        --scored "$exp" --method "$exp_method" ${init_copy:+--parent "$init_copy"} \
        ${packed_recognizer:+--recognizer "$packed_recognizer"} -- "${search_flags[@]}"
done

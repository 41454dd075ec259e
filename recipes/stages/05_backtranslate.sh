announce "back-translate the monolingual text" "$needs_glosser" || return 0

if [ -z "$glosser_checkpoint" ]; then
    set_training_flags "$glosser/text_to_gloss" 250
    step "$glosser/text_to_gloss" "${training_step[@]}" --file "$data"/text.model "${glosser_step[@]}" \
        -- fairseq-train "$data" "${fairseq[@]}" "${training_flags[@]}" \
        --task slt_glossing --arch slt_transformer_s --criterion slt_cross_entropy \
        --encoder-layers 2 --decoder-layers 2 --ffn-embed-dim 512 --dropout 0.3 --weight-decay 0.1 \
        --best-checkpoint-metric wer --seed "$seed" --batch-size "$glosser_batch_size" --lr 1.5e-3 \
        --max-update "$glosser_max_update" "${glosser_flags[@]}"
fi
for split in dev test; do
    set_decoding_flags "$glosser" "$split"
    step "$glosser/$split" "${decoding_step[@]}" "${glosser_step[@]}" \
        -- fairseq-generate "$data" "${fairseq[@]}" --path "$glosser_path" --gen-subset "$split" \
        --results-path "$glosser/$split" --task slt_glossing --beam 3 --then "${collect_hypotheses[@]}"
done
step "$glossed" "${for_shards[@]}" --file "$selected/sentences.txt" --outputs glossed.tsv \
    -- slt backtranslate "$data" --path "$glosser_path" --sentences "$selected" --beam 3 \
    --output "$glossed/glossed.tsv" "${device_flags[@]}"
while load_next_experiment; do ((filter_stage != 5)) || filter_pairs; done

announce "decode dev and test"

while load_next_experiment; do
    for split in dev test; do
        set_decoding_flags "$exp" "$split"
        step "$exp/$split" "${decoding_step[@]}" ${input_files[$split]:+"${input_files[$split]}"} "${model_step[@]}" \
            -- fairseq-generate "$data" "${fairseq[@]}" "${input_flags[@]}" "${translator_decode_flags[@]}" \
            --path "$exp/finetune/checkpoint_best.pt" --gen-subset "$split" --results-path "$exp/$split" \
            --task slt_translation "${search_flags[@]}" --then "${collect_hypotheses[@]}"
    done
done

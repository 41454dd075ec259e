announce "recognise glosses, write sign embeddings, build the sign bank" "$needs_stage_4" || return 0

checkpoint=$recognizer/ctc/checkpoint_best.pt
for split in "${recognized_splits[@]}"; do
    set_decoding_flags "$recognizer" "$split"
    step "$recognizer/$split" "${decoding_step[@]}" --file "dump/$feats/$split.h5" "${recognizer_step[@]}" \
        -- fairseq-generate "$data" "${fairseq[@]}" "${recognizer_decode_flags[@]}" --path "$checkpoint" \
        --gen-subset "$split" --results-path "$recognizer/$split" --task slt_recognition \
        --then "${collect_hypotheses[@]}"
done
if $needs_embeddings; then
    step "$embeddings_directory" "${for_shards[@]}" --file "dump/$feats"/{train,dev,test}.h5 \
        --outputs {train,dev,test}.h5 \
        -- slt embed "$data" --path "$checkpoint" --output "$embeddings_directory" "${device_flags[@]}"
fi
while load_next_experiment; do
    [ -n "$bank" ] || continue
    step "$bank" "${for_one_device[@]}" --labels "$data"/train.tsv --file "dump/$feats/train.h5" \
        "${bank_step[@]}" --outputs bank.tsv bank.json unaligned.tsv \
        -- slt align "$data" "${bank_flags[@]}" --output "$bank" "${device_flags[@]}"
    [ -z "$true_boundaries" ] || if_running run_command slt boundaries --bank "$bank" --truth "$true_boundaries"
    [ -z "$combined_bank" ] || step "$combined_bank" "${for_one_device[@]}" "${combined_bank_step[@]}" \
        -- slt dictionary "$data" "${combined_bank_flags[@]}" "${device_flags[@]}"
done

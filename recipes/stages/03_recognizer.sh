announce "train the CTC recogniser" "$needs_recognizer" || return 0

set_training_flags "$recognizer/ctc" "$recognizer_interval"
step "$recognizer/ctc" "${training_step[@]}" --file "dump/$feats"/{train,dev}.h5 "${recognizer_step[@]}" \
    -- fairseq-train "$data" "${fairseq[@]}" "${training_flags[@]}" \
    --task slt_recognition --arch slt_recognizer_xs --criterion slt_ctc --best-checkpoint-metric wer \
    --seed "$seed" --batch-size "$ctc_batch_size" --lr 2e-3 --max-update "$recognizer_max_update" \
    "${recipe_ctc_flags[@]}" "${ctc_flags[@]}"

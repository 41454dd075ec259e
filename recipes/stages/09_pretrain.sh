announce "pre-train the translators"

while load_next_experiment; do
    # Vision-language pre-training. Without --vlp_ratio it is the same for all methods, and runs once.
    if $with_vlp; then
        set_translator_flags "$exp/vlp"
        step "$exp/vlp" "${training_step[@]}" "${vlp_step[@]}" \
            -- fairseq-train "$data" "${fairseq[@]}" "${translator_flags[@]}" "${vlp_data_flags[@]}" \
            "${recipe_train_flags[@]}" --task slt_vlp --criterion slt_vlp --best-checkpoint-metric loss \
            --seed $((seed + 2000000)) --lr "$vlp_lr" --max-update "$vlp_max_update" \
            "${recipe_vlp_flags[@]}" "${train_flags[@]}" "${vlp_flags[@]}"
    fi
    set_translator_flags "$exp/pretrain"
    step "$exp/pretrain" "${training_step[@]}" "${pretrain_step[@]}" \
        -- fairseq-train "$data" "${fairseq[@]}" "${translator_flags[@]}" "${pretrain_data_flags[@]}" \
        "${recipe_train_flags[@]}" --seed "$seed" --lr "$lr" --max-update "$pretrain_max_update" \
        "${start_flags[@]}" "${train_flags[@]}"
done

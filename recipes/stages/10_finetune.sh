announce "fine-tune the translators"

while load_next_experiment; do
    set_translator_flags "$exp/finetune"
    # Epochs count from 1 again, so with stage 9's seed this phase would repeat its samples.
    step "$exp/finetune" "${training_step[@]}" "${finetune_step[@]}" \
        -- fairseq-train "$data" "${fairseq[@]}" "${translator_flags[@]}" "${finetune_data_flags[@]}" \
        "${recipe_train_flags[@]}" --seed $((seed + 1000000)) --lr "$finetune_lr" \
        --max-update "$finetune_max_update" "${train_flags[@]}" \
        --finetune-from-model "$exp/pretrain/checkpoint_best.pt" "${finetune_flags[@]}"
done

# The flags and steps that several stages share.

# Usage: set_training_flags DIRECTORY INTERVAL. Validation is scheduled by updates and not by
# epochs, so that a method with more data gets no more validations.
set_training_flags() {
    training_step=("${for_training[@]}" --outputs checkpoint_best.pt --labels "$data"/{train,dev}.tsv
        --file "$data"/{config.yaml,gloss.txt})
    training_flags=(--save-dir "$1" --optimizer slt_adamw --lr-scheduler slt_linear --clip-norm 1
        --validate-interval-updates "$2" --validate-interval 1000000
        --save-interval-updates "$2" --save-interval 1000000 --tensorboard-logdir "$1/tensorboard"
        --no-epoch-checkpoints --keep-interval-updates 1)
}

# Usage: set_translator_flags DIRECTORY
set_translator_flags() {
    set_training_flags "$1" "$valid_interval"
    translator_flags=("${input_flags[@]}" "${training_flags[@]}" --task slt_translation --arch "$arch"
        --criterion slt_cross_entropy --batch-size "$batch_size" --dropout "$dropout"
        --weight-decay 0.1 --best-checkpoint-metric "$select_by")
    $reads_glosses || translator_flags+=(--ctc-weight "$ctc_weight" --speed-jitter 0.25)
}

# Usage: set_decoding_flags EXPERIMENT SPLIT
set_decoding_flags() {
    decoding_step=("${for_shards[@]}" --outputs hyp.tsv --labels "$data/$2.tsv" ${gloss_suffix:+"data/$2.tsv"}
        --file "$data/gloss.txt")
    collect_hypotheses=(slt collect "$1/$2/generate-$2.txt" --manifest "$data/$2.tsv" --output "$1/$2/hyp.tsv")
}

# Gathers the loaded experiment's sentences from all its sources, and filters them.
filter_pairs() {
    step "$synthetic" "${exp_step[@]}" --labels "$data"/{train,dev,test}.tsv --file "$data"/config.yaml \
        "${filter_step[@]}" --outputs pairs.tsv pairs.json rejected.tsv from_train.tsv \
        -- slt pairs "$data" "${filter_flags[@]}"
}

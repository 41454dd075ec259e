[ -z "$init_copy" ] || stage=1 step "$init_copy" --file data/{train.tsv,config.yaml} \
    --outputs model.{json,safetensors} text.model gloss.txt \
    -- slt copy-model "$init_model" --data data --output "$init_copy"

announce "extract features to HDF5"
$needs_features || { announce_skip "--feats gloss" && return; }
step "dump/$feats" "${for_extraction[@]}" --media data/{train,dev,test}.tsv --file data/config.yaml \
    "${feature_step[@]}" --outputs {train,dev,test}.h5 \
    -- slt features data --nj "$extraction_workers" "${feature_flags[@]}"

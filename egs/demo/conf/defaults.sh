# shellcheck shell=bash disable=SC2034
# Sized for two CPU cores.

feats=imported
lang=en
ctc_updates=500
glosser_updates=500
glosser_args="--arch slt_transformer_xs --batch-size 32 --dropout 0.1 --lr 3e-3"
pretrain_updates=750
finetune_updates=150
valid_interval=150

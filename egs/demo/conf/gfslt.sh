# shellcheck shell=bash disable=SC2034
# A small GFSLT, with AdamW and a text encoder that needs no download.

size=xs
batch_size=16
ctc_weight=0.5
vlp_lr=1e-3
lr=2e-3
finetune_lr=3e-4
vlp_updates=400
pretrain_updates=1600
finetune_updates=200
max_passes=
valid_interval=200
recipe_train_args=
recipe_vlp_args="--text-encoder random"

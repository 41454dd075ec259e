# shellcheck shell=bash disable=SC2034
# The demo's own size, in place of the one that suits PHOENIX14T.

batch_size=16
lr=2e-3
finetune_lr=3e-4
pretrain_updates=1600
finetune_updates=200
valid_interval=200
recipe_train_args="--backbone tiny"

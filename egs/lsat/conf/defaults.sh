# shellcheck shell=bash disable=SC2034
# Full size, for one GPU.

lang=es
size=s
dropout=0.2
lr=1e-3
pretrain_updates=20000
finetune_updates=3000
valid_interval=500
max_passes=150

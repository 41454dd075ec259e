# shellcheck shell=bash disable=SC2034
# The simulated signer as video, in frames so small that a CPU can learn from them.

method="baseline twice stitch"
model=gfslt
frame_size=32
max_passes=
ctc_updates=1200
ctc_batch_size=16
ctc_interval=200
recipe_ctc_args="--backbone tiny"

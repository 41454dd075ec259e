# shellcheck shell=bash disable=SC2034

recipe_train_args="--backbone tiny"

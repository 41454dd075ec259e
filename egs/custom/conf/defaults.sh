# shellcheck shell=bash disable=SC2034
# Defaults of this recipe's options, as name=value lines, such as lang=en.

# shellcheck shell=bash disable=SC2034
# Sign embeddings need glosses, which discovery may not find.

embeddings=false

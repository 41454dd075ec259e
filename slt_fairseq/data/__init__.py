"""fairseq datasets and dictionaries."""

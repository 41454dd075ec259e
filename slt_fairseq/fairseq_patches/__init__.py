"""Everything that changes fairseq. Importing it changes nothing: see `patch_list.py`."""

"""Alignment of glosses to frames, the sign bank and the assembler."""

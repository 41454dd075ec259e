"""Scores with signatures, and significance tests between systems."""

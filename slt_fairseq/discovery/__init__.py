"""Discovers glosses from the translations of a corpus that has none."""

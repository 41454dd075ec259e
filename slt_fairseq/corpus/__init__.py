"""Corpus readers and their registry, manifests, and the data directory."""

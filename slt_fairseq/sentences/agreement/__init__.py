"""Recombination that preserves agreement in gender, number and case, learned from train alone."""

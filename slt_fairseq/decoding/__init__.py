"""Decodes model outputs into hypotheses."""

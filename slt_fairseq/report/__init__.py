"""Collecting hypotheses, scoring experiments and comparing them."""

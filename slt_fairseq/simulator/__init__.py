"""A simulated signer and a small language, for corpora that need no download."""

from slt_fairseq.simulator.signer import Simulator

__all__ = ["Simulator"]

"""Criteria. `slt_fairseq.plugin` registers them."""

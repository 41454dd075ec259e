"""Models. `slt_fairseq.plugin` registers them."""

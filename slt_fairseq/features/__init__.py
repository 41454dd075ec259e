"""Per-frame features: importing them, storing them, and reading them by span."""

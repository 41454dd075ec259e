"""Running saved checkpoints."""

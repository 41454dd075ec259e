"""Recipe options, presets and the plan; running, caching and resuming steps."""

"""Read-only access to a workdir from Python: its corpus, experiments, scores and samples."""

"""The metadata stored in a workdir: step records and experiment settings."""

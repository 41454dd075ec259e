"""Synthetic samples as files, for other toolkits."""

"""The optimiser and the learning rate schedulers."""

"""Sign dictionaries: isolated signs that are added to the bank."""

"""Diagnoses an installation, for `slt doctor`."""

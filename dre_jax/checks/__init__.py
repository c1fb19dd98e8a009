"""Validation of the inputs, outputs and targets that the public functions receive."""

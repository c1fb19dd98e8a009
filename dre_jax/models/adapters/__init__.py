"""Adapters from Flax modules to `Model`."""

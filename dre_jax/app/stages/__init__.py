"""The stages of a run. `pipeline.py` trains them in order; the last one explains the model."""

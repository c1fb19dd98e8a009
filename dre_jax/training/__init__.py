"""The train step, the training loop and model selection."""

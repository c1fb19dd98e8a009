"""Convolution and pooling operations that are tuned for CPUs."""

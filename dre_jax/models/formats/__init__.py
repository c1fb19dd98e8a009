"""The checkpoint formats of each pretrained architecture."""

"""Image data sets: listing, decoding and caching."""

"""The jobs of a sweep, and the processes that run them."""

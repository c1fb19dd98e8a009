"""Table and grid data sets."""

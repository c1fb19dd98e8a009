"""The data sets of the papers and of the demo."""

"""The rows and files that the command `explain` writes, for each kind of input."""

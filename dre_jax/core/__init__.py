"""Types, errors, and pure functions on maps and pairs. It imports no other layer."""

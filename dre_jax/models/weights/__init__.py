"""Reading, converting and exporting weights."""

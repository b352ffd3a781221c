"""The rows on removing records."""

ROWS = []

"""The rules of a map, with no I/O and no clock: which job gets which items, and what is retried where."""

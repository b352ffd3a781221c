"""Batch systems: one engine that does all the I/O, and one pure dialect for each scheduler."""

"""Reading what a user writes: YAML, JSON and CSV files, and single values. `../model.py` has the keys themselves."""

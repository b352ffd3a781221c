"""The dialect of Slurm, with or without accounting. Start at `dialect.py`."""

"""The dialect of Slurm, with or without accounting. Start at `dialect.py`. `listing.py` has its states."""

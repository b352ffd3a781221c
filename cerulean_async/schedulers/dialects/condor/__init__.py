"""The dialect of HTCondor, for a pool with a shared file system. Start at `dialect.py`."""

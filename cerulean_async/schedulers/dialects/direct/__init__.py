"""The dialect of a host with no batch system, where jobs are detached processes. Start at `dialect.py`."""

"""The dialect of Torque. Start at `dialect.py`."""

"""The dialect of Grid Engine, in all its variants. Start at `dialect.py`."""

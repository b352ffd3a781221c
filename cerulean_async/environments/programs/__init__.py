"""Programs that run in another Python: `install.py` on the login node, and `download.py` on this machine."""

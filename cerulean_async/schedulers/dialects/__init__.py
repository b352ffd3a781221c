"""What each scheduler is told, and what its answers mean. Nothing here talks to a cluster: the engine does that.

`base.py` is the contract. Each scheduler has a folder, and `options/` and the other modules hold what several share.
"""

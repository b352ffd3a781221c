"""Removing the records of finished jobs: `forget` and `prune`.

`pruner` chooses the jobs, `children` finds those that an unfinished job still needs, and `removal` removes the rest.
"""

from cerulean_async.schedulers.engine.prune.pruner import Pruner

__all__ = ["Pruner"]

"""Where a job stands, and how it ended.

`reader` is the way in. It collects `evidence` from the queue, then from `records`, then from the scheduler's `history`,
for as long as `rules.decide` asks for more. `rules` decides whether a job has ended, and `endings` how, `LOST` too.
Those two do no I/O. `effects` writes the decision to the record.
"""

from cerulean_async.schedulers.engine.status.evidence import Depth
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation, refs_of
from cerulean_async.schedulers.engine.status.reader import StatusReader
from cerulean_async.schedulers.engine.status.rules import CHECKS_PER_GRACE_PERIOD

__all__ = ["CHECKS_PER_GRACE_PERIOD", "Depth", "JobRef", "Observation", "StatusReader", "refs_of"]

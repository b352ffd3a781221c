"""The dialect of Slurm, with or without accounting. Start at `dialect.py`."""

from cerulean_async.schedulers.dialects.slurm.dialect import Slurm as Slurm

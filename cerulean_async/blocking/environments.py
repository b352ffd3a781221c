"""The blocking counterpart of `python_environment`."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from cerulean_async.blocking.scheduler import BlockingScheduler
from cerulean_async.blocking.wrapping import call
from cerulean_async.environments import building
from cerulean_async.jobs import StrPath


def python_environment(
    scheduler: BlockingScheduler,
    requirements: Iterable[str] | Path,
    *,
    python: StrPath = "python3",
    setup: str | Sequence[str] | None = None,
) -> PurePosixPath:
    """The path of an interpreter on the cluster that has these packages. See `cerulean_async.python_environment`."""
    return call(building.python_environment, scheduler, requirements, python=python, setup=setup)

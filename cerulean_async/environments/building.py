"""Building an environment on the cluster."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from cerulean_async.environments.requirements import Requirements
from cerulean_async.jobs import StrPath
from cerulean_async.schedulers.scheduler import Scheduler


async def python_environment(
    scheduler: Scheduler,
    requirements: Iterable[str] | Path,
    *,
    python: StrPath = "python3",
    setup: str | Sequence[str] | None = None,
) -> PurePosixPath:
    """The absolute path of an interpreter on the cluster that has these packages."""
    raise NotImplementedError


async def ensure_environment(
    scheduler: Scheduler, requirements: Requirements, python: str, setup: str | None
) -> PurePosixPath:
    """As `python_environment`, with checked arguments, for programs that send pickles.

    It also raises `SetupError`, before it builds, if `python` has another minor version than this program's.
    """
    raise NotImplementedError

"""What stands behind a `Scheduler`, as interfaces. `engine/backend.py` implements them for real clusters."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import attrs

from cerulean_async.jobs import JobDescription, JobInfo, JobSpec, JobStatus
from cerulean_async.terminals import Terminal

T = TypeVar("T")

ABANDONED_AFTER = 3600
"""After so many idle seconds, `prune` takes a map's folder for abandoned. A running map touches it far more often."""


@attrs.frozen
class Settings:
    """The checked arguments of a `Scheduler`, which explains them."""

    prefix: str
    state_directory: str
    poll_interval: float
    command_timeout: float
    submit_timeout: float
    grace_period: float


@attrs.frozen(kw_only=True)
class ClusterInfo:
    """What a scheduler found when it connected."""

    scheduler: str
    """As in a URL, such as `slurm`."""
    version: str
    cluster: str
    """The scheduler's own name for the cluster."""
    host: str
    home: str
    state_directory: str
    """As an absolute path."""


class CleanUps(Protocol):
    """Takes back what cancelled calls have left. No caller's cancellation stops it, and closing waits for it."""

    @property
    def closed(self) -> bool:
        """Whether the scheduler has been closed, so that a clean-up would open a connection that nobody closes."""

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a clean-up in a task of its own."""

    def cancel_jobs(
        self, key: str, positions: Iterable[int] = (0,), unfinished: Sequence[str | None] = ()
    ) -> asyncio.Task[list[str]]:
        """Cancel the jobs at these positions of a submit, even if it is under way. The task's result is their ids.

        `unfinished` has the ids of the jobs that the caller was still waiting for, with `None` for an unknown one.
        They are cancelled even if their record cannot be read.
        """

    def cancel_on_close(self, key: str, positions: Iterable[int]) -> None:
        """Have these jobs cancelled when the scheduler closes. A loop that shuts down leaves callers no time to."""

    def keep_on_close(self, key: str) -> None:
        """Undo `cancel_on_close`."""

    async def remove_map_folder(self, name: str) -> None:
        """Remove a folder below `functions/` in the state directory."""


class PoolSupport(Protocol):
    """What a `FunctionPool` needs of a scheduler, besides its public methods."""

    settings: Settings

    def check(self, description: JobDescription) -> JobSpec:
        """A frozen copy of the description. It raises `InvalidInputError` for what this scheduler cannot honour."""

    def clean_ups(self) -> CleanUps:
        """Those of the running event loop."""


class Backend(PoolSupport, Protocol):
    """Does the work of a `Scheduler`, which checks the arguments and documents each method.

    A `key` of `None` means that the caller gave none, so that a call which is cancelled must cancel its jobs.
    """

    closes_terminal: bool
    """Whether `aclose` closes the terminal too, as it does if `connect` made it."""
    terminal: Terminal
    where: str
    """The cluster, as a `repr` names it."""

    async def aclose(self) -> None: ...

    def supports(self, field: str) -> bool: ...

    async def describe(self) -> ClusterInfo: ...

    async def submit(self, spec: JobSpec, key: str | None) -> str: ...

    async def submit_many(self, specs: Sequence[JobSpec], key: str | None, max_running: int | None) -> list[str]: ...

    async def run(self, spec: JobSpec, key: str | None) -> JobInfo: ...

    async def find(self, key: str) -> JobInfo | None: ...

    async def get_status(self, job_id: str) -> JobStatus: ...

    async def get_exit_code(self, job_id: str) -> int | None: ...

    async def get_info(self, job_id: str) -> JobInfo: ...

    async def wait(self, job_id: str) -> JobInfo: ...

    def as_completed(self, job_ids: Sequence[str]) -> AsyncGenerator[JobInfo, None]: ...

    def follow(self, job_id: str, stream: str, offset: int, errors: str) -> AsyncGenerator[str, None]: ...

    async def cancel(self, job_id: str) -> None: ...

    async def withdraw(self, job_id: str) -> bool: ...

    async def list_jobs(self) -> list[JobInfo]: ...

    async def forget(self, job_id: str) -> bool: ...

    async def prune(self, age: float) -> list[str]: ...

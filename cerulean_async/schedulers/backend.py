"""What stands behind a `Scheduler`, as interfaces. `engine/backend.py` implements them for real clusters."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import attrs

from cerulean_async.jobs import BatchScript, JobDescription, JobInfo, JobSpec, JobStatus, QueueInfo
from cerulean_async.terminals import CommandResult, Terminal

T = TypeVar("T")

ABANDONED_AFTER = 3600
"""After so many idle seconds, `prune` takes a map's folder for abandoned. A running map touches it far more often."""

ReportProgress = Callable[[int, int], Awaitable[None]]
"""It is told how many records `prune` has gone through, and their total."""


@attrs.frozen
class Settings:
    """The checked arguments of a `Scheduler`, which explains them."""

    prefix: str
    state_directory: str
    poll_interval: float
    command_timeout: float
    submit_timeout: float
    grace_period: float
    job_defaults: Mapping[str, Any] = attrs.Factory(dict)


@attrs.frozen(kw_only=True)
class ClusterInfo:
    """What a scheduler found when it connected."""

    __module__ = "cerulean_async.schedulers.scheduler"  # Stored pickles and keys name it so.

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
    """What a `FunctionPool` or a `DaskCluster` needs of a scheduler, besides its public methods."""

    settings: Settings
    transfers_files: bool
    """Whether jobs see only their `input_files`, and neither the state directory nor their working directory."""

    def check(self, description: JobDescription) -> JobSpec:
        """A frozen copy of the description. It raises `InvalidInputError` for what this scheduler cannot honour."""

    def queue_name(self, spec: JobSpec) -> str | None:
        """The queue that a checked job asks for, also by a native option."""

    def clean_ups(self) -> CleanUps:
        """Those of the running event loop."""

    def cancel_script(self, job_ids: Sequence[str]) -> str:
        """Bash with which a job can try to take these out of the queue. The scheduler must have connected."""


class Backend(PoolSupport, Protocol):
    """Does the work of a `Scheduler`, which has checked the arguments.

    A `key` of `None` means that the caller gave none, so that a call which is cancelled must cancel its jobs.
    """

    closes_terminal: bool
    """Whether `aclose` closes the terminal too, as it does if `connect` made it."""
    terminal: Terminal
    where: str
    """The cluster, as a `repr` names it."""

    async def aclose(self) -> None:
        """Stop all background work. The backend can be used again afterwards."""

    def supports(self, name: str) -> bool:
        """Whether it can honour this, which is known to be a field of `JobDescription` or a method of `Scheduler`."""

    async def describe(self) -> ClusterInfo:
        """Connect if need be, and say what is there."""

    async def submit(self, spec: JobSpec, key: str | None) -> str:
        """Return the id of the key's job, which is made only if there is none."""

    async def submit_many(self, specs: Sequence[JobSpec], key: str | None, max_running: int | None) -> list[str]:
        """Return an id for each job, in order. There is at least one."""

    async def submit_script(self, script: BatchScript, key: str | None) -> list[str]:
        """Return the id of the script's job, or one for each task of its array."""

    async def run(self, spec: JobSpec, key: str | None) -> JobInfo:
        """Submit the job, and wait for its end."""

    async def find(self, key: str) -> JobInfo | None:
        """Return the key's first job that has not been forgotten."""

    async def get_status(self, job_id: str) -> JobStatus:
        """Return the status alone, which can be cheaper than `get_info`. An unknown id raises `UnknownJobError`."""

    async def get_exit_code(self, job_id: str) -> int | None:
        """Return the exit code alone, at the cost of `get_status`."""

    async def get_info(self, job_id: str) -> JobInfo:
        """Return all that is known of the job."""

    async def wait(self, job_id: str) -> JobInfo:
        """Wait for the job's end, through outages and with no deadline. Cancelling the call leaves the job alone."""

    def as_completed(self, job_ids: Sequence[str]) -> AsyncGenerator[JobInfo, None]:
        """Yield each job as it ends. The caller closes the generator."""

    def watch(self, job_id: str) -> AsyncGenerator[JobInfo, None]:
        """Yield the job as it is now, and at each change of status or reason. The caller closes the generator."""

    def follow(self, job_id: str, stream: str, offset: int, errors: str) -> AsyncGenerator[str, None]:
        """Yield the job's output until it ends. The caller closes the generator."""

    async def cancel(self, job_id: str) -> None:
        """Ask for the job to be ended, without waiting for that."""

    async def withdraw(self, job_id: str) -> bool:
        """Cancel the job only if it has not started, and return whether it is now certain never to run."""

    async def hold(self, job_id: str) -> None:
        """Keep a waiting job from starting. It raises `JobStateError` for any other."""

    async def release(self, job_id: str) -> None:
        """Lift the user's hold, if the job has one."""

    async def signal(self, job_id: str, name: str) -> None:
        """Send a running job a signal, named as in `USR1`. It raises `JobStateError` for any other job."""

    async def list_jobs(self, active: bool, foreign: bool) -> list[JobInfo]:
        """Return the jobs on record, oldest first: all or the unfinished ones, without or with those of other tools."""

    async def queues(self) -> list[QueueInfo]:
        """Return the cluster's queues."""

    async def host_of(self, node: str) -> tuple[str, str]:
        """Return the name and the address of the host that the scheduler calls so."""

    async def native(self, command: str, arguments: Sequence[str], timeout: float | None) -> CommandResult:
        """Run bash code on the terminal, with the prefix in force."""

    async def forget(self, job_id: str) -> bool:
        """Remove the job's record and key, unless it or a child is unfinished. Return whether they were removed."""

    async def prune(self, age: float, report: ReportProgress) -> list[str]:
        """Forget what ended at least `age` seconds ago, and return the ids of those jobs."""

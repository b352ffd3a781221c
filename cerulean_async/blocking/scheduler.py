"""The blocking counterparts of `Scheduler` and `connect`."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from cerulean_async.blocking.files import RemotePath
from cerulean_async.blocking.terminal import BlockingTerminal
from cerulean_async.blocking.wrapping import (
    Wrapper,
    call,
    close,
    context_method,
    iterator_method,
    method,
    plain_method,
    with_async_prompt,
)
from cerulean_async.errors import WrongTypeError
from cerulean_async.jobs import StrPath
from cerulean_async.schedulers import urls
from cerulean_async.schedulers.scheduler import Scheduler


class BlockingScheduler(Wrapper[Scheduler]):
    """A `Scheduler` whose calls block, for any number of threads.

    `connect` makes one. The constructor takes any other scheduler, such as a `FakeScheduler`.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        if not isinstance(scheduler, Scheduler):
            raise WrongTypeError("scheduler", "a Scheduler", scheduler)
        self._inner = scheduler

    @functools.cached_property
    def terminal(self) -> BlockingTerminal:
        return BlockingTerminal(self._inner.terminal)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop all that runs in the background. Jobs go on, and a later call connects again."""
        close(self._inner.aclose)

    def submit_script(
        self,
        script: Path | RemotePath,
        arguments: Iterable[object] = (),
        *,
        working_directory: StrPath | None = None,
        key: str | None = None,
    ) -> list[str]:
        """Submit a batch script as the scheduler's own command would, and return its id, or one for each array task."""
        return call(self._inner.submit_script, script, arguments, working_directory=working_directory, key=key)

    supports = plain_method(Scheduler.supports)
    describe = method(Scheduler.describe)
    submit = method(Scheduler.submit)
    submit_many = method(Scheduler.submit_many)
    run = method(Scheduler.run)
    find = method(Scheduler.find)
    get_status = method(Scheduler.get_status)
    get_exit_code = method(Scheduler.get_exit_code)
    get_info = method(Scheduler.get_info)
    wait = method(Scheduler.wait)
    as_completed = iterator_method(Scheduler.as_completed)
    watch = iterator_method(Scheduler.watch)
    follow = iterator_method(Scheduler.follow)
    cancel = method(Scheduler.cancel)
    withdraw = method(Scheduler.withdraw)
    hold = method(Scheduler.hold)
    release = method(Scheduler.release)
    signal = method(Scheduler.signal)
    forward = context_method(Scheduler.forward)
    list_jobs = method(Scheduler.list_jobs)
    queues = method(Scheduler.queues)
    native = method(Scheduler.native)
    forget = method(Scheduler.forget)
    prune = method(Scheduler.prune)


def connect(
    url: str | None = None,
    *,
    prefix: str | None = None,
    ssh_config: StrPath | None = None,
    state_directory: StrPath | None = None,
    **options: Any,
) -> BlockingScheduler:
    """Like `cerulean_async.connect`, but the scheduler's calls block, and `prompt` may be a plain function."""
    options = with_async_prompt(options)
    return BlockingScheduler(
        urls.connect(url, prefix=prefix, ssh_config=ssh_config, state_directory=state_directory, **options)
    )

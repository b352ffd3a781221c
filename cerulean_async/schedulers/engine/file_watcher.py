"""Learning that the journal or a job's output has grown, from one request that waits on the login node.

What it reports is only a hint of when to look. shell/login/watch_files.sh is the other half.
"""

import asyncio
import contextlib
import math
import secrets
from collections.abc import Callable, Iterator

import attrs

from cerulean_async.concurrency import Backoff, clock
from cerulean_async.errors import TRANSIENT_ERRORS, SchedulerUnavailableError
from cerulean_async.log import log
from cerulean_async.schedulers.dialects import Reply
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals import LongRequest, join, skipping_dead_shells

_DURATION = 300  # A request ends by itself after this long, so that none outlives a client that has vanished.
_RESTART_PAUSE = 0.25  # So long lies between the starts of two requests, at least.
_LONGEST_OUTAGE_PAUSE = 10
_FILES_AT_FULL_SPEED = 60  # More files are looked at less often, so that the cost to the login node stays the same.
_ABSENT = -1


@attrs.define(eq=False)
class WatchedFile:
    """One follower's interest in the size of a file."""

    changed: asyncio.Event = attrs.Factory(asyncio.Event)
    """It is set when the size first becomes known, and at each change. The follower clears it before it reads."""
    path: str | None = None
    size: int | None = None

    @property
    def has_content(self) -> bool:
        return self.size is not None and self.size > 0


class FileWatcher:
    """Keeps the request going for as long as there are waiters. It starts another whenever one has ended."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._journal_offset = 0
        self._journal_lines: list[str] = []
        self._files: set[WatchedFile] = set()
        self._sizes: dict[str, int | None] = {}
        """The paths that the current request looks at. Their sizes are `None` until its first report."""
        self._task: asyncio.Task[None] | None = None
        self._is_needed = asyncio.Event()
        self._request: LongRequest | None = None
        self._started_at = 0.0
        self._restart: asyncio.TimerHandle | None = None

    async def start(self, on_news: Callable[[], object]) -> None:
        """Find the journal's end. `on_news` is called when lines have come after that, or the watching has failed.

        No request is made before `keep_watching` or `watch`, as many a wait is for a job that has ended already.
        """
        trip = await self._connection.ask_files("cr_find_journal_end", functions=shell_code("login/journal.sh"))
        self._take_journal(trip.replies[0].stdout)
        self._task = self._connection.tasks.start(self._watch(on_news), expected=Exception)
        self._task.add_done_callback(lambda _: on_news())

    @property
    def started(self) -> bool:
        return self._task is not None

    def keep_watching(self) -> None:
        """Have the request made. This raises the error that has ended the watching, which is never a transient one."""
        self._is_needed.set()
        if self._task and self._task.done():
            self._task.result()

    def take_journal_lines(self) -> list[str]:
        """The lines that have come since the last call."""
        lines, self._journal_lines = self._journal_lines, []
        return lines

    def stop(self) -> None:
        """The request ends in the background, so that its shell can be used again."""
        task, self._task = self._task, None
        if self._request:
            self._request.stop()
        elif task:
            task.cancel()
        self._end_request()
        self._is_needed.clear()
        self._journal_lines = []

    @contextlib.contextmanager
    def new_file(self) -> Iterator[WatchedFile]:
        """One for `watch`. Afterwards, the current request goes on looking at its path, as a new one costs more."""
        self._files.add(file := WatchedFile())
        try:
            yield file
        finally:
            self._files.discard(file)

    def watch(self, file: WatchedFile, path: str) -> None:
        """Have `file.changed` set by changes of `path`, in place of any earlier one."""
        if file.path == path:
            return
        self._is_needed.set()
        file.path = path
        file.size = self._sizes.get(path)
        if file.size is not None:
            file.changed.set()
        elif path not in self._sizes and self._request and not self._restart:
            # Each new request looks at all files, so followers that come one by one must share it.
            due = self._started_at + _RESTART_PAUSE * self._slowness()
            self._restart = asyncio.get_running_loop().call_at(due, self._request.stop)

    def _slowness(self) -> int:
        return math.ceil(len(self._sizes) / _FILES_AT_FULL_SPEED)

    def _end_request(self) -> None:
        if self._restart:
            self._restart.cancel()
        self._request = self._restart = None
        self._sizes = {}

    async def _watch(self, on_news: Callable[[], object]) -> None:
        await self._is_needed.wait()
        outage_pauses = Backoff(0.5, min(self._connection.settings.poll_interval, _LONGEST_OUTAGE_PAUSE))
        while self._task is asyncio.current_task():
            began = clock.now()
            try:
                await skipping_dead_shells(lambda: self._run_request(on_news))
                pause = began + _RESTART_PAUSE - clock.now()
            except TRANSIENT_ERRORS as error:
                log.warning("Still waiting for news of jobs: %s", error)
                if clock.now() - began > _LONGEST_OUTAGE_PAUSE:
                    outage_pauses.reset()
                pause = outage_pauses.next()
            if self._task is asyncio.current_task():
                await asyncio.sleep(pause)

    async def _run_request(self, on_news: Callable[[], object]) -> None:
        if self._task is not asyncio.current_task():
            return
        self._started_at = clock.now()
        self._sizes = dict.fromkeys(sorted({file.path for file in self._files if file.path}))
        mark = secrets.token_hex(8)
        command = f"cr_watch_files {mark} {self._journal_offset} {_DURATION} {self._slowness()} {join(self._sizes)}"
        functions = shell_code("login/journal.sh", "login/watch_files.sh")
        self._request = request = self._connection.wait_on_files(command, functions=functions, duration=_DURATION)
        unread = bytearray()

        def on_output(output: bytes) -> None:
            if self._request is not request:
                return
            unread.extend(output)
            *reports, unread[:] = unread.split(f"\n{mark}\n".encode())
            for report in reports:
                self._take_report(report.decode(errors="surrogateescape"))
            if self._journal_lines:
                on_news()

        try:
            exit_code, errors = await request.run(on_output)
        finally:
            if self._request is request:
                self._end_request()
        if exit_code:
            words = Reply(exit_code, "", errors.decode(errors="replace")).words
            raise SchedulerUnavailableError(f"a request that waited for news of jobs broke off ({words})")

    def _take_report(self, report: str) -> None:
        kind, _, text = report.partition("\n")
        if kind == "journal":
            self._take_journal(text)
        else:
            self._take_sizes(text)

    def _take_journal(self, text: str) -> None:
        size, *lines = text.split("\n")
        if size.isdecimal():
            self._journal_offset = int(size)
        self._journal_lines += filter(None, lines)

    def _take_sizes(self, text: str) -> None:
        lines = (line.lstrip().partition(" ") for line in text.split("\n"))
        found = {path: int(size) for size, _, path in lines if size.isdecimal()}
        self._sizes = {path: found.get(path, _ABSENT) for path in self._sizes}
        for file in self._files:
            size = self._sizes.get(file.path or "")
            if size is not None and size != file.size:
                file.size = size
                file.changed.set()

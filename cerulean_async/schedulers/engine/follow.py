"""Reading output as jobs write it. A follower gets all of it, or an error."""

import asyncio
import codecs
import enum
from collections.abc import AsyncGenerator, Awaitable, Sequence

from cerulean_async.concurrency import Backoff, Batcher, clock, retry
from cerulean_async.errors import TRANSIENT_ERRORS, InvalidInputError, RecordError
from cerulean_async.log import log
from cerulean_async.schedulers.dialects import JobId, Reply
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.file_watcher import FileWatcher, WatchedFile
from cerulean_async.schedulers.engine.record import UNREADABLE_TIMEOUT, TaskEntry, UnreadableRecordError
from cerulean_async.schedulers.engine.status import JobRef, Observation, StatusReader
from cerulean_async.schedulers.engine.wait import Waiter
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals import encode, quote

_MAX_BYTES_PER_READ = 2**20
_MAX_BYTES_PER_TRIP = 8 * 2**20
_READS_PER_TRIP = 500
_OVERLAP = 256  # So many bytes are read again each time. If they have changed, the file was truncated or replaced.
_INTERVAL = 0.25  # Followers read at multiples of this on the clock, so that they share round trips.


class _ReadResult(enum.IntEnum):
    """The exit codes of follow.sh. With any other, the read broke off, and what it printed may be only a part."""

    AT_END = 0
    NOT_OPENED = 10
    ABSENT = 11
    UNREADABLE = 12
    NOT_A_FILE = 13
    FORGOTTEN = 14


class MissingOutputError(RecordError, FileNotFoundError):
    """The file that a job wrote its output to has gone."""


class UnreadableOutputError(RecordError, PermissionError):
    """The file that a job writes its output to may not be read."""


class _OutputFile:
    """One follower's place in a task's output file."""

    def __init__(self, entry: TaskEntry, stream: str, offset: int, grace_period: float) -> None:
        self._name = entry.name
        self._stream = stream
        self._offset = offset
        self._grace_period = grace_period
        self.path = entry.output(stream)
        self.opened = entry.events.opened
        self.complete = False
        self._at_rest = False
        # Before the output is opened, the first sign of a start is in the events, unless those come only at the end.
        has_live_events = not entry.record.header.transfers_files
        self._events = f"{entry.folder}/{entry.task}.events" if has_live_events else None
        self._last_bytes = b""
        self._deadline: float | None = None

    def update(self, entry: TaskEntry) -> None:
        """Take the path from a newer entry. It can hold the job's node or id, which are known once it has started."""
        path = entry.output(self._stream)
        if self.path and path != self.path:
            self._start_again()
        self.path = path
        self.opened = self.opened or entry.events.opened

    def command(self, size: int) -> str:
        """The call of follow.sh that reads up to `size` new bytes."""
        tag, task = self._name
        overlap = len(self._last_bytes)
        stage = "opened" if self.opened else "-"
        start = self._offset - overlap + 1
        return f"cr_follow {tag} {task} {stage} {quote(self.path or '')} {start} {overlap + size}"

    def file_to_await(self) -> str | None:
        """The file whose size must change before another read can bring anything, if the last read shows that."""
        path = self.path if self.opened else self._events or self.path
        return path if self._at_rest and path and "\n" not in path else None  # Sizes are reported by line.

    def read_has_failed(self) -> None:
        self._at_rest = False

    def take(self, reply: Reply, *, job_is_over: bool) -> bytes:
        """The new bytes of a read."""
        self._at_rest = False
        match reply.exit_code:
            case _ReadResult.NOT_OPENED:
                self._at_rest = True
                self.complete = job_is_over
            case _ReadResult.ABSENT:
                self.opened = True
                if job_is_over and self._has_failed_for(self._grace_period):  # NFS may not show it yet.
                    raise MissingOutputError(f"the job has ended, and its output file {self.path} is missing")
            case _ReadResult.UNREADABLE:
                raise UnreadableOutputError(f"the job's output file {self.path} cannot be read; mend its permissions")
            case _ReadResult.NOT_A_FILE:
                raise RecordError(f"the job's output {self.path} is not a regular file, so it cannot be followed")
            case _ReadResult.FORGOTTEN:
                raise MissingOutputError(f"the job was forgotten before all of its output {self.path} was read")
            case _:
                return self._take_bytes(reply, job_is_over)
        return b""

    def _take_bytes(self, reply: Reply, job_is_over: bool) -> bytes:
        data = encode(reply.stdout)
        at_end = reply.exit_code == _ReadResult.AT_END
        self.opened = self.opened or at_end or bool(data)
        if data.startswith(self._last_bytes) and (new := data[len(self._last_bytes) :]):
            self._offset += len(new)
            self._last_bytes = data[-_OVERLAP:]
            self._deadline = None
            return new
        if at_end and data == self._last_bytes:
            self._at_rest = True
            self.complete = job_is_over
            self._deadline = None
        elif at_end or not self._last_bytes.startswith(data):
            log.warning("Reading %s afresh, as it was truncated", self.path)
            self._start_again()
        elif self._has_failed_for(UNREADABLE_TIMEOUT):
            raise RecordError(f"the job's output file {self.path} cannot be read ({reply.words})")
        else:
            log.warning("Still following %s: %s", self.path, reply.words)
        return b""

    def _start_again(self) -> None:
        self._offset = 0
        self._last_bytes = b""

    def _has_failed_for(self, seconds: float) -> bool:
        """Whether reads have been failing for so long."""
        self._deadline = self._deadline or clock.now() + seconds
        return clock.now() > self._deadline


class Follower:
    """Serves every `follow` of one engine, with shared reads."""

    def __init__(self, connection: Connection, status: StatusReader, waiter: Waiter, files: FileWatcher) -> None:
        self._connection = connection
        self._status = status
        self._waiter = waiter
        self._files = files
        self._reads: Batcher[_OutputFile, Reply] = Batcher(self._connection.tasks, self._read, capacity=_READS_PER_TRIP)

    async def follow(self, job: JobId, stream: str, offset: int, errors: str) -> AsyncGenerator[str, None]:
        entry = await self._entry(JobRef(job))
        ref = JobRef(job, entry.record.tag)
        output = _OutputFile(entry, stream, offset, self._connection.settings.grace_period)
        decoder = codecs.getincrementaldecoder("utf-8")(errors)
        pauses = Backoff(_INTERVAL, 4 * _INTERVAL, jitter=0)
        with self._waiter.watch(ref) as ended, self._files.new_file() as watched:
            ended.add_done_callback(lambda _: watched.changed.set())
            while True:
                watched.changed.clear()
                # The ending is taken before the read. If the job was over by then, nothing can follow that read.
                ending = ended.result() if ended.done() else None
                data = await self._next_bytes(output, ref, ending)
                if output.complete:
                    break
                if data:
                    pauses.reset()
                    if text := decoder.decode(data):
                        yield text
                    if ending or len(data) >= _MAX_BYTES_PER_TRIP // _READS_PER_TRIP:
                        continue  # There may be more at once.
                elif not ending and await self._wait_for_change(output, watched):
                    continue
                pause = pauses.next()
                pause -= clock.now() % pause
                if ended.done():
                    await asyncio.sleep(pause)
                else:
                    await asyncio.wait([ended], timeout=pause)
        if text := decoder.decode(b"", final=True):
            yield text

    async def _wait_for_change(self, output: _OutputFile, watched: WatchedFile) -> bool:
        """Wait until there may be more to read, or the job has ended. It is false if only another read can tell."""
        path = output.file_to_await()
        if not path:
            return False
        self._files.watch(watched, path)
        if watched.has_content and not output.opened:  # The job is starting, which takes more than one file to see.
            return False
        await watched.changed.wait()
        return True

    async def _next_bytes(self, output: _OutputFile, ref: JobRef, ending: Observation | None) -> bytes:
        if ending and ending.entry:
            output.update(ending.entry)
        elif output.opened and not output.path:
            output.update(await self._entry(ref))
        try:
            reply = await self._reads.call(output)
        except TRANSIENT_ERRORS as error:
            log.warning("Still following %s: %s", output.path, error)
            output.read_has_failed()
            return b""
        return output.take(reply, job_is_over=ending is not None)

    async def _entry(self, ref: JobRef) -> TaskEntry:
        def observe() -> Awaitable[Observation]:
            return retry(lambda: self._status.observe(ref, certain=False))

        entry = (await retry(observe, UNREADABLE_TIMEOUT, on=(UnreadableRecordError,))).entry
        if not entry:
            raise InvalidInputError("job_id", "the job has no record, so where its output goes is not known")
        return entry

    async def _read(self, outputs: list[_OutputFile]) -> Sequence[Reply]:
        size = min(_MAX_BYTES_PER_READ, _MAX_BYTES_PER_TRIP // len(outputs))
        commands = [output.command(size) for output in outputs]
        return (await self._connection.ask_files(*commands, functions=shell_code("logs.sh", "login/follow.sh"))).replies

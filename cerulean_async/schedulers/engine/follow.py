"""Reading output as jobs write it. A follower gets all of it, or an error."""

import asyncio
import codecs
import enum
import time
from collections.abc import AsyncGenerator, Awaitable, Sequence

from cerulean_async.concurrency.batching import Batcher
from cerulean_async.concurrency.retry import Backoff, retry
from cerulean_async.errors import TRANSIENT_ERRORS, InvalidInputError, RecordError
from cerulean_async.log import log
from cerulean_async.schedulers.dialects.base import JobId, Reply
from cerulean_async.schedulers.engine.record.format import TaskRecord
from cerulean_async.schedulers.engine.record.store import UNREADABLE_TIMEOUT, UnreadableRecordError
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation
from cerulean_async.schedulers.engine.status.reader import StatusReader
from cerulean_async.schedulers.engine.wait import Waiter
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals.quoting import encode, quote

_MAX_READ, _MAX_TRIP, _READS_PER_TRIP = 2**20, 8 * 2**20, 500
_OVERLAP = 256  # So many bytes are read again each time. If they have changed, the file was truncated or replaced.
_BEAT = 0.25  # Followers read on the beat, and so share round trips.


class _Exit(enum.IntEnum):
    """Of follow.sh. With any other code the read broke off, and what it printed may be only a part."""

    AT_END = 0
    NOT_OPENED = 10
    ABSENT = 11
    UNREADABLE = 12
    NOT_A_FILE = 13
    FORGOTTEN = 14


class MissingOutputError(RecordError, FileNotFoundError):
    pass


class UnreadableOutputError(RecordError, PermissionError):
    pass


class _Output:
    """One follower's place in a task's output file."""

    def __init__(self, entry: TaskRecord, stream: str, offset: int, grace_period: float) -> None:
        self._name, self._stream, self._offset, self._grace_period = entry.name, stream, offset, grace_period
        self.path, self.opened = entry.output(stream), entry.events.opened
        self.complete = False
        self._last_bytes = b""
        self._deadline: float | None = None

    def update(self, entry: TaskRecord) -> None:
        """The file's name can hold the job's node or id, which are known only once it has started."""
        path = entry.output(self._stream)
        if self.path and path != self.path:
            self._start_afresh()
        self.path, self.opened = path, self.opened or entry.events.opened

    def command(self, size: int) -> str:
        (tag, task), overlap = self._name, len(self._last_bytes)
        stage, start = "opened" if self.opened else "-", self._offset - overlap + 1
        return f"cr_follow {tag} {task} {stage} {quote(self.path or '')} {start} {overlap + size}"

    def take(self, reply: Reply, *, job_is_over: bool) -> bytes:
        """The new bytes of a read."""
        match reply.exit_code:
            case _Exit.NOT_OPENED:
                self.complete = job_is_over
            case _Exit.ABSENT:
                self.opened = True
                if job_is_over and self._has_lasted(self._grace_period):  # NFS may not show it yet.
                    raise MissingOutputError(f"the job has ended, and its output file {self.path} is missing")
            case _Exit.UNREADABLE:
                raise UnreadableOutputError(f"the job's output file {self.path} cannot be read; mend its permissions")
            case _Exit.NOT_A_FILE:
                raise RecordError(f"the job's output {self.path} is not a regular file, so it cannot be followed")
            case _Exit.FORGOTTEN:
                raise MissingOutputError(f"the job was forgotten before all of its output {self.path} was read")
            case _:
                return self._take_bytes(reply, job_is_over)
        return b""

    def _take_bytes(self, reply: Reply, job_is_over: bool) -> bytes:
        data, at_end = encode(reply.stdout), reply.exit_code == _Exit.AT_END
        self.opened = self.opened or at_end or bool(data)
        if data.startswith(self._last_bytes) and (new := data[len(self._last_bytes) :]):
            self._offset, self._last_bytes, self._deadline = self._offset + len(new), data[-_OVERLAP:], None
            return new
        if at_end and data == self._last_bytes:
            self.complete, self._deadline = job_is_over, None
        elif at_end or not self._last_bytes.startswith(data):
            log.warning("Reading %s afresh, as it was truncated", self.path)
            self._start_afresh()
        elif self._has_lasted(UNREADABLE_TIMEOUT):
            raise RecordError(f"the job's output file {self.path} cannot be read ({reply.words})")
        else:
            log.warning("Still following %s: %s", self.path, reply.words)
        return b""

    def _start_afresh(self) -> None:
        self._offset, self._last_bytes = 0, b""

    def _has_lasted(self, seconds: float) -> bool:
        """Whether reads have been failing for so long."""
        self._deadline = self._deadline or time.monotonic() + seconds
        return time.monotonic() > self._deadline


class Follower:
    def __init__(self, surveyor: StatusReader, watcher: Waiter) -> None:
        self._surveyor, self._watcher, self._cluster = surveyor, watcher, surveyor.cluster
        self._reads: Batcher[_Output, Reply] = Batcher(self._cluster.tasks, self._read, capacity=_READS_PER_TRIP)

    async def follow(self, job: JobId, stream: str, offset: int, errors: str = "replace") -> AsyncGenerator[str, None]:
        entry = await self._entry(JobRef(job))
        target = JobRef(job, entry.record.tag)
        output = _Output(entry, stream, offset, self._cluster.settings.grace_period)
        decoder, pauses = codecs.getincrementaldecoder("utf-8")(errors), Backoff(_BEAT, 4 * _BEAT, jitter=0)
        with self._watcher.watch(target) as ended:
            while True:
                # Noted before the read, so that nothing can come after it.
                ending = ended.result() if ended.done() else None
                data = await self._next_bytes(output, target, ending)
                if output.complete:
                    break
                if data:
                    pauses.reset()
                    if text := decoder.decode(data):
                        yield text
                    if ending or len(data) >= _MAX_TRIP // _READS_PER_TRIP:
                        continue
                pause = pauses.next()
                pause -= time.monotonic() % pause
                await (asyncio.sleep(pause) if ended.done() else asyncio.wait([ended], timeout=pause))
        if text := decoder.decode(b"", final=True):
            yield text

    async def _next_bytes(self, output: _Output, target: JobRef, ending: Observation | None) -> bytes:
        if ending and ending.entry:
            output.update(ending.entry)
        elif output.opened and not output.path:
            output.update(await self._entry(target))
        try:
            reply = await self._reads.call(output)
        except TRANSIENT_ERRORS as error:
            log.warning("Still following %s: %s", output.path, error)
            return b""
        return output.take(reply, job_is_over=ending is not None)

    async def _entry(self, target: JobRef) -> TaskRecord:
        def look() -> Awaitable[Observation]:
            return retry(lambda: self._surveyor.look(target, certain=False))

        entry = (await retry(look, UNREADABLE_TIMEOUT, on=(UnreadableRecordError,))).entry
        if not entry:
            raise InvalidInputError("job_id", "the job has no record, so where its output goes is not known")
        return entry

    async def _read(self, outputs: list[_Output]) -> Sequence[Reply]:
        size = min(_MAX_READ, _MAX_TRIP // len(outputs))
        commands = [output.command(size) for output in outputs]
        return (await self._cluster.ask_files(*commands, functions=shell_code("logs.sh", "login/follow.sh"))).replies

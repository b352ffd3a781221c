"""Reading output as jobs write it."""

import asyncio
import codecs
import time
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

from cerulean_async.concurrency import Backoff
from cerulean_async.errors import TRANSIENT_ERRORS, InvalidInputError, RecordError
from cerulean_async.schedulers.dialects.base import JobId
from cerulean_async.schedulers.engine.batcher import Batcher
from cerulean_async.schedulers.engine.cluster import log
from cerulean_async.schedulers.engine.patience import patiently
from cerulean_async.schedulers.engine.sighting import Target
from cerulean_async.schedulers.engine.store import Entry
from cerulean_async.schedulers.engine.survey import Surveyor
from cerulean_async.schedulers.engine.watcher import Watcher
from cerulean_async.terminals.quoting import encode, quote

_MAX_READ, _MAX_TRIP = 2**20, 8 * 2**20
_BEAT = 0.25  # Followers read on the beat, and so share round trips.
_NOT_OPENED, _ABSENT, _UNREADABLE = _MISHAPS = 3, 4, 5


class _Read(NamedTuple):
    entry: Entry
    path: str
    offset: int


class MissingOutputError(RecordError, FileNotFoundError):
    pass


class UnreadableOutputError(RecordError, PermissionError):
    pass


class Follower:
    def __init__(self, surveyor: Surveyor, watcher: Watcher) -> None:
        self._surveyor, self._watcher, self._cluster = surveyor, watcher, surveyor.cluster
        self._reads: Batcher[_Read, bytes | int] = Batcher(self._cluster.tasks, self._read, capacity=500)

    async def follow(self, job: JobId, stream: str, offset: int, errors: str = "replace") -> AsyncGenerator[str, None]:
        entry = await self._entry(job)
        path, decoder = entry.output(stream), codecs.getincrementaldecoder("utf-8")(errors)
        pauses, absent_until = Backoff(_BEAT, 4 * _BEAT), None
        with self._watcher.watching(Target(job, entry.record.tag)) as ended:
            while True:
                over = ended.done() and ended.result()  # Noted before the read, so that nothing can come after it.
                try:
                    data = await self._reads.call(_Read(entry, path, offset))
                except TRANSIENT_ERRORS as error:
                    log.warning("Still following %s: %s", path, error)
                    data, over = b"", False
                if isinstance(data, bytes) and data:
                    offset += len(data)
                    pauses.reset()
                    if text := decoder.decode(data):
                        yield text
                    if over or len(data) >= _MAX_TRIP // 500:
                        continue
                elif data == _UNREADABLE:
                    raise UnreadableOutputError(f"the job's output file {path} cannot be read; mend its permissions")
                elif over and data == _ABSENT:  # NFS may not show it yet.
                    absent_until = absent_until or time.monotonic() + self._cluster.settings.grace_period
                    if time.monotonic() > absent_until:
                        raise MissingOutputError(f"the job has ended, and its output file {path} is missing")
                elif over:
                    break
                pause = pauses.next()
                pause -= time.monotonic() % pause
                await (asyncio.sleep(pause) if ended.done() else asyncio.wait([ended], timeout=pause))
        if text := decoder.decode(b"", final=True):
            yield text

    async def _entry(self, job: JobId) -> Entry:
        entry = (await patiently(lambda: self._surveyor.look(Target(job)))).entry
        if not entry:
            raise InvalidInputError("job_id", "the job has no record, so where its output goes is not known")
        return entry

    async def _read(self, reads: list[_Read]) -> Sequence[bytes | int]:
        size = min(_MAX_READ, _MAX_TRIP // len(reads))
        # Until the job has opened it, the file may be one that an earlier job left.
        commands = [
            f'[[ $(<"$cr_root/jobs/{entry.record.tag}/{entry.task}.events") == *opened* ]] || exit {_NOT_OPENED}\n'
            f"[[ -e {quote(path)} ]] || exit {_ABSENT}\n"
            f"[[ -r {quote(path)} ]] || exit {_UNREADABLE}\n"
            f"tail -c +{offset + 1} {quote(path)} | head -c {size}"
            for entry, path, offset in reads
        ]
        replies = (await self._cluster.ask_files(*commands)).replies
        return [reply.exit_code if reply.exit_code in _MISHAPS else encode(reply.stdout) for reply in replies]

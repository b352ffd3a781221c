"""Open the database: for anyone to read, or for its one owner to change without blocking the event loop."""

import asyncio
import contextlib
import hashlib
import os
import socket
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import filelock

from cerulean_async.campaigns.errors import CampaignBusyError, CampaignStateError
from cerulean_async.campaigns.state import paths, schema
from cerulean_async.concurrency import Batcher, OwnedTasks

P = ParamSpec("P")
T = TypeVar("T")

_LOCK_TIMEOUT = 1  # This outlasts a status query, which takes the lock for an instant to see whether it is free.


def read(path: Path, query: Callable[Concatenate[sqlite3.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `query` on one consistent view of the database, whoever owns it. This blocks."""
    with _as_state_errors(path):
        if path.exists():
            with contextlib.closing(_connect(path)) as db:
                db.execute("BEGIN")
                if schema.has_tables(db, path):
                    if schema.version_of(db) == schema.VERSION:
                        return query(db, *args, **kwargs)
                    db.rollback()
                    with private_copy(path) as copy:  # Only the owner may migrate the file itself.
                        return query(copy, *args, **kwargs)
    raise CampaignStateError(f"the campaign has not been run yet: there is nothing in {path}")


@contextlib.contextmanager
def private_copy(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a copy in today's format, or an empty database if there is none. Changes to it are lost. This blocks."""
    with _as_state_errors(path), contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        copy.row_factory = sqlite3.Row
        if path.exists():
            with contextlib.closing(_connect(path)) as db:
                db.execute("BEGIN")
                if schema.has_tables(db, path):
                    db.backup(copy)
        if not schema.has_tables(copy, path):
            schema.create_tables(copy)
        schema.migrate(copy)
        yield copy


def is_disk_error(error: CampaignStateError) -> bool:
    """Whether the file could not be read or written, as opposed to something being wrong with what it says."""
    return isinstance(error.__cause__, sqlite3.Error | OSError)


class Database:
    """The owner's connection, which holds the lock from `open` until `aclose`.

    Calls run in order in one thread, and those that wait together share a commit. If that fails, it is made again in
    halves, so that a faulty call fails alone. Savepoints would not do: a full disk undoes the whole transaction, or
    shows only at the commit. So a call must do nothing but read and write the database.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.campaign_id = ""
        self.label = ""
        """Goes into job keys and log folders. It is the id plus a digest of the path, so a copied database differs."""
        self.is_new = False
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cerulean-database")
        self._opened = contextlib.ExitStack()
        self._tasks = OwnedTasks()
        self._batcher: Batcher[Callable[[], Any], Any] = Batcher(
            self._tasks, lambda calls: self._in_thread(self._commit, calls)
        )

    async def open(self, *, in_memory: bool = False) -> None:
        """With `in_memory` it opens a copy, and nothing is written to the disk. Call `aclose` even if this raises."""
        with _as_state_errors(self.path):
            await self._in_thread(self._open_copy if in_memory else self._open_file)

    async def aclose(self) -> None:
        await self._tasks.finish()
        closed = self._in_thread(self._opened.close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(closed)

    async def call(
        self, function: Callable[Concatenate[sqlite3.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return the result of `function` once its changes are on disk. It runs even if the caller is cancelled."""
        task = self._tasks.start(self._batcher.call(lambda: function(self._db, *args, **kwargs)), expected=Exception)
        await asyncio.wait([task])  # Awaiting the task itself would pass a cancellation on to it.
        with _as_state_errors(self.path):
            return cast(T, task.result())

    def _in_thread(self, work: Callable[..., T], *args: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *args)

    def _commit(self, calls: list[Callable[[], Any]]) -> list[Any]:
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                return [call() for call in calls]
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                raise
            # Another program has the lock, so all calls fail. Raising would retry them in halves, each waiting again.
            return [error] * len(calls)

    def _open_copy(self) -> None:
        self._db = self._opened.enter_context(private_copy(self.path))

    def _open_file(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._take_lock()
        if not self.path.exists():
            self.path.touch(mode=0o600)  # Unsettled submissions hold the tasks' environment.
        self._db = db = self._opened.enter_context(contextlib.closing(_connect(self.path)))
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA cache_size = -16000")  # 16 MB hold the indexes of a large campaign while it is planned.
        self.is_new = not schema.has_tables(db, self.path)
        if self.is_new:
            schema.create_tables(db)
        schema.migrate(db)
        if paths.cancel_request(self.path).exists():  # The cancel may have ended jobs without being able to note it.
            db.execute("UPDATE attempts SET cancelling = 1 WHERE outcome IS NULL")
            paths.cancel_request(self.path).unlink(missing_ok=True)
        db.execute("UPDATE campaign SET owner = ?", [_this_process()])
        self.campaign_id = db.execute("SELECT id FROM campaign").fetchone()[0]
        self.label = self.campaign_id + hashlib.sha256(bytes(self.path.resolve())).hexdigest()[:6]

    def _take_lock(self) -> None:
        try:
            self._opened.enter_context(paths.owner_lock(self.path).acquire(timeout=_LOCK_TIMEOUT))
        except filelock.Timeout:
            owner = read(self.path, lambda db: db.execute("SELECT owner FROM campaign").fetchone()[0])
            raise CampaignBusyError(
                f"the campaign is already being run by {owner}. Its status can be read meanwhile."
            ) from None


def _this_process() -> str:
    user = os.environ.get("USER") or f"user {os.getuid()}"
    return f"process {os.getpid()} of {user} on {socket.gethostname()}, since {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=60, isolation_level=None)
    connection.row_factory = sqlite3.Row
    return connection


@contextlib.contextmanager
def _as_state_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise CampaignStateError(f"cannot use the campaign's database {path}: {error}") from error

"""The campaign's SQLite file: its format, its one owner, and access that leaves the event loop free."""

import asyncio
import contextlib
import functools
import hashlib
import os
import secrets
import socket
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import filelock

from cerulean_async.campaigns.errors import CampaignBusyError, CampaignStateError

P = ParamSpec("P")
T = TypeVar("T")
_Waiting = tuple[Callable[[], Any], asyncio.Future[Any]]

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"Ceru")
_LOCK_PATIENCE = 1  # Outlasts a status query, which takes the lock for an instant to see whether it is free.


def state_file_for(campaign_file: Path) -> Path:
    return _beside(campaign_file.resolve(), ".db")


def cancel_request(path: Path) -> Path:
    """The file by which a cancel tells the owner, or else the next one. It is empty, and so fits on a full disk."""
    return _beside(path, ".cancel")


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _lock(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(_beside(path.resolve(), ".lock"), thread_local=False)


def is_owned(path: Path) -> bool:
    try:
        with _lock(path).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # A folder that may only be read, such as an archive.
        return False


@contextlib.contextmanager
def _translated(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise CampaignStateError(f"cannot use the campaign's database {path}: {error}") from error


def is_disk_trouble(error: BaseException) -> bool:
    """Whether the file could not be read or written, as opposed to something being wrong with what it says."""
    return isinstance(error, CampaignStateError) and isinstance(error.__cause__, sqlite3.Error | OSError)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=60, isolation_level=None)
    connection.row_factory = sqlite3.Row
    return connection


def _is_set_up(db: sqlite3.Connection, path: Path) -> bool:
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise CampaignStateError(f"{path} is some other program's database; move it, or rename the campaign file")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
        raise CampaignStateError(
            f"{path} has format {version}, and this version reads {VERSION}; upgrade cerulean-async"
        )
    return True


def read(path: Path, query: Callable[Concatenate[sqlite3.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `query` on one consistent view of the database, whoever owns it. This blocks."""
    with _translated(path):
        if path.exists():
            with contextlib.closing(_connect(path)) as db:
                db.execute("BEGIN")
                if _is_set_up(db, path):
                    return query(db, *args, **kwargs)
    raise CampaignStateError(f"the campaign has not been run yet: there is nothing in {path}")


class Database:
    """The owner's connection. Calls run in order in one thread, and those that wait together share a commit.

    A change must do nothing but read and write the database, as it is made again if another in its commit fails.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.campaign_id = ""
        self.label = ""
        """What new keys and log folders hold: the id, and a digest of the path, which sets a copy apart."""
        self.is_new = False
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cerulean-database")
        self._held = contextlib.ExitStack()
        self._waiting: list[_Waiting] = []
        self._draining: asyncio.Task[None] | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def owned(cls, path: Path, *, in_memory: bool = False) -> AsyncIterator["Database"]:
        """With `in_memory` it is a copy that is owned, and nothing is written to the disk."""
        database = cls(path)
        try:
            await database._in_thread(database._open_copy if in_memory else database._open)
            yield database
        finally:
            if database._draining:
                await asyncio.wait([database._draining])
            closed = database._in_thread(database._held.close)
            database._thread.shutdown(wait=False)
            await asyncio.shield(closed)

    async def call(
        self, change: Callable[Concatenate[sqlite3.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return the result of `change` once it is on disk. It is made even if the caller is cancelled."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((functools.partial(change, self._db, *args, **kwargs), result))
        if not self._draining or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await result

    def _in_thread(self, work: Callable[..., T], *args: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *args)

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            await self._deliver(batch)

    async def _deliver(self, batch: list[_Waiting]) -> None:
        try:
            values = await self._in_thread(self._commit, [change for change, _ in batch])
        except Exception as error:
            # A lock that another program holds is no change's fault, and each try would wait for it again.
            is_locked = getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            if len(batch) > 1 and not is_locked:
                # Savepoints would not do: a full disk undoes the whole transaction, or shows only at the commit.
                await self._deliver(batch[: len(batch) // 2])
                await self._deliver(batch[len(batch) // 2 :])
                return
            for _, result in batch:
                if not result.done():
                    result.set_exception(error)
        else:
            for (_, result), value in zip(batch, values, strict=True):
                if not result.done():
                    result.set_result(value)

    def _commit(self, changes: list[Callable[[], Any]]) -> list[Any]:
        with _translated(self.path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            return [change() for change in changes]

    def _open_copy(self) -> None:
        self._db = self._held.enter_context(contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)))
        self._db.row_factory = sqlite3.Row
        read(self.path, lambda db: db.backup(self._db))

    def _open(self) -> None:
        with _translated(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._held.enter_context(_lock(self.path).acquire(timeout=_LOCK_PATIENCE))
            except filelock.Timeout:
                owner = read(self.path, lambda db: db.execute("SELECT owner FROM campaign").fetchone()[0])
                raise CampaignBusyError(
                    f"the campaign is already being run by {owner}. Its status can be read meanwhile."
                ) from None
            if not self.path.exists():
                self.path.touch(mode=0o600)  # Unsettled submissions hold the tasks' environment.
            self._db = db = self._held.enter_context(contextlib.closing(_connect(self.path)))
            db.execute("PRAGMA secure_delete = ON")
            if not _is_set_up(db, self.path):
                schema = resources.files(__package__).joinpath("schema.sql").read_text("ascii")
                db.executescript(
                    f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {VERSION}; {schema}"
                )
                db.execute("INSERT INTO campaign (id) VALUES (?)", [secrets.token_hex(6)])
                db.commit()
                self.is_new = True
            if cancel_request(self.path).exists():  # The cancel may have ended jobs without being able to note it.
                db.execute("UPDATE attempts SET cancelling = 1 WHERE outcome IS NULL")
                cancel_request(self.path).unlink(missing_ok=True)
            user = os.environ.get("USER") or f"user {os.getuid()}"
            since = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
            owner = f"process {os.getpid()} of {user} on {socket.gethostname()}, since {since}"
            db.execute("UPDATE campaign SET owner = ?", [owner])
            self.campaign_id = db.execute("SELECT id FROM campaign").fetchone()[0]
            self.label = self.campaign_id + hashlib.sha256(bytes(self.path.resolve())).hexdigest()[:6]

"""Reporting each change of a job."""

from collections.abc import AsyncGenerator

from cerulean_async.jobs import JobInfo
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.status import JobRef, StatusReader
from cerulean_async.schedulers.engine.wait import Waiter


def changes(connection: Connection, status: StatusReader, waiter: Waiter, ref: JobRef) -> AsyncGenerator[JobInfo, None]:
    raise NotImplementedError

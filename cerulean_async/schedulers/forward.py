"""A local port that leads to a job's first node."""

import contextlib

from cerulean_async.schedulers.backend import Backend


def forward_to_job(backend: Backend, job_id: str, port: int) -> contextlib.AbstractAsyncContextManager[int]:
    raise NotImplementedError

"""Runs the workers of one job, each under one of Dask's nannies, which restarts a worker that crashes."""

import asyncio
import os
import sys
import time
from typing import Any

import dask
from distributed import Nanny


async def _serve(started_at: float, job: str, names: list[str], options: dict[str, Any]) -> None:
    nannies = [Nanny(name=name, **options) for name in names]
    try:
        await asyncio.gather(*nannies)
        await nannies[0].scheduler.cerulean_arrive(job=job, age=time.time() - started_at)
        await asyncio.gather(*(nanny.finished() for nanny in nannies))
    finally:
        await asyncio.gather(*(nanny.close() for nanny in nannies))


def main(folder: str, started_at: float, *, job: str, names: list[str], options: dict[str, Any]) -> None:
    dask.config.set({"distributed.worker.http.routes": []})  # Dask always starts an HTTP server, which checks nobody.
    with open(os.path.join(folder, "certificate.pem")) as file:
        pem = file.read()
    security = __import__("cerulean_tls").IsolatingSecurity(
        require_encryption=True,
        tls_ca_file=pem,
        tls_worker_cert=pem,
        tls_client_cert=pem,  # A task that calls `get_client` takes the role of a client.
        # The file has the key too. Without `None`, Dask would take a key from the user's configuration.
        tls_worker_key=None,
        tls_client_key=None,
    )
    options |= {"security": security, "dashboard_address": "127.0.0.1:0"}
    try:
        asyncio.run(_serve(started_at, job, names, options))
    except OSError as error:
        sys.exit(
            f"cerulean: the worker has not connected to Dask's scheduler at {options['scheduler_ip']}: {error} "
            "The nodes must be able to reach each other."
        )

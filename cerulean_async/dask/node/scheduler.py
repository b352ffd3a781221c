"""Runs Dask's scheduler, answers the `DaskCluster` that started it, and ends the cluster when no client is left."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from typing import Any

import dask
from distributed import Scheduler
from distributed.comm import Comm

_FIRST_CONTACT = 60  # The first client has at least this many seconds, as it has yet to learn the port.
_TIME_TO_READ_REASON = 2


class _Security(__import__("cerulean_tls").IsolatingSecurity):  # type: ignore[misc]
    def get_listen_args(self, role: str) -> dict[str, Any]:
        # Otherwise Dask names this host by its route to the internet, and warns on a node that has none.
        return {**super().get_listen_args(role), "default_host": socket.gethostname()}


class Supervisor:
    """Adds three requests to a scheduler, and decides when it ends."""

    def __init__(self, scheduler: Scheduler, client_timeout: float) -> None:
        self._scheduler = scheduler
        self._client_timeout = client_timeout
        self._checked_in_at = time.time() + max(0, _FIRST_CONTACT - client_timeout)
        self._job_starts: dict[str, float] = {}
        self._reason = ""
        self._is_ending = asyncio.Event()
        self.cancel_script = ""
        """Bash that cancels the workers' jobs."""
        scheduler.handlers.update(cerulean_check_in=self.check_in, cerulean_arrive=self.arrive, cerulean_end=self.end)

    def check_in(self, comm: Comm, jobs: list[str], cancel_script: str) -> dict[str, Any]:
        """Note that the `DaskCluster` is alive, and tell it about the workers of these jobs."""
        self._checked_in_at = now = time.time()
        self.cancel_script = cancel_script
        return {
            "address": comm.local_address,
            "workers": list(self._scheduler.workers),
            "has_tasks": bool(self._scheduler.tasks),
            "ages": {job: now - self._job_starts[job] for job in jobs if job in self._job_starts},
        }

    def arrive(self, job: str, age: float) -> None:
        """Note that a job's workers have connected, `age` seconds after it started."""
        self._job_starts[job] = time.time() - age

    def end(self, reason: str) -> None:
        self._reason = self._reason or reason
        self._is_ending.set()

    async def run(self) -> None:
        """Return when the scheduler has closed, which closes the workers too."""
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, self.end, "The job of Dask's scheduler has reached its time limit, or was cancelled."
        )
        await self._scheduler
        waits = [self._is_ending.wait(), self._scheduler.finished(), self._end_without_clients()]
        await asyncio.wait(list(map(asyncio.create_task, waits)), return_when=asyncio.FIRST_COMPLETED)
        if self._reason:
            await self._cancel_futures()
        await self._scheduler.close()
        print(self._reason, file=sys.stderr)

    async def _end_without_clients(self) -> None:
        # A client counts by its heartbeats, as the connection of a laptop that sleeps stays open.
        while True:
            clients = [each for key, each in self._scheduler.clients.items() if not key.startswith("Client-worker-")]
            last_seen = max([self._checked_in_at, *(each.last_seen for each in clients)])
            if (seconds_left := last_seen + self._client_timeout - time.time()) <= 0:
                self.end(f"No client has been heard from for {self._client_timeout:g} s (client_timeout).")
                return
            await asyncio.sleep(min(seconds_left, 1))

    async def _cancel_futures(self) -> None:
        """Have each future that is being waited for raise an error that says why the cluster ends."""
        has_pending = any(task.who_wants and task.state != "memory" for task in self._scheduler.tasks.values())
        for client in list(self._scheduler.clients.values()):
            keys = [task.key for task in client.wants_what]
            self._scheduler.stimulus_cancel(keys, client.client_key, False, "cluster-ended", self._reason)
        if has_pending:
            # A client replaces the reason as soon as its connection closes, and cannot say that it has read it.
            await asyncio.sleep(_TIME_TO_READ_REASON)
        await asyncio.gather(
            *(comm.close(timeout=2) for comm in self._scheduler.client_comms.values()), return_exceptions=True
        )


async def _serve(folder: str, client_timeout: float, dashboard: bool) -> str:
    pem = os.path.join(folder, "certificate.pem")
    # The file has the key too. Without `None`, Dask would take a key from the user's configuration.
    security = _Security(require_encryption=True, tls_ca_file=pem, tls_scheduler_cert=pem, tls_scheduler_key=None)
    scheduler = Scheduler(
        protocol="tls",
        host="0.0.0.0",
        port=0,
        security=security,
        scheduler_file=os.path.join(folder, "scheduler.json"),
        dashboard=dashboard,
        dashboard_address=":0" if dashboard else "127.0.0.1:0",
    )
    scheduler.add_plugin(__import__("cerulean_early_results").EarlyResults(scheduler), name="cerulean-early-results")
    supervisor = Supervisor(scheduler, client_timeout)
    await supervisor.run()
    return supervisor.cancel_script


def main(folder: str, started_at: float, *, client_timeout: float, dashboard: bool) -> None:
    if not dashboard:  # Dask always starts an HTTP server, which checks nobody.
        dask.config.set({"distributed.scheduler.http.routes": []})
    cancel_script = asyncio.run(_serve(folder, client_timeout, dashboard))
    # A job that is still in the queue exits once the folder is gone. Not every site lets a node cancel it sooner.
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run(["bash", "-s"], input=cancel_script, text=True, timeout=60, check=False)

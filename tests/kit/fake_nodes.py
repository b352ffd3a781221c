"""Plays the nodes of a `FakeScheduler`, so that tests which were written for real clusters run on it unchanged.

The fake decides when a job may start, and keeps its state. This runs the job's command in a plain bash, and tells the
fake what came of it through the methods that users have. It has no limits, signals or record, as job.sh has.
"""

import asyncio
import contextlib
import os
import shlex
import signal
import subprocess
from pathlib import Path

from cerulean_async import JobStateError, JobStatus, UnknownJobError
from cerulean_async.testing import FakeScheduler

STREAMS = ("stdout", "stderr")


class FakeNodes:
    def __init__(self, folder):
        self.scheduler = FakeScheduler()
        self.scheduler.when_ready(self._start)
        self._folder = Path(folder)
        self._runs = []

    async def aclose(self):
        self.scheduler.when_ready(None)
        for run in self._runs:
            run.cancel()
        for result in await asyncio.gather(*self._runs, return_exceptions=True):
            if isinstance(result, Exception):
                raise result

    async def default_output(self, path):
        """What the fake holds for this default output file, or `None` if no job on record has it."""
        for info in await self.scheduler.list_jobs():
            for stream in STREAMS:
                if getattr(info, f"{stream}_file") == str(path) and not Path(path).is_relative_to(self._folder):
                    return "".join([text async for text in self.scheduler.follow(info.job_id, stream)])
        return None

    def _start(self, job_id):
        (self._folder / "state").mkdir(exist_ok=True)  # Tests look in there to see that nothing is left.
        self.scheduler.start(job_id)
        self._runs.append(asyncio.create_task(self._run(job_id)))

    async def _run(self, job_id):
        job = self.scheduler.submitted[job_id]
        with contextlib.ExitStack() as exits, contextlib.suppress(JobStateError, UnknownJobError):  # It was cancelled.
            names = {stream: getattr(job, f"{stream}_file") or f".{job_id}.{stream}" for stream in STREAMS}
            writers = {stream: exits.enter_context(open(self._folder / names[stream], "wb")) for stream in STREAMS}
            readers = {stream: exits.enter_context(open(self._folder / names[stream], "rb")) for stream in STREAMS}
            process = subprocess.Popen(
                ["bash", "-c", f"{job.setup or ''}\n{job.command} {shlex.join(map(str, job.arguments))}"],
                cwd=job.working_directory,
                env=os.environ | {name: str(value) for name, value in job.environment.items()},
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                **writers,
            )
            exits.callback(_kill, process)
            await self._report(job_id, process, readers)

    async def _report(self, job_id, process, readers):
        while await self.scheduler.get_status(job_id) is JobStatus.RUNNING:
            code = process.poll()
            self.scheduler.write(job_id, **{stream: reader.read() for stream, reader in readers.items()})
            if code is not None:
                self.scheduler.finish(job_id, exit_code=128 - code if code < 0 else code)
                return
            await asyncio.sleep(0.01)


def _kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

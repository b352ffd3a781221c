"""The other libraries, each on one connection that is open already, as ours is."""

import asyncio
import concurrent.futures
import contextlib
import importlib.util
import json
import logging
import shutil
import subprocess
from pathlib import Path

import cerulean
import slurmly
from slurmly.ssh.transport import AsyncSSHTransport, SSHConfig

from benchmarks.bench import PARKED
from benchmarks.functions import PYTHON
from tests.kit import testbed
from tests.kit.relay import ALIAS

CERULEAN_THREADS = 9
SLURMLY_COMMANDS = 5

SUBMITIT_MAP = """
import json, sys, time, submitit

began = time.perf_counter()
executor = submitit.SlurmExecutor("submitit-logs")
executor.update_parameters(use_srun=False, time=5)
results = [job.result() for job in executor.map_array(lambda item: item * item, range(int(sys.argv[1])))]
print(json.dumps([time.perf_counter() - began, results]))
"""


def _address(bench):
    """Neither peer reads an ssh_config."""
    lines = subprocess.check_output(["ssh", "-TG", "-F", bench.ssh_config, ALIAS], text=True).splitlines()
    settings = dict(line.split(" ", 1) for line in lines)
    return settings["hostname"], int(settings["port"]), settings["identityfile"]


class Cerulean:
    def __init__(self, scheduler):
        self.scheduler = scheduler

    def submit(self, command, queue_name=PARKED):
        job = cerulean.JobDescription()
        job.command, job.queue_name, job.system_out_file = command, queue_name, "/dev/null"
        return self.scheduler.submit(job)

    def waiting(self, job_id):
        return job_id if self.scheduler.get_status(job_id) is cerulean.JobStatus.WAITING else None

    @staticmethod
    async def map(function, items, threads=CERULEAN_THREADS):
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            return await asyncio.gather(*(asyncio.wrap_future(pool.submit(function, item)) for item in items))


@contextlib.contextmanager
def open_cerulean(bench):
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # It logs each refused session, which Cerulean retries.
    host, port, key = _address(bench)
    with cerulean.SshTerminal(host, port, cerulean.PubKeyCredential(testbed.USER, key)) as terminal:
        yield Cerulean(cerulean.SlurmScheduler(terminal, bench.prefix))


class _WithPrefix(AsyncSSHTransport):
    """slurmly has no setting that could lead it to a private cluster."""

    prefix = ""

    async def run(self, command, **options):
        return await super().run(f"{self.prefix} {command}", **options)


@contextlib.asynccontextmanager
async def open_slurmly(bench, commands=SLURMLY_COMMANDS):
    """Yields a function that submits one job."""
    host, port, key = _address(bench)
    config = SSHConfig(host=host, port=port, username=testbed.USER, key_path=key, upload_method="heredoc")
    transport = _WithPrefix(config)
    transport.prefix = bench.prefix
    await transport.run("true")
    settings = {"remote_base_dir": f"{bench.folder}/slurmly", "max_concurrent_commands": commands}
    async with slurmly.SlurmSSHClient(transport=transport, account="bench", **settings) as client:

        async def submit(number):
            job = await client.submit(slurmly.JobSpec(name="job", command=["echo", str(number)], partition=PARKED))
            return job.slurm_job_id

        yield submit


async def submitit_map(bench, terminal, count):
    """Seconds. submitit has no SSH, so it runs on the login node, where it pays for no round trip."""
    if not (packages := bench.folder / "packages").exists():
        for name in ("submitit", "cloudpickle"):
            shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, packages / name)
        shutil.copy(importlib.util.find_spec("typing_extensions").origin, packages)
        subprocess.run([PYTHON, "-m", "compileall", "-qf", packages], check=True)
    command = f"{bench.prefix} PYTHONPATH={packages} {PYTHON} -c"
    result = await terminal.run(command, [SUBMITIT_MAP, count], working_directory=bench.folder, timeout=600)
    if result.exit_code:
        raise RuntimeError(result.stderr)
    seconds, results = json.loads(result.stdout.splitlines()[-1])
    assert results == [item * item for item in range(count)]
    return seconds

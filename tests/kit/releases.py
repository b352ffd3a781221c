"""Earlier releases of the package, installed from the repository's history, as clients in processes of their own."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "4e5cd48"

_PROGRAM = """
import asyncio, json, sys
import cerulean_async
from cerulean_async import *

url, options, folder, installed, expression = json.loads(sys.argv[1])
assert cerulean_async.__file__.startswith(installed)

def job(command, **fields):
    return JobDescription(command=command, working_directory=folder, **fields)

async def main():
    global scheduler
    async with connect(url, **options) as scheduler:
        try:
            return await eval(expression)
        except CeruleanError as error:
            return error

def plain(value):
    if isinstance(value, JobInfo):
        return value.job_id, value.outcome, value.exit_code
    return f"{type(value).__name__}: {value}"

print(json.dumps(asyncio.run(main()), default=plain))
"""


def install(commit, folder):
    """Install a commit's package with pip, and return the folder that holds it."""
    archive, target = folder / "source.tar", folder / "packages"
    if subprocess.run(["git", "archive", "--output", archive, commit], cwd=ROOT, check=False).returncode:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"needs a clone whose history has commit {commit}")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", target, archive], check=True)
    return target


class OldClient:
    def __init__(self, installed, cluster):
        self._installed, self._cluster = installed, cluster

    async def __call__(self, expression, **options):
        """Await an expression in which `scheduler` and `job` are defined.

        A `JobInfo` comes back as its id, outcome and exit code, and an error as its name and message.
        """
        cluster = self._cluster
        arguments = [cluster.url, cluster.options | options, cluster.folder, self._installed, expression]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", _PROGRAM, json.dumps(arguments, default=str)),
            cwd=self._installed,
            stdout=subprocess.PIPE,
        )
        output, _ = await process.communicate()
        assert process.returncode == 0
        return json.loads(output)

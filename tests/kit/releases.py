"""Earlier releases of the package, installed from the repository's history and run in processes of their own."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "4e5cd48"

_CALL = """
import asyncio, inspect, json, pkgutil, sys
import cerulean_async

installed, function, arguments = json.loads(sys.argv[1])
assert cerulean_async.__file__.startswith(installed)
result = pkgutil.resolve_name(function)(*arguments)
print(json.dumps(asyncio.run(result) if inspect.iscoroutine(result) else result))
"""

_EVALUATE = """
import asyncio, json, sys
import cerulean_async
from cerulean_async import *

installed, url, options, folder, expression = json.loads(sys.argv[1])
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


def install_once(commit, tmp_path_factory):
    """Like `install`, but all the workers of one run of the tests share the result."""
    run_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_folder = run_folder.parent
    folder = run_folder / f"release-{commit}"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "packages").exists():
            install(commit, folder)
    return folder / "packages"


async def call_in(installed, function, *arguments):
    """Call a plain or async function of the tests in a process whose `cerulean_async` is the installed release.

    The arguments and the result travel as JSON, so a path arrives as a string.
    """
    return await _run(installed, _CALL, f"{function.__module__}:{function.__name__}", arguments)


class OldClient:
    """An installed release's scheduler on a `cluster` fixture. Each call is a new process."""

    def __init__(self, installed, cluster):
        self._installed, self._cluster = installed, cluster

    async def __call__(self, expression, **options):
        """Await an expression in which `scheduler` and `job` are defined.

        A `JobInfo` comes back as its id, outcome and exit code, and an error as its name and message.
        """
        cluster = self._cluster
        return await _run(
            self._installed, _EVALUATE, cluster.url, cluster.options | options, cluster.folder, expression
        )


async def _run(installed, program, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", program, json.dumps([installed, *arguments], default=str)),
        cwd=installed,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), str(ROOT)])},
        stdout=subprocess.PIPE,
    )
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()
    assert process.returncode == 0
    return json.loads(output)

"""The checks of `cerulean doctor`: each thing that a job needs, in the order in which it needs them."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncIterator

import attrs

from cerulean_async.cli import job_format
from cerulean_async.cli.commands.run import cancel_and_report
from cerulean_async.concurrency import clock, retry
from cerulean_async.errors import CeruleanError, NoShellError, SetupError, SubmitRefusedError
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs import JobDescription, Outcome
from cerulean_async.schedulers.scheduler import Scheduler, backend_of
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals import shell_file

CHECKS = ("login", "bash", "scheduler", "state directory", "test job")

_SHELL_FUNCTIONS = shell_code("login/folders.sh") + shell_file("cerulean_async.cli.commands", "doctor_checks.sh")
_NEEDED_TOOLS = [
    *("awk", "cat", "chmod", "date", "find", "grep", "head", "ln", "ls", "mkdir"),
    *("mv", "rm", "sed", "sleep", "sort", "tail", "tar", "wc", "xargs"),
]
# This matches a folder whose group or others have any access. With an ACL the group's bits are its mask, so they also
# show what named users and groups may do. `S` and `T` are the setgid and sticky bits, which give no access.
_OPEN_FOLDER = re.compile(r"^(?P<mode>d...(?!--[-S]--[-T]).{6}) (?P<path>.*)", re.MULTILINE)
_SHARED_FOLDER_ADVICE = "Pass a --state-directory that both the login node and the compute nodes can write."
_NO_SHARED_FILES_ADVICE = (
    "The nodes cannot see the state directory. If the pool has no shared file system, pass "
    "--set shared_file_system=false. Otherwise pass a --state-directory that the nodes can write."
)
_LOOK_INTERVAL = 0.1


async def run_checks(scheduler: Scheduler, test_job: JobDescription | None, timeout: float) -> AsyncIterator[str]:
    """Yield what each of `CHECKS` found, in that order. The first that fails raises an error which says what to do."""
    try:
        login = await scheduler.terminal.run(_SHELL_FUNCTIONS + "cr_describe_login", _NEEDED_TOOLS)
    except NoShellError:
        yield "accepted"  # The login worked, so the error belongs to the next check.
        raise
    account, bash_version, *missing = login.stdout.splitlines()
    yield account

    if missing:
        raise SetupError(f"{', '.join(missing)}: not on PATH. See what the account's login profile does to PATH.")
    yield bash_version

    cluster = await scheduler.describe()
    yield f"{cluster.scheduler} {cluster.version}".rstrip() + f", cluster {cluster.cluster}"

    yield await _check_state_directory(scheduler, cluster.state_directory)

    if test_job:
        yield await _check_test_job(scheduler, test_job, cluster.state_directory, timeout)


async def _check_state_directory(scheduler: Scheduler, directory: str) -> str:
    """Check that the login node can keep records there, and that no other user can read them."""
    written = await scheduler.terminal.run(_SHELL_FUNCTIONS + "cr_try_writing", [directory])
    if written.exit_code:
        raise SetupError(f"cannot write to {directory} ({written.stderr.strip()}). {_SHARED_FOLDER_ADVICE}")
    modes = await scheduler.terminal.run(_SHELL_FUNCTIONS + "cr_list_modes", [directory])
    if modes.exit_code:
        raise SetupError(f"cannot read the modes of the folders in {directory} ({modes.stderr.strip()})")
    if folder := _OPEN_FOLDER.search(modes.stdout):
        raise SetupError(
            f"{folder['path']} is open to other users ({folder['mode']}), who may read your jobs' secrets. The next "
            "submit sets mode 700. If that does not hold, pass a --state-directory on a file system that keeps modes."
        )
    file_system = written.stdout.strip()
    return f"{directory}, on {file_system}" if file_system else directory


async def _check_test_job(scheduler: Scheduler, job: JobDescription, directory: str, timeout: float) -> str:
    """Run the job, and measure how long its output file takes to show on the login node.

    The file is looked for while it is still absent, as it is an absence that a file system's cache holds on to.
    """
    output = RemotePath(scheduler.terminal, f"{directory}/doctor.{secrets.token_hex(4)}")
    if backend_of(scheduler).transfers_files:
        return await _check_transfer(scheduler, job, output, timeout)
    marker = output.with_name(f"{output.name}.seen")
    timing = asyncio.create_task(_seconds_until_seen(output, marker))
    try:
        report = await _run_test_job(scheduler, attrs.evolve(job, stdout_file=str(output)), timeout)
        await asyncio.wait([timing], timeout=timeout)
        if not timing.done():
            raise SetupError(
                f"{report}, but its file {output} did not show here in {timeout:g} s. {_SHARED_FOLDER_ADVICE}"
            )
        return f"{report}; its write showed here within {timing.result():.1f} s"
    finally:
        timing.cancel()
        await asyncio.gather(timing, return_exceptions=True)
        with contextlib.suppress(CeruleanError):
            await scheduler.terminal.run("rm -f", [str(output), str(marker)])


async def _check_transfer(scheduler: Scheduler, job: JobDescription, folder: RemotePath, timeout: float) -> str:
    """Run a job that copies its input to its output. It succeeds only if both have been carried."""
    job = attrs.evolve(
        job, command="cp in out", working_directory=str(folder), input_files=["in"], output_files=["out"]
    )
    try:
        await folder.mkdir()
        await (folder / "in").touch()
        return f"{await _run_test_job(scheduler, job, timeout)}; its files were carried there and back"
    finally:
        with contextlib.suppress(CeruleanError):
            await folder.rmtree(missing_ok=True)


async def _seconds_until_seen(output: RemotePath, marker: RemotePath) -> float:
    """Touch `marker` when `output` shows, and compare their times.

    The file server's clock dates both files, so it does not matter if the hosts' clocks differ.
    """
    while not await retry(output.exists):  # noqa: ASYNC110
        await asyncio.sleep(_LOOK_INTERVAL)
    await marker.touch()
    return max((await marker.stat()).st_mtime - (await output.stat()).st_mtime, _LOOK_INTERVAL)


async def _run_test_job(scheduler: Scheduler, description: JobDescription, timeout: float) -> str:
    """A job runs only if its node can read and write its record, so its success shows that the node can."""
    began = clock.now()
    try:
        job_id = await scheduler.submit(description)
    except SubmitRefusedError as error:
        advice = "Pass the --queue, --account or --extra options that the site asks for."
        raise SetupError(f"{str(error).rstrip('.')}. {advice}") from error
    try:
        job = await scheduler.wait(job_id, timeout=timeout)
    except TimeoutError:
        try:
            job = await scheduler.get_info(job_id)
        finally:
            await scheduler.cancel(job_id)
        raise SetupError(
            f"job {job_id} had not ended after {timeout:g} s ({job_format.summary(job)}), and was cancelled. "
            "Try a --queue that has room, or a longer --timeout."
        ) from None
    except asyncio.CancelledError:
        await cancel_and_report(scheduler, job_id)
        raise
    if job.outcome is not Outcome.SUCCEEDED:
        advice = _SHARED_FOLDER_ADVICE if "state_directory" in (job.reason or "") else f"See: cerulean logs {job_id}"
        if job.reason and "shared_file_system" in job.reason:  # The reason's own advice is for programs.
            job, advice = attrs.evolve(job, reason=job.reason.partition("; the nodes")[0]), _NO_SHARED_FILES_ADVICE
        raise SetupError(f"job {job_id} ended as {job_format.summary(job)}. {advice}")
    await scheduler.forget(job_id)
    return f"job {job_id} ran on {', '.join(job.nodes)}, and was back in {clock.now() - began:.1f} s"

"""`doctor`: each thing that a job needs, in the order in which it needs them."""

import asyncio
import contextlib
import re
import secrets
import sys
import time
from collections.abc import AsyncIterator
from typing import Any, Literal

import attrs
import click

from cerulean_async.cli import views
from cerulean_async.cli.description import placement_options
from cerulean_async.cli.options import Connection, connection_options, json_option
from cerulean_async.cli.output import one_line, print_json, wrapped
from cerulean_async.cli.running import WORK_FAILED, execute, explain
from cerulean_async.cli.starting import abandon
from cerulean_async.cli.values import read_duration
from cerulean_async.concurrency.retry import retry
from cerulean_async.errors import (
    CeruleanError,
    InvalidInputError,
    NoShellError,
    SetupError,
    SubmitRefusedError,
)
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs.description import JobDescription
from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.schedulers.shell import shell_code

_CHECKS = ("login", "bash", "scheduler", "state directory", "test job")
_TOOLS = [
    *("awk", "cat", "chmod", "date", "find", "grep", "head", "ln", "ls", "mkdir"),
    *("mv", "rm", "sed", "sleep", "sort", "tail", "tar", "wc", "xargs"),
]
_LOOK_AROUND = 'echo "${USER:-$UID}@$HOSTNAME"; echo "$BASH_VERSION"; for t; do type -P "$t" >&2 || echo "$t"; done; :'
# The record needs both kinds of link. The last line prints the file system's type and source, where df can tell.
_TRY_WRITING = """umask 077
mkdir -p -m 700 "$1" && f=$(mktemp "$1/doctor.XXXXXX") || exit
trap 'rm -f "$f" "$f.hard" "$f.soft"' EXIT
echo | cat >"$f" && ln "$f" "$f.hard" && ln -s nowhere "$f.soft" || exit
df -PT "$1" 2>/dev/null | awk 'NR == 2 { print $2, "from", $1 }'; :"""
_LIST_MODES = (
    'cr_list_folders "$1"; for f in "${cr_folders[@]}"; do m=$(ls -ldL "$f") && echo "${m:0:10} $f" || exit; done; :'
)
_SHARED_FOLDER = "Pass a --state-directory that both the login node and the compute nodes can write."
_MARKS = {"ok": ("ok", "green"), "failed": ("FAILED", "red"), "skipped": ("skipped", "yellow")}
_MARGIN = 26
_LOOK_INTERVAL = 0.1


@attrs.frozen
class _Finding:
    check: str
    result: Literal["ok", "failed", "skipped"]
    detail: str = ""


@click.command()
@placement_options
@click.option(
    "--timeout", type=read_duration, default="2m", metavar="DURATION", help="For the test job to end. Default: 2m."
)
@click.option("--no-job", is_flag=True, help="Submit no test job.")
@json_option
@connection_options
def doctor(timeout: float, no_job: bool, as_json: bool, **placement: Any) -> None:
    """Check the login, bash, the scheduler and the state directory, and with a test job that the nodes see it."""
    job = None if no_job else JobDescription(name="cerulean-doctor", command="true", time_reserved=60, **placement)
    findings: list[_Finding] = []

    def record(result: Literal["ok", "failed", "skipped"], detail: str = "") -> None:
        findings.append(_Finding(_CHECKS[len(findings)], result, one_line(detail)))
        if not as_json:
            _print(findings[-1])

    async def work() -> None:
        async with Connection.current().open() as scheduler:
            try:
                async for detail in _examine(scheduler, job, timeout):
                    record("ok", detail)
            except InvalidInputError:
                raise
            except CeruleanError as error:
                record("failed", explain(error))

    execute(work())
    while len(findings) < len(_CHECKS):
        record("skipped")
    if as_json:
        print_json(findings)
    if any(finding.result == "failed" for finding in findings):
        sys.exit(WORK_FAILED)


async def _examine(scheduler: Scheduler, job: JobDescription | None, timeout: float) -> AsyncIterator[str]:
    """What each of `_CHECKS` found. The first that fails raises an error which says what to do."""
    try:
        around = await scheduler.terminal.run(_LOOK_AROUND, _TOOLS)
    except NoShellError:
        yield "accepted"
        raise
    account, version, *missing = around.stdout.splitlines()
    yield account
    if missing:
        raise SetupError(f"{', '.join(missing)}: not on PATH. See what the account's login profile does to PATH.")
    yield version

    cluster = await scheduler.describe()
    yield f"{cluster.scheduler} {cluster.version}".rstrip() + f", cluster {cluster.cluster}"

    written = await scheduler.terminal.run(_TRY_WRITING, [cluster.state_directory])
    if written.exit_code:
        raise SetupError(f"cannot write to {cluster.state_directory} ({written.stderr.strip()}). {_SHARED_FOLDER}")
    await _check_modes(scheduler, str(cluster.state_directory))
    file_system = written.stdout.strip()
    yield f"{cluster.state_directory}, on {file_system}" if file_system else cluster.state_directory

    if job:
        output = RemotePath(scheduler.terminal, f"{cluster.state_directory}/doctor.{secrets.token_hex(4)}")
        yield await _try_a_job_and_its_write(scheduler, attrs.evolve(job, stdout_file=str(output)), output, timeout)


async def _check_modes(scheduler: Scheduler, state_directory: str) -> None:
    """With an ACL, the bits of the group are its mask, so they also show what other users and groups may do."""
    listed = await scheduler.terminal.run(shell_code("login/folders.sh") + _LIST_MODES, [state_directory])
    if listed.exit_code:
        raise SetupError(f"cannot read the modes of the folders in {state_directory} ({listed.stderr.strip()})")
    if exposed := re.search(r"^(d...(?!--[-S]--[-T]).{6}) (.*)", listed.stdout, re.MULTILINE):
        raise SetupError(
            f"{exposed[2]} is open to other users ({exposed[1]}), who may read your jobs' secrets. The next submit "
            "sets mode 700. If that does not hold, pass a --state-directory on a file system that keeps modes."
        )


async def _try_a_job_and_its_write(
    scheduler: Scheduler, description: JobDescription, output: RemotePath, timeout: float
) -> str:
    """The output file is looked for while it is still absent, which is what a file system's cache gets wrong."""
    seen = output.with_name(f"{output.name}.seen")
    watching = asyncio.create_task(_time_until_seen(output, seen))
    try:
        report = await _try_a_job(scheduler, description, timeout)
        if not (await asyncio.wait([watching], timeout=timeout))[0]:
            raise SetupError(f"{report}, but its file {output} did not show here in {timeout:g} s. {_SHARED_FOLDER}")
        return f"{report}; its write showed here within {watching.result():.1f} s"
    finally:
        watching.cancel()
        await asyncio.gather(watching, return_exceptions=True)
        with contextlib.suppress(CeruleanError):
            await scheduler.terminal.run("rm -f", [str(output), str(seen)])


async def _time_until_seen(output: RemotePath, seen: RemotePath) -> float:
    """By the times of two files, as the file server's clock dates both and the hosts' clocks may differ."""
    while not await retry(output.exists):  # noqa: ASYNC110
        await asyncio.sleep(_LOOK_INTERVAL)
    await seen.touch()
    return max((await seen.stat()).st_mtime - (await output.stat()).st_mtime, _LOOK_INTERVAL)


async def _try_a_job(scheduler: Scheduler, description: JobDescription, timeout: float) -> str:
    """A job runs only if its node can read and write its record, so success is the proof."""
    began = time.monotonic()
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
            f"job {job_id} had not ended after {timeout:g} s ({views.summary(job)}), and was cancelled. "
            "Try a --queue that has room, or a longer --timeout."
        ) from None
    except asyncio.CancelledError:
        await abandon(scheduler, job_id)
        raise
    if job.outcome is not Outcome.SUCCEEDED:
        advice = _SHARED_FOLDER if "state_directory" in (job.reason or "") else f"See: cerulean logs {job_id}"
        raise SetupError(f"job {job_id} ended as {views.summary(job)}. {advice}")
    await scheduler.forget(job_id)
    return f"job {job_id} ran on {', '.join(job.nodes)}, and was back in {time.monotonic() - began:.1f} s"


def _print(finding: _Finding) -> None:
    mark, colour = _MARKS[finding.result]
    detail = wrapped(finding.detail, _MARGIN, sys.stdout)
    click.echo(f"{click.style(f'{mark:<9}', fg=colour)}{finding.check:<17}{detail}".rstrip())

"""`cerulean campaign logs`."""

import asyncio
import contextlib
import sys
from pathlib import Path
from sqlite3 import Row
from typing import Literal, TextIO

from cerulean_async.campaigns import Cluster, Task, database, queries
from cerulean_async.campaigns.reports import ending
from cerulean_async.campaigns.site import scheduler_for
from cerulean_async.campaigns.values import as_text, decode, summary
from cerulean_async.cli.campaign_state import as_wrong_use, login_options
from cerulean_async.cli.output import note
from cerulean_async.cli.running import WRONG_USE, Failure, execute
from cerulean_async.errors import InvalidInputError, UnknownJobError
from cerulean_async.files.path import RemotePath
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals.quoting import encode


@as_wrong_use()
def choose(file: Path, number: int | None, stage: str | None, params: tuple[str, ...]) -> Task:
    if not all("=" in pair for pair in params):
        raise Failure("--param takes NAME=VALUE", WRONG_USE)

    def fits(row: Row) -> bool:
        own = {f"{name}={as_text(value)}" for name, value in decode(row["params"]).items()} if params else set()
        return number in (None, row["number"]) and stage in (None, row["stage"]) and own.issuperset(params)

    rows = list(filter(fits, database.read(database.state_file_for(file), queries.task_rows)))
    if not rows:
        wanted = [str(number or ""), stage and f"of {stage}", *(f"with {pair}" for pair in params)]
        raise Failure(f"there is no task {' '.join(filter(None, wanted))}; `campaign export` lists them", WRONG_USE)
    return queries.to_task(min(rows, key=lambda row: (not row["attempts"], row["state"] != "FAILED")))


def show(file: Path, task: Task, which: int | None, stream: str | None, follow: bool) -> None:
    path, which = database.state_file_for(file), which or task.attempts
    title = f"{task.stage} #{task.number} {summary(task.params)}"
    if which > task.attempts or not (attempt := database.read(path, queries.attempt, task.number, which)):
        why = ending(task.outcome, None, task.reason) or task.state.lower()
        raise Failure(f"{title} has had {task.attempts} attempts, so there is no such output: {why}")
    outcome = ending(attempt["outcome"], attempt["exit_code"], attempt["reason"]) or "under way"
    note(f"{title}, attempt {which} of {task.attempts} on {attempt['cluster']}: {outcome}")
    execute(_print(database.read(path, queries.clusters)[attempt["cluster"]], attempt, stream, follow))


async def _print(cluster: Cluster, attempt: Row, only: str | None, follow: bool) -> None:
    sinks: dict[Literal["stdout", "stderr"], TextIO] = {"stdout": sys.stdout, "stderr": sys.stderr}
    sinks = {name: sys.stdout if only else sink for name, sink in sinks.items() if only in (None, name)}
    async with scheduler_for(cluster, login_options()) as scheduler:
        if follow and attempt["job_id"] and not attempt["outcome"]:
            await asyncio.gather(*(_follow(scheduler, attempt, *pair) for pair in sinks.items()))
            return
        for name, sink in sinks.items():
            path = attempt[f"{name}_file"]
            try:
                sink.buffer.write(await RemotePath(scheduler.terminal, path).read_bytes())
                sink.buffer.flush()
            except FileNotFoundError:
                raise Failure(f"there is no {path}: the job has not started, or the file was removed") from None


async def _follow(scheduler: Scheduler, attempt: Row, stream: Literal["stdout", "stderr"], sink: TextIO) -> None:
    shown = 0
    # A run removes the job's record as soon as it has succeeded, and following stops there. The file stays.
    with contextlib.suppress(InvalidInputError, UnknownJobError):
        async for text in scheduler.follow(attempt["job_id"], stream, errors="surrogateescape"):
            shown += sink.buffer.write(encode(text))
            sink.buffer.flush()
    path = RemotePath(scheduler.terminal, attempt[f"{stream}_file"])
    with contextlib.suppress(FileNotFoundError):
        if (await path.stat()).st_size > shown:
            sink.buffer.write((await path.read_bytes())[shown:])
            sink.buffer.flush()

"""A program for mypy to check. It is never run."""

from collections.abc import Generator
from pathlib import Path
from typing import assert_type

from cerulean_async import CommandResult, JobDescription, JobInfo, Outcome, blocking
from cerulean_async.campaigns import Event, Status, Task
from cerulean_async.testing import FakeScheduler


def length(text: str) -> int:
    return len(text)


def right_calls(job: JobDescription) -> None:
    with blocking.connect("slurm+ssh://alpha", poll_interval=5) as scheduler:
        assert_type(scheduler.submit(job, key="k"), str)
        assert_type(scheduler.wait("1", timeout=5), JobInfo)
        assert_type(scheduler.find("k"), JobInfo | None)
        assert_type(scheduler.supports("hold"), bool)
        assert_type(scheduler.watch("1"), Generator[JobInfo, None, None])
        assert_type(scheduler.terminal.run("ls"), CommandResult)
        with scheduler.forward("1", 8888) as port:
            assert_type(port, int)

        folder = blocking.RemotePath(scheduler.terminal, "work")
        assert_type((folder / "a").with_suffix(".txt").resolve().read_text(), str)
        assert_type(list(folder.glob("*")), list[blocking.RemotePath])
        assert_type(folder.rename(folder.parent), blocking.RemotePath)
        assert_type(scheduler.submit_script(folder / "job.sh"), list[str])
        blocking.copy(Path("here"), folder, progress=print)

        pool = blocking.FunctionPool(scheduler)
        assert_type(pool.run(length, "text"), int)
        assert_type(pool.map(length, ["text"]), list[int])
        assert_type(pool.map(length, ["text"], return_exceptions=True), list[int | Exception])
        list(pool.map_unordered(length, ["text"]))

    campaign = blocking.Campaign.load("campaign.yaml")
    assert_type(campaign.run(already_done=lambda task: task.stage == "first"), Status)
    assert_type(campaign.tasks(), list[Task])
    assert_type(next(campaign.events()), Event)

    fake = FakeScheduler()
    fake.finish(blocking.BlockingScheduler(fake).submit(job), Outcome.TIMEOUT)


async def wrong_calls(scheduler: blocking.BlockingScheduler, path: blocking.RemotePath, job: JobDescription) -> None:
    scheduler.submit("echo hello")  # type: ignore[arg-type]
    scheduler.submit(job, keys="k")  # type: ignore[call-arg]
    scheduler.wait()  # type: ignore[call-arg]
    scheduler.follow("1", "stdin")  # type: ignore[arg-type]
    scheduler.forward("1", "8888")  # type: ignore[arg-type]
    scheduler.terminal.run("ls", timeout="soon")  # type: ignore[arg-type]
    scheduler.suspend("1")  # type: ignore[attr-defined]
    await scheduler.get_info("1")  # type: ignore[misc]
    path.write_text(b"bytes")  # type: ignore[arg-type]
    blocking.FunctionPool(scheduler).run(length, 1)  # type: ignore[call-overload]
    blocking.FunctionPool(scheduler).map_unordered(length, [1])  # type: ignore[arg-type]
    blocking.FunctionPool(FakeScheduler())  # type: ignore[arg-type]

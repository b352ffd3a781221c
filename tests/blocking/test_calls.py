"""Blocking calls, iterators and callbacks, in this process. The contract suite covers the scheduler's methods."""

import _thread
import asyncio
import gc
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cerulean_async
from cerulean_async import InvalidInputError, JobDescription, JobStatus, LocalTerminal, blocking
from cerulean_async.blocking.read_ahead import ReadAhead
from cerulean_async.campaigns import Cluster, Stage, TaskState
from cerulean_async.schedulers import scheduler as scheduler_module
from cerulean_async.testing import FakeScheduler
from tests.kit.processes import is_alive
from tests.kit.waiting import is_empty, until

JOB = JobDescription(command="true")


@pytest.fixture
def fake():
    return FakeScheduler()


@pytest.fixture
def on_fake(fake):
    return blocking.BlockingScheduler(fake)


@pytest.fixture
def direct(tmp_path):
    with blocking.connect("direct", state_directory=tmp_path / "state") as scheduler:
        yield scheduler


def listeners(fake, job_id):
    return fake._cluster.job(job_id).listeners


def test_results_and_errors_come_back_as_they_are(fake, on_fake):
    fake.when_ready(lambda job_id: fake.finish(job_id, exit_code=3))
    assert on_fake.run(JOB).exit_code == 3
    with pytest.raises(InvalidInputError, match="description: expected a JobDescription"):
        on_fake.submit("true")
    with pytest.raises(InvalidInputError, match="job_ids: expected a list"):
        list(on_fake.as_completed("1"))
    with pytest.raises(TypeError, match=r"wait\(\): missing .*job_id"):
        on_fake.wait()
    with pytest.raises(InvalidInputError, match="forward"), on_fake.forward("1", 80):
        pass
    with pytest.raises(InvalidInputError, match="not BlockingScheduler"):
        cerulean_async.FunctionPool(on_fake)


def test_an_exit_that_is_raised_on_the_loop_reaches_its_caller_and_spares_the_loop(fake, on_fake):
    def leave(job_id):
        raise SystemExit(3)

    fake.when_ready(leave)
    with pytest.raises(SystemExit):
        on_fake.submit(JOB)
    assert len(on_fake.list_jobs()) == 1


def test_an_iterator_is_closed_by_break_and_by_an_error(fake, on_fake):
    job_id = on_fake.submit(JOB)
    for _ in on_fake.watch(job_id):
        assert listeners(fake, job_id)
        break
    assert not listeners(fake, job_id)
    with pytest.raises(ZeroDivisionError):
        [1 / 0 for _ in on_fake.watch(job_id)]
    gc.collect()
    assert not listeners(fake, job_id)


async def test_an_iterator_that_is_collected_in_the_loops_own_thread_is_closed(fake, on_fake):
    job_id = on_fake.submit(JOB)  # This also shows that it works in a thread that runs another loop.
    held = [on_fake.watch(job_id)]
    next(held[0])
    fake.when_ready(lambda ready: ready == job_id or held.clear())
    on_fake.submit(JOB)
    await until(lambda: listeners(fake, job_id), is_empty)


async def test_items_come_in_batches_with_little_read_ahead_and_an_error_comes_last():
    made, go_on = [], asyncio.Queue()

    async def numbers():
        for number in range(9):
            if number % 3 == 0:
                await go_on.get()
            made.append(number)
            yield number
        raise ZeroDivisionError

    batches = ReadAhead(numbers())
    go_on.put_nowait(None)
    assert await batches.take() == [0, 1, 2]
    go_on.put_nowait(None)
    go_on.put_nowait(None)
    await until(lambda: len(made) > 3)
    assert made == [0, 1, 2, 3]
    assert [await batches.take(), await batches.take()] == [[3], [4, 5, 6, 7, 8]]
    with pytest.raises(ZeroDivisionError):
        await batches.take()


def test_an_interrupt_closes_an_iterator_that_waits(fake, on_fake, monkeypatch):
    async def interrupted_take(self, take=ReadAhead.take):
        _thread.interrupt_main()
        return await take(self)

    job_id = on_fake.submit(JOB)
    changes = on_fake.watch(job_id)
    next(changes)
    monkeypatch.setattr(ReadAhead, "take", interrupted_take)
    with pytest.raises(KeyboardInterrupt):
        next(changes)
    assert not listeners(fake, job_id)


def test_an_argument_may_be_a_generator_that_makes_blocking_calls(on_fake):
    on_fake.submit_many([JOB] * 2)
    children = (JobDescription(command="true", after=[on_fake.get_info(id).job_id]) for id in ("1_0", "1_1"))
    assert on_fake.submit_many(children) == ["2", "3"]


def test_an_endless_generator_is_refused(on_fake, monkeypatch):
    monkeypatch.setattr(scheduler_module, "_MAX_JOBS_PER_CALL", 10)
    with pytest.raises(InvalidInputError, match="are more than"):
        on_fake.submit_many(itertools.repeat(JOB))


@pytest.mark.parametrize(("key", "status"), [(None, JobStatus.DONE), ("k", JobStatus.WAITING)])
def test_an_interrupt_has_cancelled_the_call_by_the_time_it_is_raised(fake, on_fake, key, status):
    fake.when_ready(lambda job_id: _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        on_fake.run(JOB, key=key)
    assert not listeners(fake, "1")
    assert on_fake.get_status("1") is status


def test_a_thread_that_waits_holds_up_no_other(fake, on_fake):
    job_ids = on_fake.submit_many([JOB] * 50)
    with ThreadPoolExecutor(50) as threads:
        waits = [threads.submit(on_fake.wait, job_id) for job_id in job_ids]
        for job_id, wait in reversed(list(zip(job_ids, waits, strict=True))):
            on_fake.cancel(job_id)
            assert wait.result().job_id == job_id


def test_paths_give_paths_and_take_them(direct, tmp_path):
    folder = blocking.RemotePath(direct.terminal, tmp_path / "folder")
    folder.mkdir()
    (folder / "a.txt").write_text("text")
    moved = (folder / "a.txt").rename(folder / "b.txt")
    link = moved.with_name("link")
    link.symlink_to(moved)
    assert sorted(folder.iterdir()) == sorted(folder.rglob("*")) == [moved, link]
    assert link.samefile(moved)
    assert {link.resolve(), moved.absolute()} == {moved}
    assert (moved.parent, moved.parents[0], moved.terminal) == (folder, folder, direct.terminal)
    assert (moved.name, moved.stem, moved.suffix, moved.suffixes) == ("b.txt", "b", ".txt", [".txt"])
    assert (str(moved.relative_to(folder)), moved.is_relative_to(folder)) == ("b.txt", True)
    assert moved.parts == (tmp_path / "folder/b.txt").parts
    assert moved.replace(str(link)).read_text() == "text"
    with pytest.raises(FileNotFoundError):
        moved.read_bytes()
    with pytest.raises(TypeError):
        os.fspath(moved)


def test_a_script_may_be_a_blocking_path(fake, on_fake, direct, tmp_path):
    (tmp_path / "job.sh").write_text("./simulate\n")
    (job_id,) = on_fake.submit_script(blocking.RemotePath(direct.terminal, tmp_path / "job.sh"), iter("ab"))
    assert (fake.submitted[job_id].command, fake.submitted[job_id].arguments) == ("./simulate\n", ["a", "b"])


def test_a_callback_runs_in_the_callers_thread_and_may_make_blocking_calls(tmp_path):
    (tmp_path / "source").write_text("text")
    with blocking.BlockingTerminal(LocalTerminal()) as terminal:
        target, seen = blocking.RemotePath(terminal, tmp_path / "target"), []

        def progress(done, total):
            seen.append((done, target.exists(), threading.current_thread()))

        blocking.copy(tmp_path / "source", target, progress=progress)
    assert seen == [(0, False, threading.current_thread()), (4, True, threading.current_thread())]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_what_a_callback_raises_ends_the_call_and_leaves_nothing(direct, tmp_path, error):
    def progress(done, total):
        raise error

    (tmp_path / "source").write_text("text")
    with pytest.raises(error):
        blocking.copy(tmp_path / "source", blocking.RemotePath(direct.terminal, tmp_path / "copy"), progress=progress)
    assert not (tmp_path / "copy").exists()


def test_an_async_callback_is_awaited_and_gets_an_error_for_a_blocking_call(on_fake, tmp_path):
    async def progress(done, total):
        await asyncio.sleep(0)
        on_fake.list_jobs()

    (tmp_path / "source").touch()
    with pytest.raises(RuntimeError, match="async callback"):
        blocking.copy(tmp_path / "source", tmp_path / "copy", progress=progress)


def test_a_pool_calls_and_maps(direct):
    pool, seen = blocking.FunctionPool(direct), []
    assert pool.run(dict, progress=1, items=range(2)) == {"progress": 1, "items": range(2)}
    assert pool.map(abs, iter([-1, -2]), chunk_size=2, progress=lambda state: seen.append(state.done)) == [1, 2]
    assert seen[-1] == 2


async def test_leaving_the_loop_over_a_map_cancels_the_rest(direct, tmp_path):
    pid_file = tmp_path / "pid"

    def work(stays):
        if stays:
            pid_file.write_text(str(os.getpid()))
            threading.Event().wait(600)

    for _ in blocking.FunctionPool(direct, max_running=2).map_unordered(work, [False, True], chunk_size=1):
        pid = await until(lambda: pid_file.exists() and pid_file.read_text())
        assert is_alive(pid)
        break
    await until(lambda: not is_alive(pid))


def test_a_campaign_asks_a_plain_function_and_detaches_when_its_loop_is_left(tmp_path):
    stage = Stage(name="square", command="echo {{n}}", params={"n": [1, 2]})
    cluster = Cluster("direct", state_directory=str(tmp_path / "state"))
    campaign = blocking.Campaign([stage], state_file=tmp_path / "campaign.db", clusters=cluster, directory=tmp_path)
    for _ in campaign.events(already_done=lambda task: task.params["n"] == 1):
        break
    campaign.run(already_done=lambda task: task.params["n"] == 1)  # It would be refused if the first run went on.
    assert [task.state for task in campaign.tasks()] == [TaskState.SKIPPED, TaskState.SUCCEEDED]
    assert (campaign.stages, campaign.directory) == ((stage,), tmp_path)

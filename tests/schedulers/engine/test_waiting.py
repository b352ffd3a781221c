"""When waiters ask the scheduler. The real `Waiter` runs in virtual time, on a cluster that is a few variables."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from cerulean_async import JobStatus, LoginError, SchedulerUnavailableError
from cerulean_async.concurrency import clock
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects import JobId, Phase, Row
from cerulean_async.schedulers.engine import watch
from cerulean_async.schedulers.engine.record.store import UNREADABLE_TIMEOUT, UnreadableRecordError
from cerulean_async.schedulers.engine.status import Depth, JobRef, Observation
from cerulean_async.schedulers.engine.wait import Waiter
from tests.kit.virtual_time import in_virtual_time
from tests.kit.waiting import until


class Journal:
    """Stands in for the file watcher."""

    started = False

    def __init__(self):
        self._lines = []

    def append(self, line):
        if self.started:
            self._lines.append(line)
            self._on_news()

    async def start(self, on_news):
        self.started, self._on_news = True, on_news

    def keep_watching(self):
        pass

    def stop(self):
        self.started = False

    def take_journal_lines(self):
        lines, self._lines = self._lines, []
        return lines


class Cluster:
    """Stands in for both the connection and the status reader. Every job runs until the test says otherwise."""

    def __init__(self, poll_interval=30, grace_period=60):
        self.tasks = OwnedTasks()
        self.settings = Settings("", "~", poll_interval, 60, 120, grace_period)
        self.dialect = SimpleNamespace(first_index=0, query_pause=1.0, format_id=str, job_in_journal=lambda line: None)
        self.polls, self.journal, self.ended, self.missing, self.errors = [], Journal(), set(), set(), {}
        self.waiting = {}
        """The reason of each job that is in the queue and does not run."""
        self.depths = {}
        self.outage = None
        self._waiter = Waiter(self, self, self.journal)

    def wait(self, number):
        async def wait():
            with self._waiter.watch(JobRef(JobId(str(number)), f"tag{number}")) as ended:
                await ended
                return clock.now()

        return asyncio.create_task(wait())

    def watch(self, number):
        return watch.changes(self, self._waiter, JobRef(JobId(str(number)), f"tag{number}"))

    def end(self, number, *, in_journal=True):
        self.ended.add(number)
        if in_journal:
            self.journal.append(f"tag{number} 0")

    def pauses(self, since=0):
        return [after - before for before, after in itertools.pairwise(self.polls) if before >= since]

    async def observe_fresh(self, refs):
        self.polls.append(clock.now())
        if self.outage:
            raise self.outage
        for caller, ref in refs:
            number = int(ref.job.number)
            row = None if number in self.missing else Row(number=ref.job.number, phase=Phase.RUNNING, state="R")
            if number in self.waiting:
                row = Row(number=ref.job.number, phase=Phase.QUEUED, state="Q", reason=self.waiting[number])
            status = JobStatus.DONE if number in self.ended else row.status if row else JobStatus.RUNNING
            self.depths[number] = ref.depth
            yield caller, self.errors.get(number) or Observation(ref.job, status, row)


@pytest.mark.parametrize("waiters", [1, 500])
@in_virtual_time
async def test_pauses_double_up_to_the_poll_interval_however_many_wait(waiters):
    cluster = Cluster(poll_interval=30)
    waits = [cluster.wait(number) for number in range(waiters)]

    await asyncio.sleep(3600)

    assert cluster.pauses()[:4] == pytest.approx([2, 4, 8, 16], rel=0.2)
    assert all(round(pause, 3) == 30 for pause in cluster.pauses()[4:])
    assert 118 <= len(cluster.polls) <= 124
    assert not any(wait.done() for wait in waits)


@pytest.mark.parametrize(("in_journal", "earliest", "latest"), [(True, 0, 0), (False, 100, 301)])
@in_virtual_time
async def test_ending_is_seen_at_once_if_the_journal_has_it_and_otherwise_at_the_next_poll(
    in_journal, earliest, latest
):
    cluster = Cluster(poll_interval=300)
    wait = cluster.wait(1)
    await asyncio.sleep(600)

    cluster.end(1, in_journal=in_journal)

    assert earliest <= await wait - 600 <= latest


@in_virtual_time
async def test_jobs_that_end_in_quick_succession_cost_one_query_a_second():
    cluster = Cluster()
    waits = [cluster.wait(number) for number in range(600)]

    for number in range(600):
        await asyncio.sleep(0.1)
        cluster.end(number)

    assert max(await asyncio.gather(*waits)) < 61.1
    assert 60 <= len(cluster.polls) <= 65


@in_virtual_time
async def test_missing_job_is_checked_five_times_in_a_grace_period():
    cluster = Cluster(poll_interval=300, grace_period=60)
    cluster.missing.add(1)
    wait = cluster.wait(1)

    await asyncio.sleep(600)

    assert cluster.pauses()[0] < 0.5
    assert max(cluster.pauses()) == pytest.approx(12)
    assert not wait.done()


@in_virtual_time
async def test_outage_slows_the_polls_and_ends_no_wait():
    cluster = Cluster()
    cluster.outage = SchedulerUnavailableError("down")
    wait = cluster.wait(1)
    await asyncio.sleep(3600)

    cluster.outage = None
    cluster.end(1, in_journal=False)

    assert await wait < 3611
    assert all(7.5 <= pause <= 11 for pause in cluster.pauses(since=60))


@in_virtual_time
async def test_error_that_is_not_transient_ends_every_wait():
    cluster = Cluster()
    cluster.outage = LoginError("refused")

    assert await asyncio.gather(cluster.wait(1), cluster.wait(2), return_exceptions=True) == [cluster.outage] * 2


@in_virtual_time
async def test_unreadable_record_ends_its_own_wait_after_a_while_and_no_other():
    cluster = Cluster()
    cluster.errors[1] = UnreadableRecordError("no permission")
    unlucky, other = cluster.wait(1), cluster.wait(2)

    with pytest.raises(UnreadableRecordError):
        await unlucky

    assert UNREADABLE_TIMEOUT <= clock.now() < UNREADABLE_TIMEOUT + 13
    assert not other.done()


@in_virtual_time
async def test_nothing_is_asked_once_the_last_waiter_has_gone():
    cluster = Cluster()
    wait = cluster.wait(1)
    await asyncio.sleep(100)

    wait.cancel()
    await cluster.tasks.finish(timeout=3600)

    assert clock.now() == 100


async def collect(changes):
    return [(info.status, info.reason) async for info in changes]


@in_virtual_time
async def test_watch_reports_each_change_once_and_through_a_requeue_and_an_outage():
    cluster = Cluster()
    cluster.waiting[1] = "Priority"
    watcher = asyncio.create_task(collect(cluster.watch(1)))

    for step in [
        lambda: cluster.waiting.update({1: "Resources"}),
        cluster.waiting.clear,
        lambda: setattr(cluster, "outage", SchedulerUnavailableError("down")),
        lambda: cluster.waiting.update({1: "BeginTime"}),
        lambda: setattr(cluster, "outage", None),
        cluster.waiting.clear,
        lambda: cluster.missing.add(1),
        lambda: cluster.end(1),
    ]:
        await asyncio.sleep(100)
        step()

    waiting, running = JobStatus.WAITING, (JobStatus.RUNNING, None)
    expected = [(waiting, "Priority"), (waiting, "Resources"), running, (waiting, "BeginTime"), running]
    assert await watcher == [*expected, (JobStatus.DONE, None)]


@pytest.mark.parametrize("watchers", [1, 1000])
@in_virtual_time
async def test_watchers_cost_the_same_queries_however_many_they_are_and_however_their_jobs_change(watchers):
    cluster = Cluster(poll_interval=30)
    tasks = [asyncio.create_task(collect(cluster.watch(number))) for number in range(watchers)]

    for second in range(290):
        cluster.waiting = dict.fromkeys(range(watchers), f"reason {second}")
        await asyncio.sleep(1)

    assert len(cluster.polls) == 13
    cluster.ended.update(range(watchers))
    assert {len(seen) for seen in await asyncio.gather(*tasks)} == {14}


@in_virtual_time
async def test_polls_for_others_read_a_watched_jobs_record_only_once_it_has_changed():
    cluster = Cluster(poll_interval=300)
    changes = cluster.watch(1)
    await anext(changes)
    await asyncio.sleep(1000)

    async def poll_for_another():
        cluster.depths.clear()
        cluster.end(2)
        await cluster.wait(2)
        return cluster.depths[1]

    assert await poll_for_another() is Depth.MINIMAL
    cluster.waiting[1] = "BeginTime"
    assert [await poll_for_another() for _ in range(3)] == [Depth.MINIMAL, Depth.FULL, Depth.MINIMAL]
    assert (await anext(changes)).reason == "BeginTime"
    await changes.aclose()


@in_virtual_time
async def test_slow_consumer_holds_up_nobody_and_keeps_only_the_newest_changes():
    cluster = Cluster(poll_interval=1)
    slow, quick = cluster.watch(1), asyncio.create_task(collect(cluster.watch(1)))
    await anext(slow)

    for step in range(watch.MAX_UNREAD + 50):
        cluster.waiting[1] = str(step)
        await asyncio.sleep(3)
    cluster.end(1)

    everything = await quick
    assert len(everything) == watch.MAX_UNREAD + 52
    assert await collect(slow) == everything[-watch.MAX_UNREAD - 1 :]


@pytest.mark.parametrize("how", ["break", "cancel", "aclose"])
@in_virtual_time
async def test_nothing_is_asked_once_the_last_watcher_has_gone(how):
    cluster = Cluster()
    if how == "break":
        async for _ in cluster.watch(1):
            break
    elif how == "cancel":
        watcher = asyncio.create_task(collect(cluster.watch(1)))
        await until(lambda: cluster.polls)
        watcher.cancel()
    else:
        changes = cluster.watch(1)
        await anext(changes)
        await changes.aclose()

    await asyncio.sleep(3600)

    assert len(cluster.polls) == 1
    assert asyncio.all_tasks() == {asyncio.current_task()}


@in_virtual_time
async def test_watch_gives_the_changes_before_an_error_and_then_raises_it():
    cluster = Cluster()
    changes = cluster.watch(1)
    await anext(changes)
    cluster.waiting[1] = "BeginTime"
    await asyncio.sleep(100)
    cluster.outage = LoginError("refused")
    await asyncio.sleep(100)

    assert (await anext(changes)).reason == "BeginTime"
    with pytest.raises(LoginError):
        await anext(changes)

"""When waiters ask the scheduler. The real `Waiter` runs in virtual time, on a cluster that is a few variables."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from cerulean_async import JobStatus, LoginError, SchedulerUnavailableError
from cerulean_async.concurrency import clock
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects import JobId, Phase, Reply, Row
from cerulean_async.schedulers.engine.connection import RoundTrip
from cerulean_async.schedulers.engine.record.store import UNREADABLE_TIMEOUT, UnreadableRecordError
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation
from cerulean_async.schedulers.engine.wait import Waiter
from tests.kit.virtual_time import in_virtual_time

LONGEST_JOURNAL_PAUSE = 0.5


class Cluster:
    """Stands in for both the connection and the status reader. Every job runs until the test says otherwise."""

    def __init__(self, poll_interval=30, grace_period=60):
        self.tasks = OwnedTasks()
        self.settings = Settings("", "~", poll_interval, 60, 120, grace_period)
        self.dialect = SimpleNamespace(first_index=0, query_pause=1.0, format_id=str)
        self.polls, self.journal, self.ended, self.missing, self.errors = [], [], set(), set(), {}
        self.outage = None
        self._waiter = Waiter(self, self)

    def wait(self, number):
        async def wait():
            with self._waiter.watch(JobRef(JobId(str(number)), f"tag{number}")) as ended:
                await ended
                return clock.now()

        return asyncio.create_task(wait())

    def end(self, number, *, in_journal=True):
        self.ended.add(number)
        if in_journal:
            self.journal.append(f"tag{number} 0")

    def pauses(self, since=0):
        return [after - before for before, after in itertools.pairwise(self.polls) if before >= since]

    async def ask_files(self, command, functions):
        _, _, offset = command.partition(" ")
        lines = self.journal[int(offset) :] if offset else []
        return RoundTrip([Reply(0, "\n".join([str(len(self.journal)), *lines]), "")], 0, "login")

    async def observe_fresh(self, refs):
        self.polls.append(clock.now())
        if self.outage:
            raise self.outage
        for watch, ref in refs:
            number = int(ref.job.number)
            row = None if number in self.missing else Row(number=ref.job.number, phase=Phase.RUNNING, state="R")
            status = JobStatus.DONE if number in self.ended else JobStatus.RUNNING
            yield watch, self.errors.get(number) or Observation(ref.job, status, row)


@pytest.mark.parametrize("waiters", [1, 500])
@in_virtual_time
async def test_pauses_double_up_to_the_poll_interval_however_many_wait(waiters):
    cluster = Cluster(poll_interval=30)
    waits = [cluster.wait(number) for number in range(waiters)]

    await asyncio.sleep(3600)

    assert cluster.pauses()[:4] == pytest.approx([2, 4, 8, 16], rel=0.2)
    assert all(30 <= round(pause, 3) <= 30 + LONGEST_JOURNAL_PAUSE for pause in cluster.pauses()[4:])
    assert 118 <= len(cluster.polls) <= 124
    assert not any(wait.done() for wait in waits)


@pytest.mark.parametrize(("in_journal", "earliest", "latest"), [(True, 0, LONGEST_JOURNAL_PAUSE), (False, 100, 301)])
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
    assert max(cluster.pauses()) == pytest.approx(12, abs=LONGEST_JOURNAL_PAUSE)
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

"""What a submit does after each answer: the real `Submitter`, in virtual time, with a script for the login node.

tests/faults shows on real daemons that the login node gives these answers.
"""

import itertools
from types import SimpleNamespace

import attrs
import pytest

from cerulean_async import (
    ConnectionLostError,
    JobDescription,
    KeyConflictError,
    LocalTerminal,
    LoginError,
    PartialSubmitError,
    QueueFullError,
    RecordError,
    SchedulerUnavailableError,
    SlurmScheduler,
    SubmitRefusedError,
    SubmitUnsettledError,
)
from cerulean_async.concurrency import clock
from cerulean_async.jobs.spec import snapshot
from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects import Answer, Phase, ProbeResult, Row
from cerulean_async.schedulers.engine.connection import ClusterFacts
from cerulean_async.schedulers.engine.queue import Listing
from cerulean_async.schedulers.engine.record.format import VOID
from cerulean_async.schedulers.engine.submit.arrays import SubmitManyCall, Submitter
from cerulean_async.schedulers.engine.submit.at_most_once import SubmitServices
from cerulean_async.schedulers.engine.submit.dependencies import DependencyResolver
from cerulean_async.schedulers.engine.submit.recovery import Recovery
from cerulean_async.schedulers.engine.submit.request import SubmitReply
from tests.kit.virtual_time import in_virtual_time

SUBMIT_TIMEOUT = 120
# What sbatch prints.
DOWN = "Unable to contact slurm controller (connect failure)"
NO_ANSWER = "Socket timed out on send/recv operation"
REFUSED = "invalid partition specified"
FULL = "QOSMaxSubmitJobPerUserLimit"
OWN_LIMIT = "AssocMaxSubmitJobLimit"
# What else can come of a call of sbatch.
ACCEPTED, ID_LOST, LINK_CUT = "accepted", "the job is made, but its id is lost", "the link is cut before it runs"


class LoginNode:
    """Stands in for the connection, the record, the queue and submit.sh. `answers` says what each sbatch does."""

    def __init__(self, answers=(), *, max_array_size=1000, queue_cap=None):
        self.dialect = SlurmScheduler(LocalTerminal())._dialect
        self.settings = Settings("", "/state", 30, 60, SUBMIT_TIMEOUT, 60)
        self.max_array_size, self.queue_cap = max_array_size, queue_cap
        self.answers = itertools.chain(answers, itertools.repeat(ACCEPTED))
        self.keys, self.rows, self.sizes, self.sbatch_times = {}, [], [], []
        self.jobs_made = 0
        self.error = None
        recovery = Recovery(self, self, self, self)
        dependencies = DependencyResolver(self, self, SimpleNamespace(observe=None))  # No job here has a parent.
        self._submitter = Submitter(SubmitServices(self, self, self, recovery, dependencies))

    async def submit(self, command="true", key="key"):
        return (await self._submitter.submit(snapshot(JobDescription(command=command)), key)).owner

    async def submit_many(self, descriptions, key="key"):
        return await self._submitter.submit_many(SubmitManyCall([*map(snapshot, descriptions)], key, None))

    async def facts(self):
        probe = ProbeResult("alpha", "24.11.5", self.max_array_size)
        return ClusterFacts(probe, "login", "/home", "022", "/state", "/state/v1/alpha")

    async def by_key(self, key, position=0):
        if self.error:
            raise self.error
        record = self.keys.get((key, position))
        return attrs.evolve(record) if record else None

    async def fresh_listing(self):
        return Listing(Answer(self.rows))

    async def send(self, function, record, *arguments, job_settings=""):
        key = record.header.key, record.header.position
        if function == "cr_submit":
            if key in self.keys:
                return SubmitReply("taken", "")
            self.keys[key] = attrs.evolve(record)
        stored = self.keys[key]
        if function == "cr_adopt_or_give_up":
            stored.owner = stored.owner or arguments[0]
            if stored.owner == VOID:
                del self.keys[key]
        elif failure := self._sbatch(stored):
            return SubmitReply("failed", f"1 {failure}")
        record.owner = stored.owner
        return SubmitReply("id", record.owner)

    def _sbatch(self, record):
        self.sbatch_times.append(clock.now())
        answer = next(self.answers)
        if self.queue_cap and sum(self.sizes) + record.header.count > self.queue_cap:
            answer = FULL
        if answer in (ACCEPTED, ID_LOST):
            self.rows.append(Row(number=str(len(self.rows) + 1), tag=record.tag, phase=Phase.QUEUED, state="PD"))
            self.sizes.append(record.header.count)
        if answer in (ID_LOST, LINK_CUT):
            raise ConnectionLostError("cut")
        if answer != ACCEPTED:
            return answer
        record.owner = self.rows[-1].number
        return None


@pytest.mark.parametrize("count", range(4))
@pytest.mark.parametrize("last", [ACCEPTED, ID_LOST])
@in_virtual_time
async def test_any_run_of_failures_leaves_exactly_one_job(count, last):
    for failures in itertools.product([DOWN, NO_ANSWER, LINK_CUT], repeat=count):
        node = LoginNode([*failures, last])

        assert await node.submit() == "1"
        assert (len(node.rows), len(node.sbatch_times)) == (1, count + 1), failures


@in_virtual_time
async def test_repeat_gives_the_same_job_with_no_pause_and_another_description_is_a_conflict():
    node = LoginNode()

    assert [await node.submit(), await node.submit(), await node.submit(key="other")] == ["1", "1", "2"]
    with pytest.raises(KeyConflictError):
        await node.submit("false")
    assert (clock.now(), len(node.rows)) == (0, 2)


@in_virtual_time
async def test_outage_is_retried_with_growing_pauses_until_the_deadline_and_then_frees_the_key():
    node = LoginNode(itertools.repeat(DOWN))

    with pytest.raises(SchedulerUnavailableError, match="connect failure"):
        await node.submit()

    pauses = [after - before for before, after in itertools.pairwise(node.sbatch_times)]
    assert pauses[:6] == pytest.approx([0.25, 0.5, 1, 2, 4, 8], rel=0.25)
    assert all(6 <= pause <= 8 for pause in pauses[5:-1])
    assert node.sbatch_times[-1] == pytest.approx(SUBMIT_TIMEOUT)
    assert not node.keys


@pytest.mark.parametrize("doubt", [NO_ANSWER, LINK_CUT])
@in_virtual_time
async def test_one_answer_that_leaves_doubt_keeps_the_key_claimed_at_the_deadline(doubt):
    node = LoginNode(itertools.chain([DOWN, doubt], itertools.repeat(DOWN)))

    with pytest.raises(SubmitUnsettledError) as raised:
        await node.submit()

    assert raised.value.key == "key"
    assert list(node.keys) == [("key", 0)]


@pytest.mark.parametrize(("first", "error"), [(DOWN, LoginError), (ID_LOST, SubmitUnsettledError)])
@in_virtual_time
async def test_refused_login_is_not_retried_and_never_hides_a_job_that_may_exist(first, error):
    node = LoginNode([first])
    node.error = LoginError("refused")

    with pytest.raises(error):
        await node.submit()

    assert clock.now() < 1


@pytest.mark.parametrize(
    ("answer", "error", "tries"),
    [(REFUSED, SubmitRefusedError, 1), (FULL, QueueFullError, 1), (OWN_LIMIT, SubmitRefusedError, 2)],
)
@in_virtual_time
async def test_refusal_frees_the_key_and_is_not_waited_out(answer, error, tries):
    node = LoginNode(itertools.repeat(answer))

    with pytest.raises(error, match=answer):
        await node.submit()

    assert (node.keys, len(node.sbatch_times)) == ({}, tries)


@in_virtual_time
async def test_limit_on_the_users_own_jobs_is_a_full_queue_while_they_have_some():
    node = LoginNode([ACCEPTED, OWN_LIMIT])
    await node.submit(key="first")

    with pytest.raises(QueueFullError, match="when some have ended"):
        await node.submit()


@in_virtual_time
async def test_key_whose_record_has_gone_is_never_used_for_a_new_job():
    node = LoginNode()
    node.keys["key", 0] = None

    with pytest.raises(RecordError, match="its job may have run"):
        await node.submit()

    assert not node.rows


@in_virtual_time
async def test_list_is_split_by_resources_and_by_the_largest_array_and_a_repeat_keeps_that_split():
    node = LoginNode(max_array_size=4)
    jobs = [JobDescription(command="true", memory=memory) for memory in [100] * 5 + [200, 100, 200]]

    job_ids = await node.submit_many(jobs)

    assert job_ids == ["1_0", "1_1", "1_2", "1_3", "2_0", "3_0", "2_1", "3_1"]
    node.max_array_size = 3
    assert await node.submit_many(jobs) == job_ids
    assert node.sizes == [4, 2, 2]


@in_virtual_time
async def test_jobs_that_would_share_one_of_the_schedulers_files_are_no_array():
    node = LoginNode()

    await node.submit_many([JobDescription(command="true", system_out_file="/shared.log")] * 3)

    assert node.sizes == [1, 1, 1]


@in_virtual_time
async def test_full_queue_halves_the_arrays_until_it_is_filled_and_a_repeat_submits_only_the_rest():
    node = LoginNode(queue_cap=11)
    jobs = [JobDescription(command="true")] * 16

    with pytest.raises(PartialSubmitError) as raised:
        await node.submit_many(jobs)

    assert node.sizes == [8, 2, 1]
    assert raised.value.job_ids[10:] == ["3", *[None] * 5]
    node.queue_cap = None
    assert (await node.submit_many(jobs))[:11] == raised.value.job_ids[:11]
    assert node.sizes == [8, 2, 1, 5]

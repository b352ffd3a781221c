"""An answer that is too long for a terminal is fetched in halves, and puts only its own job in doubt."""

import re
from types import SimpleNamespace

import pytest

from cerulean_async import DeadlineError, OutputLimitError
from cerulean_async.concurrency import OwnedTasks
from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects import Answer, JobId, Phase, Reply, Row
from cerulean_async.schedulers.engine.connection import RoundTrip
from cerulean_async.schedulers.engine.record import Header, RecordStore, TaskAddress
from cerulean_async.schedulers.engine.status import JobRef
from cerulean_async.schedulers.engine.status.evidence import Evidence, Need, RuleSettings
from cerulean_async.schedulers.engine.status.history import History
from cerulean_async.schedulers.engine.status.records import JobLookup

NUMBERS = [str(number) for number in range(1, 10)]


class Cluster:
    """Stands in for the connection. It answers for at most two jobs at once, and for those in `errors` never."""

    def __init__(self, errors=()):
        self.errors = dict(errors)
        self.tasks = OwnedTasks()
        self.settings = Settings("", "~", 30, 60, 120, 60)
        self.dialect = SimpleNamespace(
            history_commands=lambda queries: [" ".join(f"job={query.job.number}" for query in queries)],
            parse_history=lambda replies, queries: Answer(
                [Row(number=number, phase=Phase.ENDED, state="over") for number in replies[0].stdout.split()]
            ),
            log_file=lambda query: None,
        )

    async def facts(self):
        return SimpleNamespace(root="/state")

    async def ask_scheduler(self, commands, paths):
        return self._answer(re.findall(r"job=(\d)", commands[0]), "{} ".format)

    async def ask_files(self, command):
        def record(tag):
            return f"jobs/{tag}/record\n cerulean-record 2 login {Header(key=tag, fingerprint='').to_json()}\n"

        return self._answer(re.findall(r"jobs/(\d) 0", command), record)

    def _answer(self, numbers, text_of):
        if len(numbers) > 2:
            raise OutputLimitError("too long")
        for number in self.errors.keys() & numbers:
            raise self.errors[number]
        return RoundTrip([Reply(0, "".join(map(text_of, numbers)), "")], 0, "login")


async def history_on(cluster):
    """By number, the states that history has given, or `None` for a job that is in doubt."""
    lookups = [JobLookup(JobRef(JobId(number)), Evidence(settings=RuleSettings(grace_period=60))) for number in NUMBERS]
    await History(cluster).add_to_evidence(lookups, Need.HISTORY)
    return {
        lookup.ref.job.number: None if lookup.evidence.history_flaw else [row.state for row in lookup.evidence.history]
        for lookup in lookups
    }


async def test_history_is_whole():
    assert await history_on(Cluster()) == {number: ["over"] for number in NUMBERS}


@pytest.mark.parametrize(
    ("error", "doubted"), [(OutputLimitError("too long"), {"3"}), (DeadlineError("too slow"), {"3", "4"})]
)
async def test_history_that_cannot_be_had_puts_only_the_jobs_of_that_request_in_doubt(error, doubted):
    found = await history_on(Cluster({"3": error}))

    assert found == {number: None if number in doubted else ["over"] for number in NUMBERS}


async def test_records_come_whole_and_in_order():
    entries, _ = await RecordStore(Cluster()).read([TaskAddress(f"jobs/{tag}") for tag in NUMBERS])

    assert [entry.record.header.key for entry in entries] == NUMBERS


async def test_one_record_that_is_too_long_is_an_error_and_not_absent():
    with pytest.raises(OutputLimitError):
        await RecordStore(Cluster({"1": OutputLimitError("too long")})).read([TaskAddress("jobs/1")])

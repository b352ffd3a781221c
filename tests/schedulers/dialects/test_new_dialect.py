"""A scheduler that the package has never heard of needs only this file: a dialect, a class, and one registration."""

import copy
import re
from pathlib import Path

import pytest

from cerulean_async import JobDescription, JobStatus, Outcome, Scheduler, connect
from cerulean_async.schedulers import kinds, shell
from cerulean_async.schedulers.dialects import Answer, Dialect, Phase, ProbeResult, Row
from tests.kit.waiting import until


class Toy(Dialect):
    """Runs each job at once, as the leader of a session. Its id is that process's, and USR1 cancels it."""

    name = "toy"
    title = "Toy"
    commands = ("setsid", "ps")
    id_pattern = r"(?P<number>\d+)(?:_(?P<index>\d+))?"
    id_example = "4711"
    accepted = "([0-9]+)"
    cancel_program = "kill -s USR1"
    harmless_cancel_errors = "No such process"
    identity = "cr_native=$$ cr_task=0 CERULEAN_JOB_ID=$$"
    hooks = "cr_may_stop_job() { [[ $1 == USR1 ]]; }"
    inherits_environment = True
    query_pause = 0.05

    version = None

    def probe_commands(self):
        return ['echo "$TOY_RELEASE"']

    def parse_probe(self, replies):
        return ProbeResult(cluster="here", version=replies[0].checked("echo").strip(), max_array_size=1)

    def configured(self, probe):
        dialect = copy.copy(self)
        dialect.version = probe.version
        return dialect

    def submit_command(self, submission):
        return f'BUILT_FOR={self.version} setsid bash "$PWD/job.sh" </dev/null &>>log & echo $!'

    def list_command(self):
        return 'ps -ww -U "$UID" -o pid=,sid=,args='

    def parse_listing(self, reply):
        leaders = re.findall(r"^ *(\d+) +\1 .*/toy-here/jobs/(\w+)/job\.sh$", reply.checked("ps"), re.MULTILINE)
        return Answer([Row(number=number, tag=tag, phase=Phase.RUNNING, state="up") for number, tag in leaders])


class ToyScheduler(Scheduler):
    _dialect = Toy()


@pytest.fixture
def toy(monkeypatch, tmp_path):
    """Connects to a cluster that has the given version."""
    monkeypatch.setitem(kinds.SCHEDULERS, Toy, ToyScheduler)
    return lambda version="1.0": connect("toy", prefix=f"TOY_RELEASE={version}", state_directory=tmp_path)


async def test_its_jobs_get_keys_outcomes_and_variables(toy):
    job = JobDescription(command="echo $CERULEAN_SCHEDULER $CERULEAN_JOB_ID; exit 3")
    async with toy() as scheduler:
        info = await scheduler.run(job, key="once")
        assert await scheduler.submit(job, key="once") == info.job_id

    assert (info.outcome, info.exit_code) == (Outcome.FAILED, 3)
    assert Path(info.stdout_file).read_text() == f"toy {info.job_id}\n"


async def test_its_hook_makes_its_own_signal_a_stop(toy, tmp_path):
    job = JobDescription(command="trap 'exit 0' USR1; touch ready; sleep 600 & wait", working_directory=tmp_path)
    async with toy() as scheduler:
        job_id = await scheduler.submit(job)
        await until((tmp_path / "ready").exists)
        assert await scheduler.get_status(job_id) is JobStatus.RUNNING

        await scheduler.cancel(job_id)

        assert (await scheduler.wait(job_id)).outcome is Outcome.CANCELLED
    (events,) = tmp_path.glob("v1/toy-here/jobs/*/0.events")
    assert re.search(r"^exit \d+ 0 USR1 ", events.read_text(), re.MULTILINE)


async def test_each_clusters_probe_configures_its_own_commands(toy):
    async with toy("1.0") as old, toy("2.0") as new:
        await old.describe()
        infos = [await scheduler.run(JobDescription(command="printenv BUILT_FOR")) for scheduler in (new, old)]

    assert [Path(info.stdout_file).read_text() for info in infos] == ["2.0\n", "1.0\n"]


def test_no_shared_shell_file_asks_which_scheduler_it_is_on():
    files = list(Path(shell.__file__).parent.rglob("*.sh"))
    assert files
    assert [file.name for file in files if "CERULEAN_SCHEDULER" in file.read_text()] == []

"""The LSF dialect on recorded answers of volclava, which shares LSF's ancestry. Its `bjobs -o` has too few fields."""

import json
import subprocess

import pytest

from cerulean_async import Outcome, QueueInfo, SchedulerUnavailableError
from cerulean_async.schedulers.dialects import HistoryQuery, JobId, Reply, SubmitFailure
from cerulean_async.schedulers.dialects.lsf import Lsf
from tests.recordings.scenario import RECORDINGS

STEPS = {step["label"]: step for step in json.loads((RECORDINGS / "volclava-2.2/answers.json").read_text())}
REPLIES = {label: Reply(step["exit_code"], step["stdout"], step["stderr"]) for label, step in STEPS.items()}


def test_the_id_of_a_submit_is_found_as_the_login_node_finds_it():
    match = '[[ $1 =~ $2 ]] && echo -n "${BASH_REMATCH[1]}"'
    arguments = [f"\n{REPLIES['submit'].stdout}", f"\n{Lsf.accepted}\n"]
    number = subprocess.check_output(["bash", "-c", match, "bash", *arguments], text=True)
    assert f"{number}[2]" in STEPS["history"]["command"]


@pytest.mark.parametrize(
    ("label", "failure"),
    [
        ("submit to no queue", SubmitFailure.REFUSED),
        ("submit for too long", SubmitFailure.REFUSED),
        ("submit without lim", SubmitFailure.TRANSIENT),
        ("submit without mbd", SubmitFailure.TRANSIENT),
    ],
)
def test_failed_submits(label, failure):
    assert Lsf().classify(REPLIES[label].exit_code, REPLIES[label].stderr) is failure


def test_a_job_that_has_moved_on_is_no_error():
    assert Lsf().check_cancel(REPLIES["cancel"]) is None
    assert Lsf().error_of_control(REPLIES["signal a waiting job"]) is None
    assert Lsf().error_of_control(REPLIES["release a finished job"]) is None


@pytest.mark.parametrize("daemon", ["lim", "mbd"])
def test_an_outage_is_never_taken_for_an_answer(daemon):
    assert '"JOBS":\t0' in REPLIES[f"listing without {daemon}"].stdout
    assert Lsf().parse_listing(REPLIES[f"listing without {daemon}"]).flaw
    assert Lsf().parse_listing(REPLIES[f"job without {daemon}"]).flaw
    with pytest.raises(SchedulerUnavailableError):
        Lsf().check_cancel(REPLIES[f"cancel without {daemon}"])


def test_history_of_a_failed_task_a_job_cancelled_on_hold_and_a_success():
    jobs = [Lsf().parse_id(word) for word in STEPS["history"]["command"][-3:]]
    replies = [Reply(0, "", ""), Reply(255, "", "No job found\n"), REPLIES["history"]]
    rows = Lsf().parse_history(replies, [HistoryQuery(job) for job in jobs]).rows
    endings = {JobId(row.number, *row.indices): (row.outcome, row.exit_code) for row in rows}
    assert [endings[job] for job in jobs] == [(Outcome.FAILED, 3), (Outcome.FAILED, None), (Outcome.SUCCEEDED, 0)]


def test_queues():
    load = {"up": True, "cpus": 64, "idle_cpus": 64}
    assert Lsf().parse_queues([REPLIES[command.split()[0]] for command in Lsf().queues_commands()]) == [
        QueueInfo(name="short", default=False, max_time=1800, max_memory=2000, waiting_jobs=0, **load),
        QueueInfo(name="normal", default=True, max_memory=24102, waiting_jobs=1, **load),
    ]

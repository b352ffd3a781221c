"""The Torque dialect against what a real 6.1.3 answered."""

import json
from pathlib import Path

import pytest

from cerulean_async import Outcome, SchedulerUnavailableError, SetupError
from cerulean_async.schedulers.dialects import Phase, Reply, SubmitFailure
from cerulean_async.schedulers.dialects.torque.dialect import Torque

RECORDINGS = Path(__file__).parents[2] / "recordings"
SCENARIOS = sorted(path.stem for path in (RECORDINGS / "torque").glob("*.json"))
torque = Torque()


def steps(scenario, kind="torque"):
    recorded = json.loads((RECORDINGS / kind / f"{scenario}.json").read_text())
    return [(step["command"], Reply(step["exit_code"], step["stdout"], step["stderr"])) for step in recorded]


def reply(scenario, step):
    return steps(scenario)[step][1]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_listed_job_is_read_and_every_accepted_id_recognised(scenario):
    recorded = steps(scenario)
    assert recorded
    for command, answer in recorded:
        if command[:2] == ["qstat", "-x"] and "-u" not in command and answer.exit_code in (0, 153):
            listing = torque.parse_listing(answer)
            assert (len(listing.rows), listing.flaw) == (answer.stdout.count("<Job>"), None)
            assert all((row.phase is Phase.ENDED) == (row.state == "C") == bool(row.outcome) for row in listing.rows)
        elif command[0] == "qsub" and answer.exit_code == 0 and answer.stdout.endswith(".vm\n"):
            assert torque.parse_id(answer.stdout.strip().replace("[]", "")).server == ".vm"


@pytest.mark.parametrize(
    ("scenario", "step", "phase", "outcome", "exit_code"),
    [
        ("queued", 1, Phase.QUEUED, None, None),
        ("waiting", 1, Phase.QUEUED, None, None),
        ("held_and_released", 1, Phase.HELD, None, None),
        ("hold_queued_and_running", 9, Phase.RUNNING, None, None),
        ("suspended", 2, Phase.RUNNING, None, None),
        ("success", 3, Phase.ENDED, Outcome.SUCCEEDED, 0),
        ("nonzero_exit", 1, Phase.ENDED, Outcome.FAILED, 3),
        ("killed_by_signal", 1, Phase.ENDED, Outcome.FAILED, 137),
        ("killed_by_signal_variants", 6, Phase.ENDED, Outcome.FAILED, 138),
        ("cancelled_while_queued", 2, Phase.ENDED, Outcome.CANCELLED, None),
        ("cancelled_while_running", 3, Phase.ENDED, Outcome.CANCELLED, 143),
        ("walltime_exceeded", 1, Phase.ENDED, Outcome.TIMEOUT, None),
        ("walltime_exceeded_trapping", 1, Phase.ENDED, Outcome.TIMEOUT, None),
        ("cput_exceeded", 1, Phase.ENDED, Outcome.TIMEOUT, None),
        ("vmem_exceeded", 1, Phase.ENDED, Outcome.OUT_OF_MEMORY, None),
        ("workdir_removed_before_start", 4, Phase.ENDED, Outcome.START_FAILURE, None),
        ("dependency_afterok_failed", 5, Phase.ENDED, Outcome.DEPENDENCY_FAILED, None),
        ("dependency_afterok_failed", 6, Phase.ENDED, Outcome.DEPENDENCY_FAILED, None),
        ("server_down", 9, Phase.ENDED, Outcome.FAILED, 4),
    ],
)
def test_states_and_endings(scenario, step, phase, outcome, exit_code):
    (row,) = torque.parse_listing(reply(scenario, step)).rows
    assert (row.phase, row.outcome, row.exit_code) == (phase, outcome, exit_code)


def test_elements_of_an_array_have_their_own_endings():
    rows = torque.parse_listing(reply("array", 6)).rows
    assert [(row.number, *row.indices, row.exit_code) for row in rows[2:4]] == [("155", 2, 0), ("155", 3, 7)]


@pytest.mark.parametrize(("scenario", "step"), [("server_down", 3), ("trqauthd_down", 0)])
def test_an_outage_is_no_empty_queue(scenario, step):
    with pytest.raises(SchedulerUnavailableError, match="connect"):
        torque.parse_listing(reply(scenario, step))


@pytest.mark.parametrize(
    ("scenario", "step", "failure"),
    [
        *(("rejected_submits", step, SubmitFailure.REFUSED) for step in (0, 1, 2, 6, 8, 11, 12)),
        ("array_too_large", 1, SubmitFailure.REFUSED),
        ("queue_max_queuable", 0, SubmitFailure.QUEUE_FULL),
        ("queue_max_user_queuable", 0, SubmitFailure.QUEUE_FULL),
        ("server_max_user_queuable", 1, SubmitFailure.QUEUE_FULL),
        ("server_down", 4, SubmitFailure.TRANSIENT),
        ("trqauthd_down", 2, SubmitFailure.TRANSIENT),
        ("dependency_on_finished_job", 1, SubmitFailure.TRANSIENT),
    ],
)
def test_failed_submits(scenario, step, failure):
    answer = reply(scenario, step)
    assert torque.classify(answer.exit_code, answer.stderr) is failure


def test_qdel_may_miss_a_finished_job_but_not_the_server():
    torque.check_cancel(reply("qdel_completed_or_unknown", 1))
    torque.check_cancel(reply("qdel_completed_or_unknown", 3))
    for scenario, step in (("server_down", 5), ("qdel_completed_or_unknown", 8)):
        with pytest.raises(SchedulerUnavailableError):
            torque.check_cancel(reply(scenario, step))


def test_openpbs_is_not_taken_for_torque():
    with pytest.raises(SetupError, match=r"PBS 23\.06\.06, not to Torque; use pbs in the URL"):
        torque.parse_probe([steps("version", "openpbs")[0][1], Reply(0, "Server pbs\n", ""), Reply(0, "me\n", "")])


def test_why_jobs_wait_where_and_until_when():
    (row,) = torque.parse_listing(reply("waiting", 1)).rows
    assert (row.reason, row.queue_name, row.expected_start) == ("it waits for its begin time", "batch", 1798195572)

    def reasons(scenario):
        listings = [answer for command, answer in steps(scenario) if command[:2] == ["qstat", "-x"]]
        return {row.reason for answer in listings for row in torque.parse_listing(answer).rows if row.state == "H"}

    assert reasons("held_and_released") == {"it is held by its user"}
    assert reasons("dependency_afterok_satisfied") == {"it waits for another job"}
    assert "it waits for its turn in the array" in reasons("array")

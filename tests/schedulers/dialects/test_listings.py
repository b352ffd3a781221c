"""Listings that are odd, cut short or mangled never give a job a wrong status."""

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cerulean_async import Outcome, SchedulerUnavailableError
from cerulean_async.schedulers.dialects import HistoryQuery, JobId, Phase, Reply
from cerulean_async.schedulers.dialects.condor.dialect import Condor
from cerulean_async.schedulers.dialects.gridengine.dialect import GridEngine
from cerulean_async.schedulers.dialects.slurm.dialect import Slurm
from cerulean_async.schedulers.dialects.torque.dialect import Torque
from cerulean_async.schedulers.dialects.values import parse_indices


def squeue(*jobs):
    header = "JOBID STATE REASON EXIT_CODE SUBMIT_TIME START_TIME END_TIME TIME_LIMIT TRES_ALLOC NODELIST"
    header += " PARTITION WORK_DIR NAME"
    rows = [
        [
            job_id,
            state,
            *(rest or ["None", "0"]),
            "1798210423",
            "N/A",
            "N/A",
            "2:00",
            "mem=200M,node=1",
            "n1",
            "batch",
            "/h",
            name,
        ]
        for job_id, state, name, *rest in jobs
    ]
    return "".join("".join(f"{cell}@0badcafe" for cell in row) + "\n" for row in [header.split(), *rows])


def torque_qstat(*jobs):
    rows = (
        f"<Job><Job_Id>{job_id}.vm</Job_Id><Job_Name>{name}</Job_Name><job_state>{state}</job_state></Job>"
        for job_id, state, name in jobs
    )
    return f'<?xml version="1.0"?>\n<Data>{"".join(rows)}</Data>\n'


def gridengine_qstat(*jobs):
    rows = (
        f'    <job_list state="x">\n      <JB_job_number>{job_id}</JB_job_number>\n      <JB_name>{name}</JB_name>\n'
        f"      <state>{state}</state>\n    </job_list>\n"
        for job_id, state, name in jobs
    )
    return f"<?xml version='1.0'?>\n<job_info>\n  <job_info>\n{''.join(rows)}  </job_info>\n</job_info>\n"


def condor_q(*jobs, **attributes):
    more = "".join(f'<a n="{name}"><s>{value}</s></a>' for name, value in attributes.items())
    rows = (
        f'<c>\n    <a n="ClusterId"><i>{job_id}</i></a>\n    <a n="ProcId"><i>0</i></a>\n    {more}'
        f'<a n="JobBatchName"><s>{name}</s></a>\n    <a n="JobStatus"><i>{state}</i></a>\n</c>\n'
        for job_id, state, name in jobs
    )
    return f'<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n{"".join(rows)}</classads>\n'


# A dialect, how its listing is written, and its words for queued, running and something never heard of.
KINDS = {
    "slurm": (Slurm(), squeue, "PENDING", "RUNNING", "DREAMING"),
    "torque": (Torque(), torque_qstat, "Q", "R", "Z"),
    "gridengine": (GridEngine(), gridengine_qstat, "qw", "r", "Zz"),
    "condor": (Condor(), condor_q, "1", "2", "42"),
}
TRUTH = {"11": Phase.QUEUED, "12": Phase.RUNNING, "13": Phase.RUNNING}
each_kind = pytest.mark.parametrize("kind", KINDS)


def listing(kind, name="job"):
    _, write, *states = KINDS[kind]
    return write(*zip(TRUTH, states, ["a", name, "c"], strict=True))


def read(kind, text):
    """The phases by job, and whether the answer is taken to be whole."""
    try:
        answer = KINDS[kind][0].parse_listing(Reply(0, text, ""))
    except SchedulerUnavailableError:
        return {}, False
    return {row.number: row.phase for row in answer.rows}, answer.flaw is None


@each_kind
def test_an_unfamiliar_state_counts_as_alive(kind):
    assert read(kind, listing(kind)) == (TRUTH, True)


@each_kind
def test_an_empty_queue_is_whole(kind):
    assert read(kind, KINDS[kind][1]()) == ({}, True)


@each_kind
@settings(max_examples=50)
@given(name=st.text(st.characters(exclude_characters="<&]"), max_size=30) | st.just("\n11|COMPLETED|\n\udcff\x01"))
def test_no_name_disturbs_another_job(kind, name):
    assert read(kind, listing(kind, name)) == (TRUTH, True)


@each_kind
def test_a_listing_cut_anywhere_is_not_taken_for_whole(kind):
    text = listing(kind)
    for end in range(1, len(text) - 1):
        phases, whole = read(kind, text[:end])
        assert phases.items() <= TRUTH.items()
        # squeue has no closing line, so the engine asks for each job by id before it calls one lost.
        assert not whole or (kind == "slurm" and text[end - 1] == "\n")


@each_kind
@settings(max_examples=50)
@given(start=st.integers(0, 700), length=st.integers(0, 40), noise=st.text(max_size=10))
def test_a_mangled_listing_ends_no_job(kind, start, length, noise):
    text = listing(kind)
    phases, _ = read(kind, text[:start] + noise + text[start + length :])
    assert Phase.ENDED not in phases.values()


@each_kind
@settings(max_examples=50)
@given(text=st.text(max_size=200), exit_code=st.sampled_from([0, 1]))
def test_noise_for_a_history_ends_no_job(kind, text, exit_code):
    dialect, inquiries = KINDS[kind][0], [HistoryQuery(JobId("11", KINDS[kind][0].lone_index), "/f", "/f/log", "11")]
    replies = [Reply(exit_code, text, "")] * len(dialect.history_commands(inquiries))
    assert not dialect.parse_history(replies, inquiries).rows


@pytest.mark.parametrize("kind", ["torque", "gridengine", "condor"])
def test_xml_with_entities_is_refused(kind):
    text = listing(kind, "&bomb;").replace("?>", '?><!DOCTYPE x [<!ENTITY bomb "boom">]>', 1)
    with pytest.raises(SchedulerUnavailableError, match="entities"):
        KINDS[kind][0].parse_listing(Reply(0, text, ""))


@pytest.mark.parametrize("kind", ["torque", "gridengine", "condor"])
def test_a_broken_element_spoils_only_itself(kind):
    assert read(kind, listing(kind, "a & <b")) == ({"11": Phase.QUEUED, "13": Phase.RUNNING}, False)


@pytest.mark.parametrize(
    ("state", "reason", "status", "expected"),
    [
        ("PENDING", "JobHeldUser", "0", (Phase.HELD, None, None)),
        ("PENDING", "Nodes required for job are DOWN, DRAINED or reserved", "0", (Phase.QUEUED, None, None)),
        ("PENDING", "DependencyNeverSatisfied", "0", (Phase.STUCK, Outcome.DEPENDENCY_FAILED, None)),
        ("PENDING", "launch failed requeued held", "0", (Phase.STUCK, Outcome.START_FAILURE, None)),
        ("PENDING", "launch failure limit exceeded requeued held", "0:0", (Phase.STUCK, Outcome.START_FAILURE, None)),
        ("EXPEDITING", "None", "0:0", (Phase.QUEUED, None, None)),
        ("FAILED", "NonZeroExitCode", "3:0", (Phase.ENDED, Outcome.FAILED, 3)),
        ("FAILED", "NonZeroExitCode", "97:0", (Phase.ENDED, Outcome.FAILED, 97)),
        ("FAILED", "NonZeroExitCode", "255:0", (Phase.ENDED, Outcome.FAILED, 255)),
        ("FAILED", "RaisedSignal", "0:9", (Phase.ENDED, Outcome.FAILED, 137)),
        ("FAILED", "RaisedSignal", "0:53", (Phase.ENDED, Outcome.START_FAILURE, None)),
        ("SUSPENDED", "None", "0", (Phase.RUNNING, None, None)),
        ("COMPLETING", "None", "0", (Phase.RUNNING, None, None)),
        ("FAILED", "NonZeroExitCode", "35072", (Phase.ENDED, Outcome.FAILED, 137)),
        ("FAILED", "NonZeroExitCode", "65280", (Phase.ENDED, Outcome.FAILED, 255)),
        ("FAILED", "JobLaunchFailure", "9", (Phase.ENDED, Outcome.FAILED, 137)),
        ("FAILED", "JobLaunchFailure", "4021", (Phase.ENDED, Outcome.START_FAILURE, None)),
        ("OUT_OF_MEMORY", "OutOfMemory", "253", (Phase.ENDED, Outcome.OUT_OF_MEMORY, None)),
        ("NODE_FAIL", "NodeDown", "0", (Phase.ENDED, Outcome.NODE_FAILURE, 0)),
    ],
)
def test_slurm_states(state, reason, status, expected):
    (row,) = Slurm().parse_listing(Reply(0, squeue(("1", state, "x", reason, status)), "")).rows
    assert (row.phase, row.outcome, row.exit_code) == expected


@pytest.mark.parametrize(
    ("code", "reason", "expected"),
    [
        (1, "via condor_hold (by user me)", (Phase.HELD, None)),
        (15, "submitted on hold at user's request", (Phase.HELD, None)),
        (7, "Failed to open 'x' as standard output", (Phase.STUCK, Outcome.START_FAILURE)),
        (21, "Error from slot1_8@vm: memory usage exceeded request_memory", (Phase.STUCK, Outcome.OUT_OF_MEMORY)),
        (34, "Job has gone over cgroup limit", (Phase.STUCK, Outcome.OUT_OF_MEMORY)),
        (46, "The job exceeded allowed job duration of 00:03", (Phase.STUCK, Outcome.TIMEOUT)),
        (0, "Cannot expand $$ expression (nope).", (Phase.STUCK, Outcome.FAILED)),
    ],
)
def test_condor_holds(code, reason, expected):
    text = condor_q(("1", "5", "x"), HoldReasonCode=code, HoldReason=reason)
    (row,) = Condor().parse_listing(Reply(0, text, "")).rows
    assert (row.phase, row.outcome, row.reason) == (*expected, reason)


@pytest.mark.parametrize(
    ("state", "phase"),
    [("hqw", Phase.HELD), ("Rq", Phase.QUEUED), ("hr", Phase.RUNNING), ("s", Phase.RUNNING), ("Eqw", Phase.STUCK)],
)
def test_gridengine_states(state, phase):
    assert read("gridengine", gridengine_qstat(("1", state, "x"))) == ({"1": phase}, True)


def test_ranges_gaps_steps_and_throttles_are_understood():
    (row,) = Slurm().parse_listing(Reply(0, squeue(("117_[0-2,4,7-11:2%2]", "PENDING", "x")), "")).rows
    assert list(attrs.asdict(row)["indices"]) == [0, 1, 2, 4, 7, 9, 11]
    with pytest.raises(ValueError, match="99999999999"):
        parse_indices("0-99999999999")

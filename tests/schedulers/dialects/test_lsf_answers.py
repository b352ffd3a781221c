"""What LSF's answers mean. The samples were written for these tests, in the forms that LSF 10 is seen to print."""

import json
import re
import subprocess

import pytest

from cerulean_async import Outcome, QueueInfo, SchedulerUnavailableError, SetupError
from cerulean_async.schedulers.dialects import HistoryQuery, JobId, Phase, Reply, Row
from cerulean_async.schedulers.dialects.lsf import Lsf

TAG = "0123456789abcdef0123"
FOLDER = f"$HOME/.cerulean/v1/lsf-alpha/jobs/{TAG}"
NOTHING = Reply(0, "", "")
DOWN = Reply(255, "", "LSF is down. Please wait ...\n")
RUNLIMIT = "TERM_RUNLIMIT: job killed after reaching LSF run time limit"
MEMLIMIT = "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit"


def record(state="RUN", **fields):
    return {"JOBID": "7", "JOBINDEX": "0", "STAT": state, "SUB_CWD": FOLDER, **fields}


def bjobs(*records, exit_code=0, stderr=""):
    document = {"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}
    return Reply(exit_code, json.dumps(document, indent=2).replace("/", r"\/") + "\n", stderr)


def row_of(state, **fields):
    answer = Lsf().parse_listing(bjobs(record(state, **fields)))
    assert not answer.flaw
    (row,) = answer.rows
    return row


def test_a_running_task():
    row = row_of(
        "RUN",
        JOBINDEX="3",
        JOB_NAME="sim[3]",
        QUEUE="long",
        EXEC_HOST="4*a:b:b",
        SUBMIT_TIME="Jan  2 00:00:00 1970",
        START_TIME="Jan  2 00:01:01 1970",
        FINISH_TIME="Jan  2 01:31:01 1970 L",
        RUNTIMELIMIT="90.0",
        MEMLIMIT="1.5 G",
    )
    assert row == Row(
        number="7",
        indices=(3,),
        tag=TAG,
        phase=Phase.RUNNING,
        state="RUN",
        name="sim[3]",
        submitted_at=86400,
        started_at=86461,
        nodes=("a", "b"),
        time_reserved=5400,
        memory=1536,
        queue_name="long",
    )


@pytest.mark.parametrize(
    ("fields", "attribute", "expected"),
    [
        ({"JOBID": "7[3]", "JOBINDEX": "3"}, "number", "7"),
        ({"SUB_CWD": "$HOME"}, "tag", ""),
        ({"SUBMIT_TIME": "Dec 28 19:56"}, "submitted_at", None),
        ({"RUNTIMELIMIT": "240:00:00"}, "time_reserved", 864000),
        ({"RUNTIMELIMIT": "10.0/node1"}, "time_reserved", 600),
        ({"MEMLIMIT": "4096"}, "memory", None),
        ({"EXEC_HOST": "-"}, "nodes", ()),
    ],
)
def test_what_depends_on_the_site_is_read_or_left_out(fields, attribute, expected):
    assert getattr(row_of("RUN", **fields), attribute) == expected


@pytest.mark.parametrize(
    ("state", "why", "phase", "reason"),
    [
        ("PEND", "Not enough job slot(s): 2 hosts;\n Closed;", Phase.QUEUED, "Not enough job slot(s): 2 hosts; Closed"),
        ("PEND", "Job dependency condition not satisfied;", Phase.HELD, "Job dependency condition not satisfied"),
        ("PEND", "The job array has reached its limit;", Phase.HELD, "The job array has reached its limit"),
        ("PSUSP", "Job was suspended by the user while pending;", Phase.HELD, "it is held by its user"),
        ("PSUSP", "Job was suspended by LSF admin or root while pending;", Phase.HELD, Lsf.site_holds),
        ("PSUSP", "", Phase.HELD, "it is held (PSUSP)"),
        ("WAIT", "", Phase.QUEUED, None),
        ("SSUSP", "", Phase.RUNNING, "it is suspended by LSF"),
        ("UNKWN", "", Phase.RUNNING, "LSF has lost contact with its node"),
        ("NOVEL", "", Phase.RUNNING, None),
    ],
)
def test_jobs_that_are_alive(state, why, phase, reason):
    row = row_of(state, PEND_REASON=why)
    assert (row.phase, row.reason, row.outcome) == (phase, reason, None)


def test_the_child_of_a_failed_parent_is_stuck():
    row = row_of("PEND", PEND_REASON="Dependency condition invalid or never satisfied;")
    assert (row.phase, row.outcome) == (Phase.STUCK, Outcome.DEPENDENCY_FAILED)


@pytest.mark.parametrize(
    ("state", "code", "why", "outcome", "exit_code"),
    [
        ("DONE", "", "", Outcome.SUCCEEDED, 0),
        ("DONE", "3", "", Outcome.FAILED, 3),
        ("DONE", "", "TERM_OWNER: job killed by owner", Outcome.CANCELLED, None),
        ("EXIT", "3", "", Outcome.FAILED, 3),
        ("EXIT", "140", "", Outcome.FAILED, 140),
        ("EXIT", "", "", Outcome.FAILED, None),
        ("EXIT", "140", RUNLIMIT, Outcome.TIMEOUT, 140),
        ("EXIT", "137", MEMLIMIT, Outcome.OUT_OF_MEMORY, 137),
        ("EXIT", "130", "TERM_FORCE_ADMIN: killed", Outcome.CANCELLED, 130),
        ("EXIT", "130", "TERM_PREEMPT: killed", Outcome.PREEMPTED, 130),
        ("EXIT", "", "TERM_REMOVE_HUNG_JOB: removed", Outcome.NODE_FAILURE, None),
        ("EXIT", "2", "TERM_CWD_NOTEXIST: missing", Outcome.START_FAILURE, 2),
        ("EXIT", "", "TERM_ORPHAN_SYSTEM: orphan", Outcome.DEPENDENCY_FAILED, None),
        ("EXIT", "9", "TERM_NOVEL: something new", Outcome.FAILED, 9),
    ],
)
def test_endings(state, code, why, outcome, exit_code):
    row = row_of(state, EXIT_CODE=code, EXIT_REASON=why)
    assert (row.phase, row.outcome, row.exit_code, row.reason) == (Phase.ENDED, outcome, exit_code, why or None)
    assert row.needs_receipt is (outcome is Outcome.SUCCEEDED)


def test_a_job_that_may_run_again_has_not_ended():
    assert row_of("EXIT", EXIT_REASON="TERM_REQUEUE_ADMIN: requeued").alive
    assert row_of("ZOMBI").alive
    assert Lsf().parse_listing(bjobs(record("PEND"), record("EXIT"))).rows[-1].alive


@pytest.mark.parametrize(
    "reply",
    [
        bjobs(),
        bjobs(exit_code=255, stderr="No job found\n"),
        Reply(255, "", "No job found\n"),
        bjobs({"JOBID": "7", "ERROR": "Job <7[2]> is not found"}, exit_code=255),
    ],
)
def test_answers_that_are_empty_and_whole(reply):
    answer = Lsf().parse_listing(reply)
    assert (answer.rows, answer.flaw) == ([], None)


def test_a_server_that_answers_late_is_believed():
    answer = Lsf().parse_listing(Reply(0, "Cannot connect to LSF. Please wait ...\n" + bjobs(record()).stdout, ""))
    assert (len(answer.rows), answer.flaw) == (1, None)


@pytest.mark.parametrize("reply", [NOTHING, DOWN, Reply(0, "{}", ""), Reply(0, '{"JOBS":1,"RECORDS":[7]}', "")])
def test_what_is_no_listing_raises(reply):
    with pytest.raises(SchedulerUnavailableError):
        Lsf().parse_listing(reply)


def test_a_listing_that_is_cut_anywhere_raises():
    whole = bjobs(record(), record(JOBID="8")).stdout.rstrip()
    for length in range(len(whole)):
        with pytest.raises(SchedulerUnavailableError):
            Lsf().parse_listing(Reply(0, whole[:length], ""))


@pytest.mark.parametrize(
    "reply",
    [
        bjobs(stderr=DOWN.stderr),
        bjobs(record(), exit_code=255, stderr=DOWN.stderr),
        bjobs(record(), exit_code=137),
        bjobs({"ERROR": "Failed in an LSF library call"}),
        Reply(0, bjobs(record()).stdout.replace('"JOBS": 1', '"JOBS": 2'), ""),
    ],
)
def test_a_listing_that_may_be_partial_has_a_flaw(reply):
    assert Lsf().parse_listing(reply).flaw_for("99")


@pytest.mark.parametrize("odd", [{"JOBID": "8"}, {"JOBID": "8", "ERROR": "No answer"}, record(JOBID="8", JOBINDEX="")])
def test_a_job_that_cannot_be_read_is_in_doubt_and_no_other(odd):
    answer = Lsf().parse_listing(bjobs(record(), odd))
    assert ([row.number for row in answer.rows], answer.doubted) == (["7"], {"8"})


@pytest.mark.parametrize("words", ["bjobs: illegal option -- json", "<jobindex> is not a valid field name."])
def test_an_old_bjobs_is_no_outage(words):
    with pytest.raises(SetupError, match="bjobs"):
        Lsf().parse_listing(Reply(255, "", words))


def bhist(*events, job_id="7[2]", folder=FOLDER):
    """One job as `bhist -l` shows it, with its long lines broken."""
    lines = [f"Job <{job_id}>, User <me>, Project <default>, Command <echo Done successfully; Exited with exit code 9>"]
    events = (f"Submitted from host <login>, to Queue <long>, CWD <{folder}>, Output File </log>", *events)
    lines += [f"Fri Jan  2 10:00:00: {event};" for event in events]
    parts = ([line[:79], *(line[at : at + 58] for at in range(79, len(line), 58))] for line in lines)
    text = "\n".join(("\n" + " " * 21).join(each) for each in parts)
    return f"\n{text}\n\nSummary of time in seconds spent in various states by  Fri Jan  2 11:00:00\n  PEND\n  1\n"


def history(text="", *, confirmation=None, exit_code=0):
    not_found = bjobs({"JOBID": "7", "ERROR": "Job <7[2]> is not found"})
    replies = [NOTHING, confirmation or not_found, Reply(exit_code, text, "")]
    return Lsf().parse_history(replies, [HistoryQuery(JobId("7", 2))])


STARTED = "[2] dispatched 1 Task(s) on Host(s) <a>"
EXITED = "Exited with exit code 140. The CPU time used is 0.1 seconds"


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([STARTED, "Done successfully. The CPU time used is 1.0 seconds"], [(Outcome.SUCCEEDED, 0, None)]),
        ([STARTED, EXITED, "Completed <exit>"], [(Outcome.FAILED, 140, None)]),
        ([STARTED, EXITED, f"Completed <exit>; {RUNLIMIT}"], [(Outcome.TIMEOUT, 140, RUNLIMIT)]),
        (["Exited", "Completed <exit>; TERM_OWNER: killed"], [(Outcome.CANCELLED, None, "TERM_OWNER: killed")]),
        ([STARTED, EXITED, STARTED, "Done successfully"], [(Outcome.SUCCEEDED, 0, None)]),
        ([STARTED, EXITED, "Pending: Requeued job is waiting for rescheduling"], []),
        ([STARTED], []),
    ],
)
def test_history_tells_how_the_last_run_ended(events, expected):
    answer = history(bhist(*events))
    assert [(row.outcome, row.exit_code, row.reason) for row in answer.rows] == expected
    assert all((row.number, row.indices, row.tag) == ("7", (2,), TAG) for row in answer.rows)
    assert not answer.flaw


def test_of_two_jobs_that_had_one_id_the_newer_comes_first():
    answer = history(bhist(EXITED, folder="$HOME") + bhist("Done successfully"))
    assert [(row.tag, row.state) for row in answer.rows] == [(TAG, "DONE"), ("", "EXIT")]


def test_history_that_ran_out_of_time_has_a_flaw_and_no_half_row():
    answer = history(bhist(EXITED, f"Completed <exit>; {RUNLIMIT}").partition("Completed")[0], exit_code=124)
    assert (answer.rows, answer.doubted) == ([], {"7"})


def test_an_absence_counts_only_if_bjobs_confirms_it():
    assert not history(exit_code=255).flaw
    assert history(confirmation=bjobs({"JOBID": "7", "ERROR": "LSF is down"})).flaw_for("7")
    assert history(confirmation=bjobs(record(JOBINDEX="2"))).rows[0].alive


def report(job_id, cause=""):
    return f"Sender: LSF System <lsf@a>\nSubject: Job {job_id}: <sim> in cluster <alpha> Exited\n\n{cause}\nExited.\n"


@pytest.mark.parametrize(
    ("text", "outcomes"),
    [
        (report("7[2]", f"{MEMLIMIT}."), [Outcome.OUT_OF_MEMORY]),
        (report("7[2]", f"{RUNLIMIT}.") + report("7[3]", f"{MEMLIMIT}."), [Outcome.TIMEOUT]),
        (report("6", f"{RUNLIMIT}.") + report("7[2]"), []),
        (report("7[2]", "TERM_PREEMPT: killed.") + report("7[2]"), []),
        (f"{RUNLIMIT}.\n", []),
    ],
)
def test_only_the_last_report_on_the_job_itself_names_its_cause(text, outcomes, tmp_path):
    (tmp_path / "log").write_text(text)
    queries = [HistoryQuery(JobId("7", 2), log=str(tmp_path / "log"), log_only=True)]
    (command,) = Lsf().history_commands(queries)
    found = subprocess.check_output(["bash", "-c", command], text=True)
    rows = Lsf().parse_history([Reply(0, found, "")], queries).rows
    assert [(row.outcome, row.indices, row.from_log) for row in rows] == [(each, (2,), True) for each in outcomes]


def test_a_cancel_fails_only_if_a_job_may_have_survived_it():
    gone = "Job <8>: Job has already finished\nJob <9[1]>: No matching job found\n"
    assert Lsf().check_cancel(Reply(123, "Job <7> is being terminated\n", gone)) is None
    for reply in (DOWN, Reply(123, "", f"{gone}Job <7>: User permission denied\n")):
        with pytest.raises(SchedulerUnavailableError, match="bkill"):
            Lsf().check_cancel(reply)


def with_bkill(command, folder):
    """Run a command, with a bkill that calls each of its arguments a job that has finished."""
    (folder / "bkill").write_text("#!/bin/sh\nprintf 'Job <%s>: Job has already finished\\n' \"$@\" >&2\nexit 255\n")
    (folder / "bkill").chmod(0o755)
    result = subprocess.run(["bash"], input=f"PATH={folder}:$PATH\n{command}", capture_output=True, text=True)
    return Reply(result.returncode, result.stdout, result.stderr)


def test_a_job_that_has_finished_does_not_keep_a_cancel_from_the_others(tmp_path):
    reply = with_bkill(Lsf().cancel_command([JobId("123456", index) for index in range(1, 20_001)]), tmp_path)
    assert reply.stderr.count("already finished") == 20_000
    assert Lsf().check_cancel(reply) is None


def test_lsf_is_asked_to_signal_only_jobs_that_are_not_ours(tmp_path):
    reply = with_bkill(Lsf().signal_command([JobId("7", 2)], "USR1"), tmp_path)
    assert re.findall("<(.*)>", reply.stderr) == ["-s", "USR1", "7[2]"]
    assert Lsf().signal_command([JobId("7", 2)], "URG") is None


def queue(name="long", status="Open:Active", limits="", hosts="all", note=""):
    return (
        f"\nQUEUE: {name}\n  -- A queue.{note}\n\nPARAMETERS/STATISTICS\n"
        "PRIO NICE STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN SSUSP USUSP  RSV PJOBS\n"
        f" 30    0  {status}       -    -    -    -     9     5     4     0     0    0     2\n\n"
        f"{limits}\nSCHEDULING PARAMETERS\n\nUSERS: all\nHOSTS:  {hosts} \n"
    )


BHOSTS = """\
HOST_NAME  STATUS      JL/U  MAX  NJOBS  RUN  SSUSP  USUSP  RSV
a          ok          -      8    3      3    0      0      0
b          closed_Adm  -     16    1      1    0      0      0
c          unavail     -      4    0      0    0      0      0
"""
LSHOSTS = """\
HOST_NAME  type    model  cpuf  ncpus  maxmem  maxswp  server  RESOURCES
a          X86_64  Intel  12.5   8     31.5G   4G      Yes     (mg)
b          X86_64  Intel  12.5  16     1T      4G      Yes     ()
c          UNKNOWN UNKNOWN 1.0   -     -       -       Yes     ()
"""
GROUPS = "GROUP_NAME  HOSTS  GROUP_ADMIN\nfast  a b  ( - )\n"
DEFAULTS = "DEFAULT LIMITS:\n RUNLIMIT\n 5.0 min\n\n MEMLIMIT\n 100 M\n\n"
MAXIMA = """\
MAXIMUM LIMITS:
 CPULIMIT                 RUNLIMIT                 TASKLIMIT
 600.0 min of a           30.0 min of a            1 4 8

 CORELIMIT MEMLIMIT PROCESSLIMIT
      0 M     250 G     64
"""


def queues(text, *others):
    others = others or [Reply(0, each, "") for each in (BHOSTS, LSHOSTS, GROUPS)]
    return Lsf().parse_queues([Reply(0, text, ""), *others])


def test_queues():
    text = queue(limits=DEFAULTS + MAXIMA, hosts="fast/", note="  This is the default queue.")
    assert queues(text + queue("off", "Open:Inact", DEFAULTS)) == [
        QueueInfo(
            name="long", up=True, default=True, max_time=1800, max_memory=256000, cpus=24, idle_cpus=5, waiting_jobs=5
        ),
        QueueInfo(name="off", up=False, default=False, cpus=28, idle_cpus=5, waiting_jobs=5),
    ]


@pytest.mark.parametrize(
    ("hosts", "cpus", "memory"),
    [("a+2", 8, 32256), ("all ~c", 24, 2**20), ("fast/+1 ~b", 8, 32256), ("a others", 28, None), ("a x", None, None)],
)
def test_the_hosts_of_a_queue_count_only_if_all_are_known(hosts, cpus, memory):
    (found,) = queues(queue(hosts=hosts))
    assert (found.cpus, found.max_memory) == (cpus, memory)


def test_queues_are_listed_without_their_hosts_if_those_cannot_be_asked():
    (found,) = queues(queue(limits=MAXIMA), DOWN, DOWN, DOWN)
    assert (found.max_memory, found.cpus, found.idle_cpus) == (256000, None, None)


@pytest.mark.parametrize("text", ["", queue(limits=MAXIMA).partition("MAXIMUM")[0]])
def test_a_list_of_queues_that_is_cut_short_raises(text):
    with pytest.raises(SchedulerUnavailableError, match="bqueues"):
        queues(text)

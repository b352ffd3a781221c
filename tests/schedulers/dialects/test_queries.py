"""The query commands, run by bash on files and commands that play other sites and versions."""

import json
import os
import pwd
import subprocess

import pytest

from cerulean_async import Outcome, SetupError
from cerulean_async.schedulers.dialects import HistoryQuery, JobId, Phase, Reply
from cerulean_async.schedulers.dialects.condor.dialect import Condor
from cerulean_async.schedulers.dialects.gridengine.dialect import GridEngine
from cerulean_async.schedulers.dialects.torque.dialect import Torque
from tests.schedulers.dialects.test_listings import KINDS, condor_q, gridengine_qstat, listing
from tests.schedulers.dialects.test_torque_recordings import SCENARIOS, reply, steps

ME = pwd.getpwuid(os.getuid()).pw_name
TAG = "0123456789abcdef0123"
XML_KINDS = ["torque", "gridengine", "condor"]


class Host:
    def __init__(self, folder):
        self.folder, self.common = folder, folder / "default/common"
        self.common.mkdir(parents=True)

    def command(self, name, script):
        (self.folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (self.folder / name).chmod(0o755)

    def prints(self, name, text):
        (self.folder / f"{name}.out").write_text(text, errors="surrogateescape")
        self.command(name, 'cat "$0.out"')

    def run(self, command):
        environment = {"PATH": f"{self.folder}:/usr/bin:/bin", "SGE_ROOT": str(self.folder)}
        done = subprocess.run(
            ["bash", "-c", command],
            env=environment,
            capture_output=True,
            errors="surrogateescape",
            timeout=30,
            check=False,
        )
        return Reply(done.returncode, done.stdout, done.stderr)

    def history(self, dialect, *inquiries):
        return dialect.parse_history([*map(self.run, dialect.history_commands(inquiries))], inquiries)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize("kind", XML_KINDS)
def test_a_row_that_cannot_be_read_puts_its_own_job_in_doubt(kind):
    answer = KINDS[kind][0].parse_listing(Reply(0, listing(kind, "a & <b"), ""))
    assert [bool(answer.flaw_for(number)) for number in ("11", "12", "99")] == [False, True, False]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("torque", "qstat: invalid option -- 't'\nusage: \n  qstat [-f [-1]] [-W site_specific] [-x]"),
        ("gridengine", 'GE 6.0u8\nusage: qstat [options]\nerror: ERROR! invalid option argument "-xml"'),
        ("condor", "Error: unrecognized argument -factory"),
    ],
)
def test_a_usage_error_is_no_outage(kind, words):
    with pytest.raises(SetupError, match="does not take the options"):
        KINDS[kind][0].parse_listing(Reply(1, "", words))


def test_torques_filter_changes_no_recorded_row(host):
    listings = [
        answer.stdout.replace("<Job_Owner>hpcuser@", f"<Job_Owner>{ME}@")
        for scenario in SCENARIOS
        for command, answer in steps(scenario)
        if command[:2] == ["qstat", "-x"] and "-u" not in command
    ]
    host.prints("qstat", "".join(listings))
    unfiltered = Torque().parse_listing(Reply(0, "".join(listings), ""))
    assert len(unfiltered.rows) > 100
    assert Torque().parse_listing(host.run(Torque().list_command())) == unfiltered


@pytest.mark.parametrize(
    ("status", "used", "elapsed", "expected"),
    [
        (271, "01:00:20", 3622, Outcome.TIMEOUT),
        (271, "00:59:30", 3605, Outcome.TIMEOUT),  # The node's last report was 35 s old.
        (265, "01:00:20", 3622, Outcome.TIMEOUT),
        (271, "00:59:30", 3590, Outcome.CANCELLED),
        (271, "00:10:00", 9000, Outcome.CANCELLED),  # It was suspended for long.
        (0, "01:00:20", 3622, Outcome.SUCCEEDED),
    ],
)
def test_a_job_that_maui_or_moab_deletes_for_an_overrun_has_timed_out(status, used, elapsed, expected):
    text = reply("cancelled_while_running", 3).stdout  # Its limit is an hour.
    text = text.replace("00:00:03", used).replace("<exit_status>271", f"<exit_status>{status}")
    text = text.replace("<comp_time>1798195564", f"<comp_time>{1798195561 + elapsed}")
    assert [row.outcome for row in Torque().parse_listing(Reply(0, text, "")).rows] == [expected]


def test_torques_logs_may_be_huge_or_no_files_at_all(host):
    os.mkfifo(host.folder / "1")
    (host.folder / "2").write_text("=>> PBS: job killed: mem 2 exceeded limit 1\n" * 200_000)
    (host.folder / "3").write_text("=>> PBS: job killed: walltime 32 exceeded limit 5\n")
    inquiries = [HistoryQuery(JobId(number), "/f", str(host.folder / number), log_only=True) for number in "123"]
    replies = [*map(host.run, Torque().history_commands(inquiries))]
    assert len(replies[0].stdout) < 2000
    rows = Torque().parse_history(replies, inquiries).rows
    assert [(row.number, row.outcome) for row in rows] == [("2", Outcome.OUT_OF_MEMORY), ("3", Outcome.TIMEOUT)]


def test_one_condor_log_that_cannot_be_read_concerns_only_its_job(host):
    for number in "123":
        (host.folder / number).mkdir()
    (host.folder / "1/userlog").write_text("005 (001.000.000)")
    (host.folder / "2/userlog").write_text("005 (002.000.000)")
    os.mkfifo(host.folder / "3/userlog")
    host.prints("ads", condor_q(("2", "3", "x")))
    host.command("condor_history", "[[ $* != */1/userlog* ]] && ads")
    answer = host.history(Condor(), *(HistoryQuery(JobId(number, 0), str(host.folder / number)) for number in "123"))
    assert [bool(answer.flaw_for(number)) for number in "123"] == [True, False, False]


def classic(*, number=7, failed=100, wallclock=6, maxvmem=4e6, part="NONE", scale=1, limit="5", more=""):
    """A line of Sun's accounting file, after sge_rusage.c. Univa counts milliseconds, and has more fields."""
    times = ":".join(str(moment * scale) for moment in (1798195561, 1798195563, 1798195569))
    return (
        f"all.q:n1:users:me:sim.{TAG}:{number}:sge:0:{times}:{failed}:137:{wallclock}:{'0:' * 17}NONE:physics:"
        f"NONE:1:0:0.1:0.0:0.0:-U staff -l h_rt={limit},h_vmem=100M:0.0:{part}:{maxvmem:f}:0:0{more}\n"
    )


def univa(*, deleted_by="NONE", **fields):
    return classic(scale=1000, more=f":NONE:{deleted_by}:0:0:login:NONE:qsub job.sh:6.1:0", **fields)


def jsonl(*, failed=100, wallclock=6, **more):
    """A line of Open Cluster Scheduler's, after sge_rusage.cc."""
    fields = {"job_number": 7, "task_number": 0, "start_time": 1798195563000017, "end_time": 1798195569000017}
    fields |= {"owner": "me", "hostname": "n1", "slots": 1, "job_name": f"sim.{TAG}"}
    fields |= {"submission_time": 1798195561000017, "submit_cmd_line": 'qsub -ac {"failed":0,"slots":9} job.sh'}
    fields |= {"pe_taskid": "NONE", "category": "-l h_rt=5,h_vmem=100M", "failed": failed, "exit_status": 137, **more}
    fields["usage"] = {"rusage": {"ru_wallclock": wallclock}, "eusage": {"wallclock": 6.1, "maxvmem": 4e6}}
    return json.dumps(fields, separators=(",", ":")) + "\n"


def accounts(host, text, *numbers):
    path = host.common / ("accounting.jsonl" if text.startswith("{") else "accounting")
    path.write_text(text, errors="surrogateescape")
    host.command("qacct", 'echo "-: No such file or directory" >&2; exit 1')  # What these variants say to `-f -`.
    return host.history(GridEngine(), *(HistoryQuery(JobId(number), "/f") for number in numbers or ["7"]))


@pytest.mark.parametrize(
    "line",
    [classic(), univa(failed=44, wallclock=4.981, limit="00\udcff00\udcff05"), jsonl(deleted_by="execd@n1")],
    ids=["sun", "univa", "ocs"],
)
def test_a_kill_at_h_rt_is_a_timeout_in_every_variant_of_grid_engine(host, line):
    answer = accounts(host, line)
    assert answer.flaw is None
    (row,) = answer.rows
    assert (row.outcome, row.exit_code, row.tag, row.indices, row.nodes) == (
        Outcome.TIMEOUT,
        137,
        TAG,
        (None,),
        ("n1",),
    )
    assert (row.submitted_at, row.started_at, row.ended_at) == (1798195561, 1798195563, 1798195569)
    assert (row.time_reserved, row.memory) == (5, 100)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(classic(wallclock=1), [Outcome.FAILED], id="killed"),
        pytest.param(classic(wallclock=1, maxvmem=2e8), [Outcome.OUT_OF_MEMORY], id="sun, memory"),
        pytest.param(univa(failed=52, wallclock=1), [Outcome.OUT_OF_MEMORY], id="univa, memory"),
        pytest.param(univa(failed=59, wallclock=1), [Outcome.FAILED], id="unknown code"),
        pytest.param(univa(wallclock=1, deleted_by="me@login"), [Outcome.CANCELLED], id="univa, qdel"),
        pytest.param(jsonl(wallclock=1, deleted_by="me@login"), [Outcome.CANCELLED], id="ocs, qdel"),
        pytest.param(classic(failed=26) + classic(), [Outcome.TIMEOUT], id="the last run counts"),
        pytest.param(classic(failed=26) + classic(failed=25), [], id="rescheduled"),
        pytest.param(classic(failed=0, part="1.n2"), [], id="a part of a parallel job"),
        pytest.param("# Version: 6.2u5\n" + classic(number=77), [], id="another job"),
    ],
)
def test_grid_engines_endings(host, text, expected):
    answer = accounts(host, text)
    assert ([row.outcome for row in answer.rows], answer.flaw) == (expected, None)


def test_half_a_line_of_accounts_puts_only_its_job_in_doubt(host):
    answer = accounts(host, classic() + classic(number=8)[:90], "7", "8")
    assert [row.number for row in answer.rows] == ["7"]
    assert [bool(answer.flaw_for(number)) for number in "78"] == [False, True]


def test_grid_engine_sends_only_the_job_that_was_asked_for_among_everybodys(host):
    host.prints("qstat", gridengine_qstat(*((number, "qw", "x") for number in range(1, 1000))))
    answer = host.history(GridEngine(), HistoryQuery(JobId("77")))
    assert ([(row.number, row.phase) for row in answer.rows], answer.flaw) == ([("77", Phase.QUEUED)], None)


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "expected"),
    [
        (34, 104, "Job has exceeded its memory-backed scratch space", Outcome.FAILED),
        (34, 102, "Job has gone over cgroup memory limit of 128 megabytes", Outcome.OUT_OF_MEMORY),
        (21, 104, "disk usage exceeded request_disk", Outcome.FAILED),
        (12, 2, "Transfer output files failure: reading from file /home/me/memory.csv", Outcome.FAILED),
        (23, 0, "Cannot access user account", Outcome.START_FAILURE),
    ],
)
def test_condors_holds_for_disk_are_not_taken_for_memory(code, subcode, reason, expected):
    text = condor_q(("1", "5", "x"), HoldReasonCode=code, HoldReasonSubCode=subcode, HoldReason=reason)
    assert [row.outcome for row in Condor().parse_listing(Reply(0, text, "")).rows] == [expected]

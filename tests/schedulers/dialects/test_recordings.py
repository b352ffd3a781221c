"""The dialects against what each recorded version of Slurm, HTCondor and Grid Engine answered.

What is expected follows from what the jobs did, which is in tests/recordings/jobs.py.
"""

import re
import subprocess

import attrs
import pytest

from cerulean_async import Outcome, SchedulerUnavailableError
from cerulean_async.schedulers.dialects import Phase, Reply, SubmitFailure
from tests.recordings.jobs import ODD_NAME
from tests.recordings.scenario import DIALECTS, RECORDINGS, Scenario

VERSIONS = sorted(folder.name for kind in DIALECTS for folder in RECORDINGS.glob(f"{kind}-*"))
SLURMS = [version for version in VERSIONS if version.startswith("slurm")]
every_version = pytest.mark.parametrize("version", VERSIONS)
every_slurm = pytest.mark.parametrize("version", SLURMS)

# A call of one of the scheduler's programs, with the variables before it. Grid Engine's accounts are read by awk.
_CALL = re.compile(r"(?:\w+=\S+ )*(?:cr_bounded )?\b(?:squeue|sacct|condor_\w+|qstat|awk) (?:'[^']*'|[^;&\n'])*")


def having(scenario):
    """A recording may lack a scenario that needs an operator."""
    found = [version for version in VERSIONS if (RECORDINGS / version / f"{scenario}.json").exists()]
    return pytest.mark.parametrize("version", found)


def answer_to(scenario, label):
    if label.startswith("listing"):
        return scenario.dialect.parse_listing(scenario.reply(label))
    return scenario.dialect.parse_history(scenario.replies(label), scenario.inquiries(label))


def rows_by_task(scenario, answer):
    """The rows on each task that has any. A task is named as its job, or as `array[0]` whatever the first index is."""
    assert answer.flaw is None
    found = {}
    for name, job in scenario.jobs.items():
        for position, task in enumerate(job.tasks):
            if rows := [row for row in answer.rows if row.number == task.number and task.index in row.indices]:
                assert {row.tag for row in rows} <= {None, job.folder.rpartition("/")[2]}
                found[f"{name}[{position}]" if len(job.tasks) > 1 else name] = rows
    return found


def first_rows(scenario, label):
    """The row with most authority on each task."""
    return {task: rows[0] for task, rows in rows_by_task(scenario, answer_to(scenario, label)).items()}


def by_id(version):
    return "history" if version in SLURMS else "history by id"


def slurm_config(version):
    return Scenario.load(version, "probe").replies("probe")[0].stdout


def polls_memory(version):
    """Such a Slurm reports a plain SIGKILL, and only the log names the cause."""
    return version in SLURMS and "OverMemoryKill" in slurm_config(version)


def test_each_scheduler_has_a_recording():
    assert {version.partition("-")[0] for version in VERSIONS} == DIALECTS.keys()


@every_version
def test_the_recorded_queries_are_those_that_the_dialect_builds(version):
    """If this fails, record the version again."""

    def essence(label, commands):
        commands = [re.sub("@[0-9a-f]{8}", "@", command) for command in commands]  # Slurm's delimiter is random.
        # The bash around these calls only looks at files, which no version of a scheduler changes.
        return [_CALL.findall(command) for command in commands] if label.startswith("history") else commands

    recorded, built = {}, {}
    for file in (RECORDINGS / version).iterdir():
        scenario = Scenario.load(version, file.stem)
        for label in {step["label"] for step in scenario.steps}:
            if not label.startswith(("submit", "aliases", "logs")):
                recorded[file.stem, label] = essence(label, scenario.recorded_commands(label))
                built[file.stem, label] = essence(label, scenario.commands(label))
    assert any(recorded["endings", "history"])
    assert built == recorded


@every_version
def test_probe(version):
    scenario = Scenario.load(version, "probe")
    site = scenario.dialect.parse_probe(scenario.replies("probe"))
    kind, _, number = version.partition("-")
    assert site.version.startswith(f"{number}.")
    assert site.max_array_size == {"slurm": 20_001, "condor": 20_000, "gridengine": 75_000}[kind]
    assert re.fullmatch(r"site|testbed\d|127\.0\.0\.1:\d+|default", site.cluster)
    if kind == "condor":
        assert (site.file_system_domain, site.user) == ("testbed", "")
    else:
        assert site.user == "hpcuser"
    assert (site.warnings, site.obstacle) == ((), None)


@every_version
@pytest.mark.parametrize("label", ["listing", "history by id"])
def test_an_empty_queue_and_an_unknown_id_are_whole_answers(version, label):
    answer = answer_to(Scenario.load(version, "empty_queue"), label)
    assert (list(answer.rows), answer.flaw) == ([], None)


@every_version
@pytest.mark.parametrize("name", ["empty_queue", "waiting_and_running", "throttled_array", "endings"])
def test_a_cancel_of_unknown_live_or_finished_jobs_is_no_error(version, name):
    scenario = Scenario.load(version, name)
    assert scenario.dialect.check_cancel(scenario.reply("cancel")) is None


@every_version
@pytest.mark.parametrize("source", ["listing", "by id"])
def test_waiting_and_running_jobs(version, source):
    scenario = Scenario.load(version, "waiting_and_running")
    rows = first_rows(scenario, by_id(version) if source == "by id" else source)
    expected = {"queued": Phase.QUEUED, "held": Phase.HELD, "running": Phase.RUNNING}
    if version.startswith("condor"):
        expected["unmatched"] = Phase.QUEUED
    else:
        expected["dependent"] = Phase.HELD
    if version in SLURMS:
        expected |= {"heterogeneous": Phase.RUNNING, "requeued": Phase.HELD}
    assert {task: row.phase for task, row in rows.items()} == expected
    for row in rows.values():
        assert row.tag
        assert (row.outcome, row.exit_code, row.ended_at) == (None, None, None)
        assert bool(row.started_at) == bool(row.nodes) == (row.phase is Phase.RUNNING)

    running = rows["running"]
    assert (running.name, running.time_reserved, running.memory, len(running.nodes)) == ("running", 600, 300, 1)
    assert 0 <= running.started_at - rows["queued"].submitted_at < 300
    names = {"slurm": ODD_NAME, "condor": "a b_c _", "gridengine": "a_b_c__"}
    assert rows["held"].name == names[scenario.dialect.name]


@every_version
def test_why_jobs_wait_where_and_until_when(version):
    scenario = Scenario.load(version, "waiting_and_running")
    rows, kind = first_rows(scenario, "listing"), scenario.dialect.name
    reasons = {
        "slurm": {"held": "JobHeldUser", "queued": "BeginTime", "dependent": "Dependency"},
        "condor": {
            "held": "submitted on hold at user's request",
            "queued": "it waits for its begin time",
            "unmatched": "no match found",
        },
        # qstat does not show a begin time.
        "gridengine": {"held": "it is held", "queued": None, "dependent": f"it waits for job {rows['held'].number}"},
    }[kind]
    assert {task: rows[task].reason for task in reasons} == reasons

    queues = {"slurm": ("batch", "batch"), "condor": (None, None), "gridengine": (None, "all.q")}[kind]
    assert (rows["held"].queue_name, rows["running"].queue_name) == queues
    starts = {task: row.expected_start for task, row in rows.items() if row.expected_start}
    in_an_hour = pytest.approx(rows["queued"].submitted_at + 3600, abs=5)
    assert starts == {"slurm": {"queued": in_an_hour}, "condor": {"queued": 2114380800}, "gridengine": {}}[kind]


@every_version
@pytest.mark.parametrize("name", ["waiting_and_running", "throttled_array"])
def test_the_queues_count_the_jobs_of_the_listing(version, name):
    scenario = Scenario.load(version, name)
    rows = first_rows(scenario, "listing").values()
    running = sum(row.phase is Phase.RUNNING for row in rows) + ("heterogeneous" in scenario.jobs)
    # HTCondor does not count the tasks that a factory has yet to make.
    waiting = sum(row.phase in (Phase.QUEUED, Phase.HELD) and row.state != "Unmaterialized" for row in rows)

    main, *others = scenario.dialect.parse_queues(scenario.replies("queues"))

    assert (main.up, main.max_time, main.waiting_jobs, main.cpus - main.idle_cpus) == (True, None, waiting, running)
    assert main.max_memory == {"slurm": 4000, "condor": 16_384, "gridengine": 32_768}[scenario.dialect.name]
    if version in SLURMS:
        assert (main.name, main.default, main.cpus) == ("batch", True, 32)
        assert main.gpus == (4 if re.search(r"GresTypes += gpu", slurm_config(version)) else 0)
        assert others == [
            attrs.evolve(main, name="short", default=False, max_time=60, waiting_jobs=0),
            attrs.evolve(main, name="parked", default=False, up=False, waiting_jobs=0),
        ]
    else:
        probe = scenario.dialect.parse_probe(Scenario.load(version, "probe").replies("probe"))
        expected = (probe.cluster, True, 0) if version.startswith("condor") else ("all.q", None, None)
        assert (main.name, main.default, main.gpus, main.cpus, others) == (*expected, 16, [])


@having("controller_down")
def test_the_queues_in_an_outage(version):
    scenario = Scenario.load(version, "controller_down")
    if version.startswith("condor"):  # Its machines are known to another daemon than its jobs.
        (pool,) = scenario.dialect.parse_queues(scenario.replies("queues"))
        assert (pool.up, pool.waiting_jobs, pool.cpus) == (None, None, 16)
    else:
        with pytest.raises(SchedulerUnavailableError):
            scenario.dialect.parse_queues(scenario.replies("queues"))


@every_version
def test_cancelled_jobs(version):
    scenario = Scenario.load(version, "waiting_and_running")
    assert not any(row.alive for row in answer_to(scenario, "listing after cancel").rows)
    # Grid Engine keeps nothing of a job that never started, and a qdel looks like any SIGKILL.
    is_gridengine = version.startswith("gridengine")
    expected = {"running": Outcome.FAILED} if is_gridengine else dict.fromkeys(scenario.jobs, Outcome.CANCELLED)
    for label in {"history", by_id(version)}:
        rows = first_rows(scenario, f"{label} after cancel")
        assert {task: row.outcome for task, row in rows.items()} == expected
        assert rows["running"].started_at <= rows["running"].ended_at
        assert not any(rows[task].started_at for task in rows.keys() & {"queued", "held", "dependent"})
    assert first_rows(scenario, f"{by_id(version)} after cancel")["running"].exit_code == (
        137 if is_gridengine else 143
    )


@every_version
def test_a_throttled_array_with_one_task_cancelled(version):
    scenario = Scenario.load(version, "throttled_array")
    scenario.dialect.check_cancel(scenario.reply("cancel fifth task"))
    # HTCondor cannot remove a task that its factory has yet to make.
    waiting = [2, 3, 4, 5, 6] if version.startswith("condor") else [2, 3, 5, 6]
    expected = {"array[0]": Phase.RUNNING, "array[1]": Phase.RUNNING} | {f"array[{n}]": Phase.QUEUED for n in waiting}
    assert {task: row.phase for task, row in first_rows(scenario, "listing").items() if row.alive} == expected


@every_version
def test_a_cancelled_array(version):
    scenario = Scenario.load(version, "throttled_array")
    assert not any(row.alive for row in answer_to(scenario, "listing after cancel").rows)
    known = [0, 1, 2, 3, 5, 6] if version in SLURMS else [0, 1]  # Only Slurm remembers tasks that never started.
    outcome = Outcome.FAILED if version.startswith("gridengine") else Outcome.CANCELLED
    rows = first_rows(scenario, "history after cancel")
    if "array[4]" in rows:  # It was cancelled by itself, of which only old accounts keep a trace.
        known.append(4)
    assert {task: row.outcome for task, row in rows.items()} == {f"array[{n}]": outcome for n in known}
    assert {task for task, row in rows.items() if row.started_at} == {"array[0]", "array[1]"}


EXITS = {"success": 0, "exit_3": 3, "exit_200": 200, "killed": 137, "array[0]": 0, "array[1]": 1, "array[2]": 2}


def expected_outcomes(version):
    outcomes = {task: Outcome.FAILED if code else Outcome.SUCCEEDED for task, code in EXITS.items()}
    outcomes |= {"timeout": Outcome.TIMEOUT, "memory": Outcome.OUT_OF_MEMORY, "no_output": Outcome.START_FAILURE}
    if version in SLURMS:
        outcomes |= dict.fromkeys(["failed_parent", "failed_parent_kept"], Outcome.DEPENDENCY_FAILED)
    if version == "slurm-20.11":  # It reports a failed launch as if the script had exited with 1.
        outcomes["no_output"] = Outcome.FAILED
    return outcomes


@every_version
def test_endings(version):
    scenario = Scenario.load(version, "endings")
    for label in {"history", by_id(version)}:
        rows = rows_by_task(scenario, answer_to(scenario, label))
        outcomes = {task: each[0].outcome for task, each in rows.items()}
        if polls_memory(version):
            outcomes["memory"] = next(row.outcome for row in rows["memory"] if row.from_log)
        assert outcomes == expected_outcomes(version)
        assert {task: rows[task][0].exit_code for task in EXITS} == EXITS
        for task in [*EXITS, "timeout", "memory"]:
            row = rows[task][0]
            assert row.phase is Phase.ENDED
            assert row.queue_name == {"slurm": "batch", "gridengine": "all.q"}.get(scenario.dialect.name)
            assert row.submitted_at <= row.started_at <= row.ended_at < row.submitted_at + 300


@every_version
def test_only_jobs_that_can_never_run_stay_in_the_queue(version):
    scenario = Scenario.load(version, "endings")
    rows = first_rows(scenario, "listing")
    left = {task: (row.phase, row.outcome) for task, row in rows.items() if row.phase is not Phase.ENDED}
    expected = {
        "slurm": {"failed_parent_kept": (Phase.STUCK, Outcome.DEPENDENCY_FAILED)},
        "condor": {},
        "gridengine": {"no_output": (Phase.STUCK, Outcome.START_FAILURE)},
    }
    assert left == expected[scenario.dialect.name]


@pytest.mark.parametrize("version", [version for version in VERSIONS if version not in SLURMS])
def test_a_start_failure_names_the_file(version):
    assert "/dev/null/out" in first_rows(Scenario.load(version, "endings"), "history")["no_output"].reason


def accounts_alone(version, name, label):
    """The rows of sacct, as when the controller has forgotten the jobs and their logs are empty."""
    scenario = Scenario.load(version, name)
    _, no_jobs, _ = Scenario.load(version, "empty_queue").replies("history by id")
    replies = [Reply(0, "", ""), no_jobs, scenario.replies(label)[2]]
    found = rows_by_task(scenario, scenario.dialect.parse_history(replies, scenario.inquiries()))
    return {task: rows[0] for task, rows in found.items()}


@every_slurm
def test_slurms_accounts(version):
    ended = accounts_alone(version, "endings", "history")
    cancelled = accounts_alone(version, "waiting_and_running", "history after cancel")
    if "accounting_storage/slurmdbd" not in slurm_config(version):
        assert ended == cancelled == {}
        return
    expected = expected_outcomes(version)
    del expected["failed_parent_kept"]  # It has not ended.
    if version != "slurm-20.11":  # Later accounts do not keep the reason.
        expected["failed_parent"] = Outcome.CANCELLED
    if polls_memory(version):
        expected["memory"] = Outcome.FAILED
    assert {task: row.outcome for task, row in ended.items()} == expected
    assert {row.queue_name for row in ended.values()} == {"batch"}
    # They turn 200 into 72, so no exit code but a signal's may be believed.
    assert {task: ended[task].exit_code for task in EXITS} == dict.fromkeys(EXITS) | {"killed": 137}
    jobs = Scenario.load(version, "waiting_and_running").jobs
    assert {task: row.outcome for task, row in cancelled.items()} == dict.fromkeys(jobs, Outcome.CANCELLED)


@every_slurm
@pytest.mark.parametrize(
    ("name", "label", "causes"),
    [
        ("endings", "logs", {"timeout": Outcome.TIMEOUT, "memory": Outcome.OUT_OF_MEMORY}),
        ("waiting_and_running", "logs", {"requeued": Outcome.PREEMPTED}),
        (
            "waiting_and_running",
            "logs after cancel",
            {"requeued": Outcome.PREEMPTED, "running": Outcome.CANCELLED, "heterogeneous": Outcome.CANCELLED},
        ),
    ],
)
def test_the_search_of_a_slurm_log_finds_each_cause(version, name, label, causes, tmp_path):
    scenario, log = Scenario.load(version, name), tmp_path / "log"
    log.write_text(scenario.reply(label).stdout)
    inquiries = [attrs.evolve(inquiry, log=str(log), log_only=True) for inquiry in scenario.inquiries()]
    runs = [
        subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False)
        for command in scenario.dialect.history_commands(inquiries)
    ]
    answer = scenario.dialect.parse_history([Reply(run.returncode, run.stdout, run.stderr) for run in runs], inquiries)
    assert {task: rows[0].outcome for task, rows in rows_by_task(scenario, answer).items()} == causes


def failure_of(scenario, label):
    reply = scenario.reply(label)
    return scenario.dialect.classify(reply.exit_code, f"{reply.stderr}{reply.stdout}".replace("\n", " "))


@every_version
def test_refused_submits(version):
    scenario = Scenario.load(version, "refused_submits")
    assert not scenario.jobs
    failures = {step["label"]: failure_of(scenario, step["label"]) for step in scenario.steps}
    assert failures == dict.fromkeys(["submit bad_option", "submit array_too_large", *failures], SubmitFailure.REFUSED)


@having("controller_down")
def test_an_outage_is_never_taken_for_an_answer(version):
    scenario = Scenario.load(version, "controller_down")
    assert failure_of(scenario, "submit job") is SubmitFailure.TRANSIENT
    with pytest.raises(SchedulerUnavailableError):
        answer_to(scenario, "listing")
    with pytest.raises(SchedulerUnavailableError):
        scenario.dialect.check_cancel(scenario.reply("cancel"))
    (inquiry,) = scenario.inquiries("history by id")
    assert answer_to(scenario, "history by id").flaw_for(inquiry.job.number)


@having("controller_down")
def test_a_probe_in_an_outage_fails_or_finds_the_same_site(version):
    down, up = Scenario.load(version, "controller_down"), Scenario.load(version, "probe")
    if version in SLURMS:
        with pytest.raises(SchedulerUnavailableError):
            down.dialect.parse_probe(down.replies("probe"))
    else:
        assert down.dialect.parse_probe(down.replies("probe")) == up.dialect.parse_probe(up.replies("probe"))

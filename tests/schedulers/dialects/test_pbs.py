"""The PBS dialect against what OpenPBS answered, and the commands that it builds."""

import shlex
from datetime import UTC, datetime

import pytest

from cerulean_async import (
    InvalidInputError,
    JobDescription,
    Outcome,
    QueueInfo,
    SchedulerUnavailableError,
    SetupError,
)
from cerulean_async.jobs import snapshot
from cerulean_async.schedulers.dialects import (
    WHOLE,
    HistoryQuery,
    JobId,
    Phase,
    Reply,
    Submission,
    SubmitFailure,
    resolve,
)
from cerulean_async.schedulers.dialects.pbs import Pbs
from tests.schedulers.dialects.test_queries import Host
from tests.schedulers.dialects.test_torque_recordings import steps

TAG = "0123456789abcdef0123"
NO_LOGS = Reply(0, "", "")
pbs = Pbs()


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def reply(scenario, step):
    return steps(scenario, "openpbs")[step][1]


def listing(scenario, *numbers):
    answer = pbs.parse_listing(Reply(0, "".join(reply(scenario, step).stdout for step in numbers), ""))
    assert answer.flaw is None
    return answer.rows


def queries_in(scenario, step):
    command, _ = steps(scenario, "openpbs")[step]
    return [HistoryQuery(pbs.parse_id(word)) for word in command if word[0].isdigit() and "[]" not in word]


def history(scenario, step):
    answer = pbs.parse_history([NO_LOGS, reply(scenario, step)], queries_in(scenario, step))
    assert answer.flaw is None
    return answer.rows


def job(number="7", **attributes):
    lines = "".join(f"    {name} = {value}\n" for name, value in attributes.items())
    return f"Job Id: {number}.head\n{lines}\n"


def rows_in(text):
    return pbs.parse_listing(Reply(0, text, "")).rows


def checked(options=None, **fields):
    return resolve(pbs, snapshot(JobDescription(command="true", extra_scheduler_options=options, **fields)), {})


def submission(spec, **more):
    return Submission(
        tag=TAG, folder="/f", name="n", resources=spec.resources, count=1, stdout="/o", stderr="/o", **more
    )


def test_the_probe():
    probe = pbs.parse_probe([reply("version", 0), reply("queues_as_text", 4), Reply(0, "me\n", "")])
    assert (probe.cluster, probe.version, probe.max_array_size, probe.user) == ("pbshost", "23.06.06", 10_000, "me")
    with pytest.raises(SchedulerUnavailableError, match="cannot connect"):
        pbs.parse_probe([reply("version", 0), reply("qdel_of_subjobs_beside_a_job", 3), Reply(0, "me\n", "")])


@pytest.mark.parametrize(
    ("about", "words"),
    [
        (steps("version")[0][1], "Torque 6.1.3, not to PBS; use torque in the URL"),
        (Reply(1, "", "SGE 8.1.9\nusage: qstat [options]\n"), "Grid Engine 8.1.9, not to PBS; use gridengine"),
        (Reply(0, "pbs_version = 14.1.2\n", ""), "14.1.2 is too old"),
    ],
)
def test_another_scheduler_and_an_old_version_are_refused(about, words):
    with pytest.raises(SetupError, match=words):
        pbs.parse_probe([about, reply("queues_as_text", 4), Reply(0, "me\n", "")])


def test_each_state_with_its_reason_beside_a_job_whose_variables_are_no_text():
    running, *waiting = listing("listing_of_states", 8)
    assert (running.tag, running.name, running.phase, running.nodes) == (TAG, "ours", Phase.RUNNING, ("pbshost",))
    assert (running.time_reserved, running.memory, running.queue_name) == (300, 300, "workq")
    assert running.submitted_at <= running.started_at
    assert [(row.tag, row.phase, row.reason) for row in waiting] == [
        ("", Phase.HELD, "it is held by its user"),
        ("", Phase.QUEUED, "Not Running: Queue not started."),
        ("", Phase.QUEUED, "it waits for its begin time"),
        ("", Phase.HELD, "it waits for another job"),
        ("", Phase.HELD, "it is held by its user; it waits for another job"),
        ("", Phase.HELD, "it is held by its user"),
    ]
    assert waiting[2].expected_start == datetime(2030, 1, 2, 3, 4, tzinfo=UTC).timestamp()


def test_the_filter_on_the_login_node_changes_no_row_and_drops_the_variables(host):
    host.prints("qstat", reply("listing_of_states", 8).stdout)
    filtered = host.run(pbs.list_command())
    assert "PBS_O_HOME" not in filtered.stdout
    assert pbs.parse_listing(filtered).rows == listing("listing_of_states", 8)


def test_a_listing_that_is_cut_within_a_job_or_holds_other_text_has_a_flaw():
    text = reply("listing_of_states", 8).stdout
    whole = listing("listing_of_states", 8)
    for length in range(1, len(text), 7):
        answer = pbs.parse_listing(Reply(0, text[:length], ""))
        assert bool(answer.flaw) != text[:length].endswith("\n\n")
        assert answer.rows == whole[: len(answer.rows)]
    assert pbs.parse_listing(Reply(0, f"Maintenance at noon\n\n{text}", "")).flaw
    with pytest.raises(SchedulerUnavailableError, match="cannot connect"):
        pbs.parse_listing(reply("qdel_of_subjobs_beside_a_job", 3))


def test_every_task_has_its_arrays_tag_and_those_of_a_held_array_are_held():
    rows = listing("subjobs_with_history", 2, 3)
    assert [(row.indices, row.tag, row.phase) for row in rows] == [
        ((0,), TAG, Phase.RUNNING),
        *(((index,), TAG, Phase.QUEUED) for index in (1, 2, 3)),
    ]
    assert (rows[1].started_at, rows[1].reason) == (None, "it waits for its turn in the array")
    assert [row.phase for row in listing("array_held_and_deleted", 6, 7)] == [Phase.ENDED, Phase.HELD, Phase.HELD]


def test_a_task_is_never_given_the_ending_of_its_array():
    def endings(rows):
        return [(row.outcome, row.exit_code) for row in rows if row.phase is Phase.ENDED]

    unknown = (Outcome.LOST, None)
    # The first task succeeded, the second exited with 3, and the last was deleted in the queue.
    assert endings(history("subjobs_with_history", 15)) == [(Outcome.SUCCEEDED, 0), (Outcome.FAILED, 3), unknown]
    assert endings(history("subjobs_without_history", 16)) == [unknown] * 3
    # Here too the first task succeeded. Deleting its array made PBS forget that.
    assert endings(history("array_held_and_deleted", 10)) == [unknown] * 2


def test_recorded_endings():
    assert [(row.outcome, row.exit_code, bool(row.started_at)) for row in history("endings", 8)] == [
        (Outcome.SUCCEEDED, 0, True),
        (Outcome.FAILED, 3, True),
        (Outcome.TIMEOUT, None, True),
        (Outcome.CANCELLED, 143, True),
        (Outcome.CANCELLED, None, False),
        (Outcome.DEPENDENCY_FAILED, None, False),
    ]


def test_an_id_is_absent_only_if_qstat_says_so():
    queries = queries_in("endings", 8)
    silent = Reply(0, reply("endings", 8).stdout, "")
    assert pbs.parse_history([NO_LOGS, silent], queries).doubted == {"99999"}
    array_alone = Reply(0, reply("subjobs_with_history", 15).stdout.partition("\n\n")[0] + "\n\n", "")
    first, *_, beyond_the_last = queries_in("subjobs_with_history", 15)
    assert pbs.parse_history([NO_LOGS, array_alone], [first]).doubted == {first.job.number}
    assert pbs.parse_history([NO_LOGS, array_alone], [beyond_the_last]).flaw is None
    for scenario, step in (("subjobs_without_history", 15), ("qdel_of_subjobs_beside_a_job", 3)):
        assert pbs.parse_history([NO_LOGS, reply(scenario, step)], queries).doubted == {q.job.number for q in queries}


# These come from the source of OpenPBS, and were not seen.
@pytest.mark.parametrize(
    ("attributes", "phase", "outcome"),
    [
        ({"job_state": "F", "Exit_status": -27}, Phase.ENDED, Outcome.OUT_OF_MEMORY),
        ({"job_state": "F", "Exit_status": -14}, Phase.ENDED, Outcome.NODE_FAILURE),
        ({"job_state": "F", "Exit_status": -2}, Phase.ENDED, Outcome.START_FAILURE),
        ({"job_state": "F", "Exit_status": -99}, Phase.ENDED, Outcome.FAILED),
        ({"job_state": "F", "substate": 92}, Phase.ENDED, Outcome.LOST),
        ({"job_state": "M"}, Phase.RUNNING, None),
        (
            {"job_state": "H", "Hold_Types": "s", "comment": "job held, too many failed attempts to run"},
            Phase.STUCK,
            Outcome.START_FAILURE,
        ),
    ],
)
def test_other_states_and_endings(attributes, phase, outcome):
    assert [(row.phase, row.outcome) for row in rows_in(job(**attributes))] == [(phase, outcome)]


@pytest.mark.parametrize(
    ("line", "outcomes"),
    [
        (reply("endings", 9).stdout, [Outcome.TIMEOUT]),
        ("=>> PBS: job killed: mem 9000kb exceeded limit 1024kb\n", [Outcome.OUT_OF_MEMORY]),
        ("=>> PBS: job killed: ncpus 3.2 exceeded limit 1 (burst)\n", [Outcome.FAILED]),
        ("Cgroup mem limit exceeded: oom-kill:constraint=CONSTRAINT_MEMCG\n", [Outcome.OUT_OF_MEMORY]),
        ("Cgroup mem limit exceeded: \n", []),  # It reached the limit, but nothing was killed.
    ],
)
def test_the_verdict_in_a_log(host, line, outcomes):
    (host.folder / "log").write_text(f"output\n{line}")
    query = HistoryQuery(JobId("7"), log=str(host.folder / "log"), log_only=True)
    assert [row.outcome for row in host.history(pbs, query).rows] == outcomes


def test_a_job_is_stuck_only_if_its_parent_has_left_and_it_still_waits_after_that(host):
    waiting = job(job_state="H", Hold_Types="s", depend="afterok:5.head@head")

    def phases(of_parent, second_listing):
        (host.folder / "asked").unlink(missing_ok=True)
        by_id = f"touch {host.folder}/asked; echo {shlex.quote(of_parent)} >&2"
        listed = f"[[ -e {host.folder}/asked ]] && printf '{second_listing}' || printf '{waiting}'"
        host.command("qstat", f"if [[ $* == 5.head ]]; then {by_id}; else {listed}; fi")
        return [row.phase for row in pbs.parse_listing(host.run(pbs.list_command())).rows]

    assert phases("qstat: Unknown Job Id 5.head", waiting) == [Phase.STUCK]
    assert phases("qstat: Unknown Job Id 5.head", job(job_state="Q")) == [Phase.QUEUED]
    assert phases("", waiting) == [Phase.HELD]  # The parent is another user's.
    assert phases("Connection refused", waiting) == [Phase.HELD]


@pytest.mark.parametrize(
    ("of_parent", "of_child", "is_kept"),
    [
        ("    substate = 42", "    depend = afterok:5.head@head", True),
        ("qstat: 5.head Job has finished", "    job_state = Q", True),
        ("qstat: 5.head Job has finished", "    depend = afterok:15.head@head", True),
        ("Connection refused", "Connection refused", True),
        ("qstat: 5.head Job has finished", "    depend = afterok:5.head@head", False),
    ],
)
def test_a_new_job_is_deleted_and_tried_again_only_if_it_awaits_a_parent_that_has_left(
    host, of_parent, of_child, is_kept
):
    host.command("qsub", "echo 7.head")
    host.command("qdel", 'echo "deleted $*" >&2')
    host.command("qstat", f"[[ $3 == 5.head ]] && echo '{of_parent}' || echo '{of_child}'")
    command = pbs.submit_command(submission(checked(), after=[JobId("5", server=".head")]))

    answer = host.run(f'cr_bounded() {{ "$@"; }}\n{command}')

    assert (answer.stdout, "deleted 7.head" in answer.stderr) == (("7.head\n", False) if is_kept else ("", True))
    assert is_kept or pbs.classify(answer.exit_code, answer.stderr) is SubmitFailure.TRANSIENT


@pytest.mark.parametrize(
    ("scenario", "step", "failure"),
    [
        ("full_queue", 3, SubmitFailure.QUEUE_FULL),
        ("server_down", 1, SubmitFailure.TRANSIENT),
        *(("rejected_submits_and_syntax", step, SubmitFailure.REFUSED) for step in range(4)),
    ],
)
def test_failed_submits(scenario, step, failure):
    answer = reply(scenario, step)
    assert pbs.classify(answer.exit_code, answer.stderr) is failure


def test_a_cancel_may_fail_only_for_a_job_that_has_gone():
    for scenario, step in (("unknown_id", 5), ("success", 7), ("subjobs_with_history", 12)):
        pbs.check_cancel(reply(scenario, step))
    with pytest.raises(SchedulerUnavailableError):
        pbs.check_cancel(reply("server_down", 2))


def test_each_range_of_tasks_gets_a_qdel_of_its_own(host):
    host.command("qstat", "true")
    host.command("qdel", 'echo "$@"')
    jobs = [JobId("1"), *(JobId("2", index) for index in (4, 0, 1, 2, 7, 8)), JobId("3", 0), JobId("4", WHOLE)]
    calls = [sorted(line.split()) for line in host.run(pbs.cancel_command(jobs)).stdout.splitlines()]
    assert sorted(calls) == [["1", "4[]"], ["2[0-2]"], ["2[4]"], ["2[7-8]"], ["3[0]"]]


def test_recorded_queues():
    replies = [reply("queues_as_text", step) for step in (3, 4, 5)]
    load = {"max_memory": 24_102, "cpus": 16, "idle_cpus": 14, "gpus": 0}
    assert pbs.parse_queues(replies) == [
        QueueInfo(name="workq", up=True, default=True, waiting_jobs=1, **load),
        QueueInfo(name="short", up=True, default=False, max_time=60, waiting_jobs=0, **load),
        QueueInfo(name="parked", up=False, default=False, waiting_jobs=0, **load),
    ]
    failed = Reply(1, "", "Unauthorized Request")
    assert pbs.parse_queues([replies[0], failed, failed])[0] == QueueInfo(name="workq", up=True, waiting_jobs=1)


def test_a_queue_has_the_hosts_that_are_tied_to_it_and_a_hosts_vnodes_add_up():
    def block(title, *lines):
        return title + "".join(f"\n    {line}" for line in lines) + "\n\n"

    def vnode(name, *lines, state="free"):
        available = [f"host = {name.partition('[')[0]}", "ncpus = 8", "mem = 4gb"]
        return block(name, f"state = {state}", *(f"resources_available.{line}" for line in available), *lines)

    runs = "queue_type = Execution"
    queues = [
        block("Queue: any", runs, "resources_max.mem = 6gb"),
        block("Queue: own", runs),
        block("Queue: gpu", runs, "default_chunk.Qlist = gpu", "default_chunk.ncpus = 2"),
        block("Queue: route", "queue_type = Route"),
    ]
    vnodes = [
        vnode("a[0]", "resources_assigned.ncpus = 3"),
        vnode("a[1]"),
        vnode("b", "queue = own"),
        vnode("c", "resources_available.Qlist = any,gpu", "resources_available.ngpus = 4", state="offline"),
    ]
    found = pbs.parse_queues([Reply(0, "".join(queues), ""), NO_LOGS, Reply(0, "".join(vnodes), "")])
    assert [(queue.cpus, queue.idle_cpus, queue.gpus, queue.max_memory) for queue in found] == [
        (24, 13, 4, 6144),
        (8, 8, 0, 4096),
        (8, 0, 4, 4096),
        (None, None, None, None),
    ]


@pytest.mark.parametrize(
    ("options", "fields", "resources"),
    [
        (None, {}, []),
        ("-l ncpus=48,mem=190gb", {"time_reserved": 400_000}, ["ncpus=48,mem=190gb", "walltime=111:06:40"]),
        (
            None,
            {"num_nodes": 2, "mpi_processes_per_node": 4, "cpus_per_process": 2, "memory_per_cpu": 100},
            ["select=2:ncpus=8:mpiprocs=4:ompthreads=2:mem=800mb,place=scatter"],
        ),
        (
            "-l select=4:ncpus=2:mem=1gb:model=rome+ncpus=1",
            {"memory": 50},
            ["select=4:ncpus=2:mem=50mb:model=rome+1:ncpus=1:mem=50mb"],
        ),
        (
            "-l select=1:ncpus=2:ngpus=4 -l place=excl,scratch=1gb",
            {"num_nodes": 3, "gpus_per_node": 1},
            ["scratch=1gb", "select=3:ncpus=2:ngpus=1,place=scatter:excl"],
        ),
        ("-l select=2 -l place=pack", {"include_nodes": ["a", "b", "c"]}, ["place=pack", "select=1:host=a+1:host=b"]),
        ("-l ncpus=7,mem=1gb", {"num_nodes": 2}, ["select=2:mem=512mb:ncpus=4,place=scatter"]),
        ("-l nodes=2:ppn=4", {"memory": 50}, ["select=2:mpiprocs=4:ncpus=4:mem=50mb,place=scatter"]),
    ],
)
def test_fields_are_merged_into_select(options, fields, resources):
    words = shlex.split(pbs.submit_command(submission(checked(options, **fields))))
    assert [words[at + 1] for at, word in enumerate(words) if word == "-l"] == resources


@pytest.mark.parametrize(
    ("options", "fields", "words"),
    [
        ("-J 1-3", {}, "untraceable; use submit_many"),
        ("#PBS -W block=true", {}, "-W block would make the job untraceable"),
        ("-I", {}, "untraceable"),
        ("#PBS -t 1-3", {}, "-t is no option of PBS's qsub"),
        ("#PBS -d /scratch", {}, "-d is no option of PBS's qsub"),
        ("-q long -- /bin/true", {}, "belongs to no option"),
        ("#PBS -o $PBS_JOBID.out", {}, r"cannot use a path with '\$'"),
        ("-l nodes=2:ppn=4:fast", {"memory": 50}, "use select"),
        ("-l ncpus=many", {"memory": 50}, "no amount"),
        (None, {"system_out_file": "café"}, "cannot use a path with 'é'"),
        (None, {"exclude_nodes": ["a"]}, "include_nodes"),
        (None, {"gpus_per_node": 1, "gpu_type": "a100"}, "the site's resource"),
    ],
)
def test_what_pbs_cannot_honour_is_refused(options, fields, words):
    with pytest.raises(InvalidInputError, match=words):
        checked(options, **fields)


def test_a_job_that_was_moved_to_another_server_is_alive_until_it_has_ended_there():
    rows = rows_in(job("7", job_state="M", substate="94") + job("8", job_state="M", substate="92"))
    assert [(row.phase, row.outcome) for row in rows] == [(Phase.RUNNING, None), (Phase.ENDED, Outcome.LOST)]

"""The stand-in answers as the recorded Torque did, and leaves no process behind."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.standins import uninstall
from tests.standins.replaying import HOME, Installed, eventually, scenario

RECORDINGS = Path(__file__).parent.parent / "recordings" / "torque"
COMPARED = (
    *("Job_Id", "Job_Name", "job_state", "queue", "Hold_Types", "exit_status", "comment", "exec_host"),
    *("init_work_dir", "Output_Path", "Error_Path", "Resource_List", "Account_Name", "Mail_Users", "Rerunable"),
    *("ctime", "start_time", "comp_time"),
)


class Cluster(Installed):
    kind, work = "torque", "tq"

    def states(self):
        return re.findall("<job_state>(.)", self.run("qstat", "-x", "-t").stdout)


@pytest.fixture
def make_cluster():
    with Cluster.maker() as make:
        yield make


def job_fields(job):
    fields = {field.tag: field.text or {r.tag: r.text for r in field} for field in job if field.tag in COMPARED}
    for tag in fields.keys() & {"ctime", "start_time", "comp_time"}:
        fields[tag] = fields[tag].isdigit()
    if "exec_host" in fields:  # which cores a job got depends on what else was running
        fields["exec_host"] = re.sub(r"\d+", "N", fields["exec_host"].replace(",", "-"))
    if fields.get("comment", "").startswith(("Job started on", "Not Running")):  # pbs_sched adds these when it likes
        del fields["comment"]
    if fields["job_state"] == "C" and "exit_status" not in fields:  # a later qdel may clear a cancelled job's holds
        fields.pop("Hold_Types", None)
    if "[" in fields["Job_Id"]:  # Torque gives only some elements without a hold an "n"; the stand-in gives none
        fields.setdefault("Hold_Types", "n")
    return fields


def essence(exit_code, stdout, stderr):
    """An answer without what differs from run to run, and without the usage text."""
    if stdout.startswith("<?xml"):
        documents = stdout.split('<?xml version="1.0"?>\n')[1:]
        stdout = [[job_fields(job) for job in ElementTree.fromstring(text)] for text in documents]
    else:
        stdout = re.sub(r"walltime \d+ exceeded", "walltime N exceeded", stdout)
    return exit_code, stdout, stderr.partition("usage:")[0]


# Skipped steps use what the stand-in lacks, such as text listings and qselect, or show process ids and times.
SCENARIOS = [
    scenario("all_jobs", skip=[4, 6, 7, 8]),
    scenario("array", skip=[2, 5, 9, 14], drain=[6]),
    scenario("array_forms", skip=[1, 5, 9, 14, 17], drain=[22]),
    scenario("array_idle_limit"),
    scenario("array_idle_limit_of_server", settings={"idle_slot_limit": 3}),
    scenario("array_idle_limit_running"),
    scenario("array_idle_limit_with_dependency", drain=[6]),
    scenario("array_idle_limit_with_hold", drain=[2]),
    scenario("array_qdel", started=[1]),
    scenario("array_too_large", settings={"max_job_array_size": 3}),
    scenario("cancelled_while_queued"),
    scenario("cancelled_while_running", skip=[2], ready=[1]),
    scenario("dependency_afteranyarray", drain=[4]),
    scenario("dependency_afterok_failed", drain=[4]),
    scenario("dependency_afterok_satisfied", skip=[2], drain=[4]),
    scenario("dependency_edge_cases", skip=range(8)),
    scenario("dependency_of_array", drain=[13]),
    scenario("dependency_on_array", drain=[4, 8]),
    scenario("dependency_on_cancelled_array"),
    scenario("dependency_on_element", drain=[6]),
    scenario("dependency_on_finished_array", drain=[2]),
    scenario("dependency_on_partly_cancelled_array", started=[6]),
    scenario("dependency_on_finished_job", skip=[2], drain=[1]),
    scenario("dependency_parent_cancelled", started=[7], drain=[12]),
    scenario("dependency_types_joined", drain=[14]),
    scenario("dependency_with_slot_limit", drain=[5]),
    scenario("directive_prefix"),
    scenario("directive_quoting", skip=[17]),
    scenario("empty_queue", skip=[1, 3, 4, 5, 6]),
    scenario("empty_script"),
    scenario("env_syntax", drain=[1, 3, 7, 10, 12, 14, 16]),
    scenario("env_values", skip=[1, 4, 7, 10, 13, 16, 19, 22], drain=range(2, 24, 3)),
    scenario("held_and_released", drain=[4]),
    scenario("hold_queued_and_running", started=[8]),
    scenario("job_environment", skip=[0, 1, 14], drain=[3, 5, 7, 9, 11]),
    scenario("job_names"),
    scenario("killed_by_signal", skip=[2]),
    scenario("killed_by_signal_variants", started=[2, 5], drain=[1]),
    scenario("nonzero_exit"),
    scenario("output_files", skip=[0, 1, 8, 9], drain=[6, 11]),
    scenario("output_path_with_space", skip=[2, 3, 4, 5]),
    scenario("purged_keep_completed_0", settings={"keep_completed": 0}, drain=[2, 9]),
    scenario("qdel_completed_or_unknown", skip=[8], drain=[1]),
    scenario("queued"),
    scenario("rejected_submits", skip=[14, 15]),
    scenario("resource_syntax"),
    scenario("server_down", skip=[7, 8], down=[2], up=[9]),
    scenario("server_max_user_queuable", settings={"max_user_queuable": 3}),
    scenario("server_settings", skip=[0]),
    scenario("several_ids_one_unknown", skip=[8]),
    scenario("success", skip=[5, 6], drain=[3]),
    scenario("suspended", skip=[2], started=[1]),
    scenario("unknown_id", skip=[2, 3, 4]),
    scenario("version", skip=[3]),
    scenario("walltime_exceeded", drain=[1]),
    scenario("workdir_removed_before_start"),
    scenario("working_directory"),
]


@pytest.mark.parametrize(("name", "skip", "settings", "before"), SCENARIOS)
def test_answers_as_recorded(make_cluster, name, skip, settings, before):
    cluster = make_cluster(**settings)
    recording = (RECORDINGS / f"{name}.json").read_text()
    recording = recording.replace('"/home/hpcuser\\n', f'"{HOME}\\n').replace("/home/hpcuser", str(cluster.work.parent))
    recording = re.sub(r"sleep [3-6]\b", cluster.wait_at_gate, recording)
    recording = re.sub(r"(00:00:0|exceeded limit )5\b", r"\g<1>2", recording)  # a walltime of 2 s, not 5
    recording = recording.replace("sleep $((PBS_ARRAYID*6))", f"((PBS_ARRAYID == 0)) || {cluster.wait_at_gate}")
    for number, step in enumerate(json.loads(recording)):
        cluster.wait_before(number, before)
        if number not in skip:
            replay(cluster, step)


def replay(cluster, step):
    def answer():
        result = cluster.run(*step["command"], stdin=step["stdin"])
        return essence(result.returncode, result.stdout, result.stderr)

    expected = essence(step["exit_code"], step["stdout"], step["stderr"])
    if "qsub" in step["command"] and (number := re.search(r"(\d+)(\[\])?\.vm", step["stdout"] + step["stderr"])):
        (cluster.directory / "next_job_number").write_text(number[1])
    if step["command"][0] == "qstat":
        eventually(answer, expected)
    else:
        assert answer() == expected, step["command"]


def test_a_job_gets_the_recorded_environment_and_none_of_qsubs(make_cluster):
    cluster = make_cluster()
    submit, show = json.loads((RECORDINGS / "job_environment.json").read_text())[:2]
    replay(cluster, submit | {"stdin": submit["stdin"] + 'echo "$HOME $PRIVATE"\n'})
    cluster.drain()
    expected = show["stdout"].replace("/home/hpcuser/tq", str(cluster.work)).replace("/home/hpcuser", HOME)
    varying = re.compile(r"^(PBS_(JOBCOOKIE|O_HOME|O_LOGNAME|O_PATH|O_SHELL)=|117\.vm).*\n", re.MULTILINE)
    assert varying.sub("", (cluster.work / "env.o117").read_text()) == varying.sub("", expected) + f"{HOME} \n"


def test_the_node_and_the_queues_read_as_recorded(make_cluster):
    cluster = make_cluster()
    node, queues, _, _, unknown, *_ = json.loads((RECORDINGS / "nodes_and_queues.json").read_text())
    cluster.run("qsub", stdin="true")
    cluster.drain()
    for options in (["-h"], ["-h"], ["-q", "parked"]):
        cluster.run("qsub", *options, stdin="true")
    (cluster.directory / "next_job_number").write_text("167")
    cluster.run("qsub", "-l", "nodes=1:ppn=2", stdin=cluster.wait_at_gate)
    cluster.started()
    varying = re.compile(r"(?<=<status>)[^<]+|(?<=mtime = )\d+")
    for step in (node, queues):
        assert varying.sub("", cluster.run(*step["command"]).stdout) == varying.sub("", step["stdout"])
    replay(cluster, unknown)


def test_a_slot_limit_counts_the_elements_of_a_list(make_cluster):
    cluster = make_cluster()
    cluster.run("qsub", "-t", "1,3,5-6%2", "-j", "oe", stdin=f"{cluster.wait_at_gate}; echo $PBS_ARRAYID >&2")
    eventually(cluster.states, ["R", "R", "H", "H"])
    cluster.drain()
    assert {p.name: p.read_text() for p in cluster.work.glob("STDIN*")} == {f"STDIN.o0-{n}": f"{n}\n" for n in "1356"}


# The recordings lack what the next five tests check. Their expectations were read from the source of Torque 6.1.3.


def test_qsig_reaches_every_process_of_a_running_job_and_of_no_other(make_cluster):
    """From req_signal.c, and mom_req_signal_job in requests.c."""
    cluster = make_cluster()
    cluster.run("qsub", "-h", stdin="true")
    cluster.run("qsub", stdin="#!/bin/bash\n(trap 'echo got; exit' WINCH; echo ready; while :; do sleep 0.1; done)\n")
    cluster.ready()
    refused = cluster.run("qsig", "-s", "USR1", "0.vm")
    assert (refused.returncode, refused.stderr) == (170, "qsig: Request invalid for state of job 0.vm\n")
    assert cluster.run("qsig", "-s", "NOSUCH", "1.vm").returncode == 167
    assert cluster.run("qsig", "-s", "sigwinch", "1.vm").returncode == 0
    cluster.drain()
    assert (cluster.work / "STDIN.o1").read_text() == "ready\ngot\n"
    assert "invalid state for job - COMPLETE 1.vm" in cluster.run("qsig", "1.vm").stderr


def test_a_user_sets_and_lifts_only_the_user_hold(make_cluster):
    """From qrls.c and req_holdjob.c."""
    cluster = make_cluster()
    cluster.run("qsub", "-q", "parked", stdin="true")
    cluster.run("qsub", "-W", "depend=afterok:0.vm", stdin="true")
    steps = [("qhold", "u"), ("qrls", "s"), ("qhold", "o"), ("qrls", "x"), ("qrls", "u"), ("qrls", "u")]
    assert [cluster.run(name, "-h", hold, "1.vm").returncode for name, hold in steps] == [0, 159, 159, 2, 0, 70]
    assert "<Hold_Types>s<" in cluster.run("qstat", "-x", "1.vm").stdout


def test_releasing_an_array_stops_at_the_first_element_that_is_not_held(make_cluster):
    """From release_whole_array in req_holdjob.c."""
    cluster = make_cluster()
    cluster.run("qsub", "-q", "parked", "-t", "1,3,5-6", stdin="true")
    cluster.run("qhold", "-t", "1,5-6", "0[].vm")
    assert cluster.run("qrls", "0[].vm").returncode == 70
    assert cluster.states() == ["Q", "Q", "H", "H"]


def test_a_script_gets_the_arguments_of_f_the_variables_of_v_and_the_folder_of_w(make_cluster):
    """From qsub_functions.c, start_exec.c, and prefix_std_file in svr_jobfunc.c."""
    cluster = make_cluster()
    script = (
        '#!/bin/bash\n#PBS -v PRIVATE=mine,\\\nA=1\nprintf "%s|" "$@" "$A" "$PRIVATE" "$PBS_JOBID" "$PBS_O_INITDIR"'
    )
    (cluster.work / "job").write_text(script)
    cluster.run("qsub", "-F", "'a b' $A", "-w", cluster.work / "sub", "job")
    cluster.run("env", "PBS_JOBID=outer", "qsub", "-V", "-d", "sub", "job")
    assert cluster.run("qsub", "job", "argument").returncode == 2
    cluster.drain()
    assert (cluster.work / "sub/job.o0").read_text() == "a b|1|1|mine|0.vm||"
    assert (cluster.work / "sub/job.o1").read_text() == f"1|to qsub|1.vm|{cluster.work}/sub|"


@pytest.mark.parametrize(
    ("script", "message"), [(b"#!/bin/sh\r\ntrue\r\n", "DOS/Windows"), (b"\xef\xbb\xbftrue\n", "must be an ascii")]
)
def test_qsub_refuses_a_file_that_is_not_plain_text(make_cluster, script, message):
    """From get_script in qsub_functions.c."""
    cluster = make_cluster()
    (cluster.work / "job").write_bytes(script)
    result = cluster.run("qsub", "job")
    assert result.returncode != 0
    assert message in result.stderr
    assert cluster.states() == []


def test_qdel_ends_the_whole_session_though_it_ignores_term(make_cluster):
    cluster = make_cluster()
    cluster.run("qsub", stdin="#!/bin/bash\nset -m\ntrap '' TERM\n(echo ready; sleep 100; true) &\nwait\n")
    cluster.ready()
    cluster.run("qdel", "0.vm")
    eventually(cluster.has_processes, False)
    assert "<exit_status>271<" in cluster.run("qstat", "-x", "0.vm").stdout


def test_concurrent_submissions_all_count_and_sixteen_run_at_once(make_cluster):
    cluster = make_cluster()
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: cluster.run("qsub", "-S", "/bin/sh", stdin=cluster.wait_at_gate), range(20))
    assert {result.stdout for result in results} == {f"{number}.vm\n" for number in range(20)}
    eventually(cluster.states, ["R"] * 16 + ["Q"] * 4)
    cluster.drain()
    assert cluster.states() == ["C"] * 20


def test_jobs_that_cannot_start_cost_no_process(make_cluster):
    cluster = make_cluster()
    cluster.run("qsub", "-h", "-t", "0-299", stdin="true")
    cluster.run("qsub", "-q", "parked", "-t", "0-299", stdin="true")
    assert cluster.states() == ["H"] * 300 + ["Q"] * 300
    assert not cluster.has_processes()


def test_uninstalling_kills_the_jobs(make_cluster):
    cluster = make_cluster()
    cluster.run("qsub", stdin="#!/bin/bash\necho ready; sleep 100; true\n")
    cluster.ready()
    uninstall(cluster.directory)
    eventually(cluster.has_processes, False)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")
def test_the_prefix_serves_another_user_who_sees_only_their_own_jobs(make_cluster):
    cluster = make_cluster()
    cluster.run("qsub", "-h", stdin="true")
    command = f"PATH=/usr/bin:/bin; {cluster.prefix} qsub -h && qstat -x -t"
    result = cluster.run("sh", "-c", command, stdin="true", user="nobody")
    assert re.findall("<Job_Id>(.*?)<", result.stdout) == ["1.vm"]

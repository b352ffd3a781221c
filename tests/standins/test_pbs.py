"""The stand-in answers as the recorded OpenPBS did."""

import json
import os
import pwd
import re
from pathlib import Path

import pytest

from tests.standins.replaying import HOME, Installed, eventually, scenario

RECORDINGS = Path(__file__).parent.parent / "recordings" / "openpbs"
COMPARED = (
    *("Job_Name", "job_state", "substate", "queue", "Hold_Types", "depend", "Exit_status", "Rerunable", "Join_Path"),
    *("Output_Path", "Error_Path", "Account_Name", "array_indices_submitted", "max_run_subjobs"),
    *(f"Resource_List.{name}" for name in ("select", "place", "ncpus", "mpiprocs", "mem", "nodect", "walltime")),
)
COMPARED_BY_TITLE = {
    "Queue": ("queue_type", "state_count", "resources_max.walltime", "enabled", "started"),
    "Server": ("default_queue", "max_array_size"),
    "vm": ("state", "resources_available.host", "resources_available.ncpus", "resources_assigned.ncpus"),
}
PRESENT = ("ctime", "stime", "exec_host", "Execution_Time")


class Cluster(Installed):
    kind, work = "pbs", "pq"

    def states(self):
        return re.findall("job_state = (.)", self.run("qstat", "-f", "-w", "-t").stdout)


@pytest.fixture
def make_cluster():
    with Cluster.maker() as make:
        yield make


def blocks_in(stdout):
    """The attributes of each job, queue or node, from JSON or from text."""
    if stdout.startswith("{"):
        jobs = json.loads(stdout, parse_float=str).get("Jobs", {})
        nested = {id_: job.pop("Resource_List", {}) for id_, job in jobs.items()}
        return {id_: job | {f"Resource_List.{k}": v for k, v in nested[id_].items()} for id_, job in jobs.items()}
    blocks = (block.partition("\n") for block in stdout.replace("\n\t", "").split("\n\n")[:-1])
    return {title: dict(re.findall(r"^ +(\S+) = (.*)", body, re.MULTILINE)) for title, _, body in blocks}


def compared(title, attributes):
    if names := COMPARED_BY_TITLE.get(title.partition(":")[0]):
        return {name: attributes.get(name) for name in names}
    fields = {name: str(attributes[name]) for name in COMPARED if name in attributes}
    fields |= {name: name in attributes for name in PRESENT}
    if fields["substate"] == "41":  # On the stand-in, a job takes no time to reach its node.
        fields["substate"] = "42"
    fields["tag"] = attributes.get("Submit_arguments", "").endswith("/job.sh")
    if "[" in title and "exec_host" not in attributes:
        # The stand-in does not follow PBS in the substate and the status that an array gets from its subjobs.
        fields.pop("substate")
        fields.pop("Exit_status", None)
    return fields


def essence(command, exit_code, stdout, stderr):
    """An answer without what differs from run to run, and without the usage text."""
    if command[0] == "pbsnodes" or (command[0] == "qstat" and "-f" in command):
        stdout = [(title, compared(title, attributes)) for title, attributes in blocks_in(stdout).items()]
    else:
        stdout = re.sub(r"walltime \d+ exceeded", "walltime N exceeded", stdout)
    return exit_code, stdout, stderr.partition("usage:")[0]


# Skipped steps use what the stand-in lacks, such as tables, or show the seconds for which a deleted job goes on. Other
# recordings are left out for the same reasons, or as they are about qselect or the faults of qstat's JSON.
NO_HISTORY = {"job_history_enable": False}
SCENARIOS = [
    scenario("array", drain=[4]),
    scenario("array_held_and_deleted"),
    scenario("array_qdel", started=[1], skip=[4]),
    scenario("cancelled_while_running", skip=[2], ready=[1]),
    scenario("dependencies", drain=[3, 6]),
    scenario("empty_queue", skip=[1]),
    scenario("endings"),
    scenario("full_queue", settings={"max_queued": 3}),
    scenario("held_and_released"),
    scenario("history_disabled", settings=NO_HISTORY, drain=[3]),
    scenario("killed_by_signal"),
    scenario("listing_of_states"),
    scenario("nonzero_exit"),
    scenario("parent_deleted_by_its_subjobs"),
    scenario("parent_deleted_in_the_queue"),
    scenario("parent_unknown_without_history", settings=NO_HISTORY),
    scenario("qdel_of_subjobs_beside_a_job"),
    scenario("queued_then_cancelled"),
    scenario("queues_as_text"),
    scenario("rejected_submits_and_syntax"),
    scenario("rerun_by_an_operator", settings={"operators": True}),
    scenario("select_and_files"),
    scenario("server_down", down=[0]),
    scenario("subjobs_with_history"),
    scenario("subjobs_without_history", settings=NO_HISTORY),
    scenario("success", skip=[6], drain=[3]),
    scenario("suspended", skip=[2], started=[1]),
    scenario("unknown_id", skip=[6]),
    scenario("version"),
    scenario("waiting"),
    scenario("walltime_exceeded"),
]


def load(cluster, name):
    """The steps of a recording, with the stand-in's host, user and folders."""
    recording = (RECORDINGS / f"{name}.json").read_text()
    recording = re.sub(r"pbshost|localho(st)?", "vm", recording)
    recording = recording.replace('"/home/hpcuser\\n', f'"{HOME}\\n').replace("/home/hpcuser", str(cluster.work.parent))
    recording = recording.replace('"hpcuser"', f'"{pwd.getpwuid(os.getuid()).pw_name}"')
    recording = re.sub(r"sleep [3-6]\b", cluster.wait_at_gate, recording)
    recording = re.sub(r"(walltime=|00:00:0|exceeded limit )5\b", r"\g<1>2", recording)  # a walltime of 2 s, not 5
    return json.loads(recording)


def replay(cluster, step):
    command = step["command"]

    def answer():
        result = cluster.run(*command, stdin=step["stdin"])
        return essence(command, result.returncode, result.stdout, result.stderr)

    expected = essence(command, step["exit_code"], step["stdout"], step["stderr"])
    if "qsub" in command and (number := re.match(r"\d+", step["stdout"])):
        (cluster.directory / "next_job_number").write_text(number[0])
    if command[0] in ("qstat", "cat"):
        eventually(answer, expected)
    else:
        assert answer() == expected, command


@pytest.mark.parametrize(("name", "skip", "settings", "before"), SCENARIOS)
def test_answers_as_recorded(make_cluster, name, skip, settings, before):
    cluster = make_cluster(**settings)
    for number, step in enumerate(load(cluster, name)):
        cluster.wait_before(number, before)
        if number not in skip:
            replay(cluster, step)


def test_a_job_gets_the_recorded_variables(make_cluster):
    cluster = make_cluster()
    submit, show, *_ = load(cluster, "job_environment")
    replay(cluster, submit)
    cluster.drain()
    lacking = re.compile(r"PBS_O_(HOME|LOGNAME|SHELL)\s")  # qsub is run without those variables
    assert cluster.run(*show["command"]).stdout == lacking.sub("", show["stdout"])

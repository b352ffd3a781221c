"""The jobs of each scenario."""

import attrs

SLEEP = "sleep 600"
ODD_NAME = "a b|c é"
# Several processes, so that a limit on each one's address space does not strike first.
_USE_320_MB = "for _ in {1..8}; do tail <(head -c 40M /dev/zero; sleep 600) & done; wait -n"

# Bash that prints the numbers of the user's unfinished jobs. The recorder's waits use no parser, as that may be wrong.
UNFINISHED = {
    "slurm": 'squeue -h -u "$UID" -o %F',
    "condor": 'condor_q "$(id -un)" -af ClusterId',
    "gridengine": "qstat | awk 'NR > 2 { print $1 }'",
}
# Conditions in bash. They run in the job's folder, with its number in $number.
AT_ONCE = "true"
STARTED = "grep -q '' started.*"
TWO_STARTED = "(($(cat started.* | wc -l) == 2))"
GONE = '! unfinished | grep -qx "$number"'


@attrs.frozen
class Job:
    script: str = "true"
    until: str = GONE
    """When it has reached the state that is to be recorded."""
    options: str = ""
    """Native ones. `{NAME}` is the number of an earlier job of the scenario."""
    resources: dict = attrs.Factory(dict)
    name: str | None = None
    count: int = 1
    max_running: int | None = None
    after: str | None = None
    stuck: bool = False


def waiting_and_running(kind):
    hold = {"slurm": "--hold", "condor": "hold = true", "gridengine": "-h"}
    not_yet = {"slurm": "--begin=now+1hour", "condor": "deferral_time = 2114380800", "gridengine": "-a 203701010000"}
    jobs = {
        "queued": Job(until=AT_ONCE, options=not_yet[kind]),
        "held": Job(until=AT_ONCE, options=hold[kind], name=ODD_NAME),
        "running": Job(SLEEP, STARTED, resources={"time_reserved": 600, "memory": 300}),
    }
    if kind == "condor":  # It has no dependencies of its own.
        is_refused = 'condor_q "$number" -af LastRejMatchReason | grep -qv undefined'
        jobs["unmatched"] = Job(until=is_refused, options="requirements = false")
    else:
        jobs["dependent"] = Job(until=AT_ONCE, after="held")
    if kind == "slurm":
        jobs["heterogeneous"] = Job(SLEEP, STARTED, "--ntasks=1 : --ntasks=1")
        is_pending = 'squeue -h -j "$number" -t pending | grep -q .'
        requeue = f'scontrol requeuehold "$SLURM_JOB_ID"; {SLEEP}'
        jobs["requeued"] = Job(requeue, f"{STARTED} && {is_pending}", resources={"rerunnable": True})
    return jobs


def throttled_array(kind):
    factory = "max_materialize = 2" if kind == "condor" else ""
    return {"array": Job(SLEEP, TWO_STARTED, factory, count=7, max_running=2)}


def endings(kind):
    no_output = Job(resources={"system_out_file": "/dev/null/out"})
    if kind == "gridengine":
        no_output = attrs.evolve(no_output, until='qstat -j "$number" | grep -q "^error reason"', stuck=True)
    jobs = {
        "timeout": Job(SLEEP, resources={"time_reserved": 3}),
        "success": Job(),
        "exit_3": Job("exit 3"),
        "exit_200": Job("exit 200"),
        "killed": Job("kill -KILL $$"),
        "memory": Job(_USE_320_MB, resources={"memory": 100}),
        "no_output": no_output,
        "array": Job('exit "$cr_task"', count=3),
    }
    if kind == "slurm":
        is_hopeless = 'squeue -h -j "$number" -o %r | grep -q Never'
        jobs["failed_parent"] = Job(after="exit_3")
        jobs["failed_parent_kept"] = Job(until=is_hopeless, options="--dependency=afterok:{exit_3}", stuck=True)
    return jobs


def refused_submits(kind, max_array_size):
    nonsense = {"slurm": "--constraint=nosuch", "condor": "requirements = (((", "gridengine": "-l nosuch=1"}
    jobs = {"bad_option": Job(options=nonsense[kind]), "array_too_large": Job(count=max_array_size + 1)}
    if kind != "condor":
        jobs["unknown_queue"] = Job(resources={"queue_name": "nosuch"})
    if kind == "slurm":
        jobs["too_much_memory"] = Job(resources={"memory": 10**9})
    return jobs

"""Torque's traits and its probe. The other commands are built and parsed by the modules beside this one."""

import re
from collections.abc import Collection, Sequence

from cerulean_async.jobs import ResourceSpec
from cerulean_async.schedulers.dialects import (
    Placeholder,
    ProbeResult,
    Reply,
    Submission,
    SubmitFailure,
    parse_clock_time,
    pbs_family,
)
from cerulean_async.schedulers.dialects.qsub_family import VERSION_COMMAND, QsubDialect
from cerulean_async.schedulers.dialects.torque import options, qstat, queues, script, submit
from cerulean_async.schedulers.dialects.torque.environment import ENVIRONMENT
from cerulean_async.terminals import join, shell_file

# Beyond this many, elements of an array do not exist until others have run, and behind a dependency they never do.
_IDLE_SLOT_LIMIT = 300


class Torque(QsubDialect):
    """Torque, but not PBS, whose commands have the same names."""

    name = "torque"
    title = "Torque"
    least_version = "4.2"
    id_pattern = pbs_family.ID_PATTERN
    id_example = "22.head or 22[3].head"
    accepted = pbs_family.ACCEPTED
    harmless_cancel_errors = r"nonexistent job id|Unknown Job Id|invalid (for )?state"
    signal_program = "qsig -s SIG{}"
    # qrls says the last of a job that has no hold.
    harmless_control_errors = rf"{harmless_cancel_errors}|slot limit in effect"
    identity = """
cr_native=${PBS_JOBID/\\[*\\]/} cr_task=${PBS_ARRAYID:-0} CERULEAN_JOB_ID=$PBS_JOBID
"""
    environment = ENVIRONMENT
    hooks = shell_file(__package__, "hooks.sh")
    failures = (
        (SubmitFailure.QUEUE_FULL, r"Maximum number of jobs already in queue"),
        # A dependency is invalid if the parent has ended, or is an element that does not exist yet.
        # The next try looks at the parent afresh.
        (SubmitFailure.TRANSIENT, r"Invalid Job Dependency|cannot connect to server|could not connect to trqauthd"),
        (SubmitFailure.UNKNOWN, r"End of File|timed? ?out|Premature end|Unable to communicate|Communication failure"),
    )
    syntax = options.SYNTAX
    index_outside_arrays = ""
    appended_to_task_files = f"-{Placeholder.INDEX.mark()}"
    unsafe_in_paths = pbs_family.UNSAFE_IN_PATHS

    read_options = staticmethod(options.read)
    read_script = staticmethod(script.read)
    format_id = staticmethod(pbs_family.format_id)
    parse_listing = staticmethod(qstat.parse_listing)
    history_commands = staticmethod(qstat.history_commands)
    parse_history = staticmethod(qstat.parse_history)
    log_file = staticmethod(qstat.log_of)
    queues_commands = staticmethod(queues.commands)
    parse_queues = staticmethod(queues.parse)

    def unsupported(self) -> dict[str, str]:
        return {
            "exclude_nodes": "name the hosts that will do in include_nodes",
            "gpu_type": "ask for the site's property, as in -l nodes=1:gpus=1:a100, in extra_scheduler_options",
            **dict.fromkeys(("requeue_on", "max_requeues"), "only its operators may requeue a job"),
        }

    def fields_in_options(self, resources: ResourceSpec) -> Collection[str]:
        return options.fields_in(resources.options)

    def time_limit(self, resources: ResourceSpec) -> int | None:
        pasted = pbs_family.resources_in(options.parse(resources.options))
        return resources.time_reserved or parse_clock_time(pasted.get("walltime"))

    def queue_name(self, resources: ResourceSpec) -> str | None:
        pasted = {option.flag: option.value for option in options.parse(resources.options)}
        return resources.queue_name or pasted.get("-q")

    def probe_commands(self) -> list[str]:
        return [VERSION_COMMAND, "qmgr -c 'list server'", "id -un"]

    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        about, qmgr, user = replies
        version = self.read_version(about)
        server = re.match(r"Server (\S+)\n", qmgr.checked("qmgr"))
        if not server:
            raise qmgr.unusable("qmgr")
        limits = re.findall(r"\b(?:max_job_array_size|idle_slot_limit) = ([1-9]\d*)", qmgr.stdout)
        return ProbeResult(server[1], version, min([_IDLE_SLOT_LIMIT, *map(int, limits)]), user=user.stdout.strip())

    def submit_command(self, submission: Submission) -> str:
        return f"cr_bounded qsub {join(submit.qsub_words(submission))} job.sh"

    def list_command(self) -> str:
        return qstat.qstat_command('"$(id -un)"')

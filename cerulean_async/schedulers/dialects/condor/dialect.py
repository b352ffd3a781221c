"""HTCondor's traits and its probe. The other commands are built and parsed by the modules beside this one."""

import re
from collections.abc import Collection, Sequence
from typing import Self

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs import JobSpec, ResourceSpec
from cerulean_async.schedulers.dialects import (
    FIELD,
    Answer,
    Dialect,
    HistoryQuery,
    JobId,
    ProbeResult,
    Reply,
    Submission,
    SubmitFailure,
    version_numbers,
    whole_number,
)
from cerulean_async.schedulers.dialects.condor import ads, history, holds, options, queues, submit, unstarted
from cerulean_async.schedulers.dialects.condor.environment import ENVIRONMENT
from cerulean_async.terminals import quote, shell_file

# Prints the submit host's file system domain, if jobs should keep to it. If no machine is in it they would wait for
# ever, though the pool may share files without saying so. While the pool shows no machine at all, a domain is believed
# unless it is the default, which is the host's own name.
_SHARED_DOMAIN = r"""
cr_any() { timeout 10 condor_status -limit 1 -constraint "$1" -af Machine | grep -q .; }
cr_domain=$(condor_config_val FILESYSTEM_DOMAIN) || exit
if ! cr_any "FileSystemDomain == \"$cr_domain\""; then
    if cr_any true || [[ $cr_domain == "$(condor_config_val FULL_HOSTNAME)" ]]; then exit; fi
fi
echo "$cr_domain"
"""
_GATE_SUBMIT_FILE = "universe = local\nexecutable = gate.sh\nbatch_name = cerulean-gate\nnotification = never\nqueue"
# The gate needs these variables to find HTCondor. Sites can forbid `getenv`, and old versions take no list for it.
_SAVE_VARIABLES = (
    "for cr_name in PATH CONDOR_CONFIG LD_LIBRARY_PATH; do "
    """[[ -z ${!cr_name-} ]] || printf 'export %s=%q\\n' "$cr_name" "${!cr_name}"; done >gate.env"""
)


class Condor(Dialect):
    """HTCondor. Submit files depend on the `pool`, so only the dialect that `configured` returns can submit."""

    name = "condor"
    title = "HTCondor"
    commands = ("condor_submit", "condor_q", "condor_rm", "condor_history", "condor_config_val", "timeout")
    least_version = "8.8"  # Before that, condor_q has no -factory.
    id_pattern = r"(?P<number>\d{1,10})(?:\.(?P<index>\d{1,9}))?"
    id_example = "12.0"
    lone_index = 0
    accepted = r"([0-9]+)\.0 - [0-9]+\.[0-9]+"
    cancel_program = "condor_rm"
    harmless_cancel_errors = r"marked for removal|Job \S+ not found|Couldn't find|no jobs in the queue"
    harmless_control_errors = holds.HARMLESS_ERRORS
    identity = """
cr_native=$1 cr_task=$2 CERULEAN_JOB_ID=$1.$2
"""
    failures = (
        (SubmitFailure.QUEUE_FULL, r"would exceed MAX_JOBS_(PER_OWNER|SUBMITTED)"),
        (SubmitFailure.REFUSED, r"would exceed MAX_JOBS_PER_SUBMISSION"),
        (SubmitFailure.TRANSIENT, r"Can't find address of|Failed to connect to (local )?queue manager"),
        (SubmitFailure.UNKNOWN, r"SECMAN|CEDAR|timed? ?out|Failed to (create (cluster|proc)|set )[^:]*$"),
    )
    unsafe_in_paths = r"$\r\\"
    environment = ENVIRONMENT
    hooks = shell_file(__package__, "hooks.sh")
    gate = shell_file(__package__, "gate.sh")
    confirm = unstarted.CONFIRM
    unshared_advice = "if the pool has none, set shared_file_system to false"
    bound_to_host = True
    empties_files_on_restart = True

    format_id = staticmethod(ads.format_id)
    list_command = staticmethod(ads.list_command)
    hold_command = staticmethod(holds.hold_command)
    release_command = staticmethod(holds.release_command)
    withdraw_command = staticmethod(unstarted.withdraw_command)
    parse_withdrawn = staticmethod(unstarted.parse_withdrawn)
    parse_history = staticmethod(history.parse)
    queues_commands = staticmethod(queues.commands)
    parse_queues = staticmethod(queues.parse)

    def __init__(self, pool: submit.CondorPool | None = None) -> None:
        self._pool = pool

    def unsupported(self) -> dict[str, str]:
        return {
            "queue_name": "it has no queues, so give requirements in extra_scheduler_options",
            "submit_script": "it has no batch scripts",
        }

    def fields_in_options(self, resources: ResourceSpec) -> Collection[str]:
        return options.fields_in(options.settings(resources.extra_scheduler_options))

    def time_limit(self, resources: ResourceSpec) -> int | None:
        pasted = options.settings(resources.extra_scheduler_options)
        return resources.time_reserved or whole_number(pasted.get("allowed_job_duration"))

    def interpret(self, spec: JobSpec) -> JobSpec:
        lines = spec.resources.extra_scheduler_options
        return options.read(lines).apply(spec) if lines else spec

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if spec.resources.nodes > 1:
            raise InvalidInputError("num_nodes", "an HTCondor job runs on one node; ask for more CPUs on it")
        command = options.rerun_command(options.settings(spec.resources.extra_scheduler_options))
        if command and not spec.resources.rerunnable:
            raise InvalidInputError(
                FIELD, f"{command} can start the job again; set rerunnable=True if it may run twice"
            )

    def probe_commands(self) -> list[str]:
        domain = "true" if self.transfers_files else _SHARED_DOMAIN
        return ["condor_config_val CONDOR_VERSION COLLECTOR_HOST MAX_JOBS_PER_SUBMISSION", domain]

    def parse_probe(self, replies: Sequence[Reply]) -> submit.CondorPool:
        config, shared_domain = replies
        if "CONDOR_CONFIG" in config.stderr:
            raise SetupError(f"HTCondor finds no configuration; set CONDOR_CONFIG in the prefix ({config.words})")
        values = config.stdout.splitlines()
        if values:  # The version is checked first, as an old one may lack one of the other settings.
            self.check_version(values[0])
        if config.exit_code or len(values) != 3:
            raise config.unusable("condor_config_val")
        version, collectors, limit = values
        domain = re.fullmatch(r"([\w.-]+)\n", shared_domain.stdout)
        refused = {}
        if [9, 8] > version_numbers(version) > []:
            refused["gpu_type"] = f"HTCondor {version} has no require_gpus; give requirements in {FIELD}"
        return submit.CondorPool(
            # The cluster is named after the pool, so that a key holds on all of its submit hosts.
            cluster=min(re.split(r"[\s,]+", collectors)),
            version=version,
            max_array_size=whole_number(limit) or 20_000,
            refused_fields=refused,
            file_system_domain=domain[1] if domain else None,
        )

    def configured(self, probe: ProbeResult) -> Self:
        assert isinstance(probe, submit.CondorPool)
        return type(self)(probe)

    def submit_command(self, submission: Submission) -> str:
        assert self._pool
        submit_job = f"cr_bounded condor_submit -terse <<<{quote(submit.submit_file(submission, self._pool))}"
        if submit.bars_factory(submission, self._pool):  # A site can make every array a factory.
            submit_job = f"_CONDOR_SUBMIT_FACTORY_JOBS_BY_DEFAULT=false {submit_job}"
        return " && ".join(["chmod u+x job.sh", *([self._submit_gate()] if submission.gated else []), submit_job])

    def _submit_gate(self) -> str:
        submit_gate = f"cr_bounded condor_submit -terse <<<{quote(_GATE_SUBMIT_FILE)} >/dev/null"
        return f"chmod u+x gate.sh && {_SAVE_VARIABLES} && {submit_gate}"

    def job_in_journal(self, line: str) -> JobId | None:
        event = re.match(r"\d{3} \((\d+)\.(\d+)\.", line)
        return JobId(str(int(event[1])), int(event[2])) if event else None

    def parse_listing(self, reply: Reply) -> Answer:
        reply.check_usage("condor_q")
        reply.checked("condor_q")
        return ads.parse_ads(reply, "condor_q", in_queue=True)

    def history_commands(self, queries: Sequence[HistoryQuery]) -> list[str]:
        return [command.text for command in history.commands(queries)]

    def log_file(self, query: HistoryQuery) -> str | None:
        return f"{query.folder}/userlog" if query.folder else None

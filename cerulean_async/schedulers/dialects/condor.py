"""HTCondor, on a pool with a shared file system."""

import re
from collections.abc import Sequence

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs.spec import JobSpec
from cerulean_async.schedulers.dialects import condor_options, condor_queries, condor_submit
from cerulean_async.schedulers.dialects.base import (
    Answer,
    Dialect,
    HistoryQuery,
    JobId,
    ProbeResult,
    Reply,
    Submission,
    SubmitFailure,
)
from cerulean_async.schedulers.dialects.text import check_complaints, whole_number, with_each
from cerulean_async.terminals.quoting import quote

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
_GATE = "universe = local\nexecutable = gate.sh\nbatch_name = cerulean-gate\nnotification = never\nqueue"
# The gate needs these to find HTCondor. Sites can forbid `getenv`, and old versions take no list of names for it.
_SAVE_VARIABLES = (
    "for cr_name in PATH CONDOR_CONFIG LD_LIBRARY_PATH; do "
    """[[ -z ${!cr_name-} ]] || printf 'export %s=%q\\n' "$cr_name" "${!cr_name}"; done >gate.env"""
)


class Condor(Dialect):
    name = "condor"
    title = "HTCondor"
    commands = ("condor_submit", "condor_q", "condor_rm", "condor_history", "condor_config_val", "timeout")
    least_version = "8.8"  # Before that, condor_q has no -factory.
    id_pattern = r"(?P<number>\d{1,10})(?:\.(?P<index>\d{1,9}))?"
    id_example = "12.0"
    lone_index = 0
    accepted = r"([0-9]+)\.0 - [0-9]+\.[0-9]+"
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
    gate = "condor_gate.sh"
    bound_to_host = True

    def unsupported(self) -> dict[str, str]:
        return {"queue_name": "it has no queues, so give requirements in extra_scheduler_options"}

    def interpret(self, spec: JobSpec) -> JobSpec:
        lines = spec.resources.extra_scheduler_options
        return condor_options.read(lines).apply(spec) if lines else spec

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if spec.resources.nodes > 1:
            raise InvalidInputError("num_nodes", "an HTCondor job runs on one node; ask for more CPUs on it")
        command = condor_options.rerun_command(condor_options.settings(spec.resources.extra_scheduler_options))
        if command and not spec.resources.rerunnable:
            raise InvalidInputError(
                condor_options.FIELD, f"{command} can start the job again; set rerunnable=True if it may run twice"
            )

    def format_id(self, job: JobId) -> str:
        return condor_queries.format_id(job)

    def probe_commands(self) -> list[str]:
        return ["condor_config_val CONDOR_VERSION COLLECTOR_HOST MAX_JOBS_PER_SUBMISSION", _SHARED_DOMAIN]

    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        """Named after the pool, so that a key holds on all of its submit hosts."""
        if "CONDOR_CONFIG" in replies[0].stderr:
            raise SetupError(f"HTCondor finds no configuration; set CONDOR_CONFIG in the prefix ({replies[0].words})")
        values = replies[0].stdout.splitlines()
        if values:  # An old version may lack one of the other settings.
            self.check_version(values[0])
        if replies[0].exit_code or len(values) != 3:
            raise replies[0].unusable("condor_config_val")
        version, collectors, limit = values
        domain = re.fullmatch(r"([\w.-]+)\n", replies[1].stdout)
        return ProbeResult(
            min(re.split(r"[\s,]+", collectors)),
            version,
            whole_number(limit) or 20_000,
            file_system_domain=domain[1] if domain else None,
        )

    def submit_command(self, submission: Submission) -> str:
        submit = f"cr_bounded condor_submit -terse <<<{quote(condor_submit.submit_file(submission))}"
        if condor_submit.bars_factory(submission):  # A site can make every array a factory.
            submit = f"_CONDOR_SUBMIT_FACTORY_JOBS_BY_DEFAULT=false {submit}"
        if not submission.gated:
            return f"chmod u+x job.sh && {submit}"
        gate = f"{_SAVE_VARIABLES} && cr_bounded condor_submit -terse <<<{quote(_GATE)} >/dev/null"
        return f"chmod u+x job.sh gate.sh && {gate} && {submit}"

    def list_command(self) -> str:
        return condor_queries.list_command()

    def parse_listing(self, reply: Reply) -> Answer:
        return condor_queries.parse_listing(reply)

    def log_file(self, inquiry: HistoryQuery) -> str | None:
        return inquiry.folder and f"{inquiry.folder}/userlog"

    def history_commands(self, inquiries: Sequence[HistoryQuery]) -> list[str]:
        return condor_queries.history_commands(inquiries)

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[HistoryQuery]) -> Answer:
        return condor_queries.parse_history(replies, inquiries)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("condor_rm", map(self.format_id, jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "condor_rm", r"marked for removal|Job \S+ not found|Couldn't find|no jobs in the queue")

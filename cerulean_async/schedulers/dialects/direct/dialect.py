"""Starting jobs as detached processes, listing them with `ps`, and cancelling them with TERM."""

import collections
import re
from collections.abc import Sequence

from cerulean_async.errors import SetupError
from cerulean_async.schedulers.dialects import (
    WHOLE,
    Answer,
    Dialect,
    JobId,
    Phase,
    ProbeResult,
    Reply,
    Row,
    Submission,
)
from cerulean_async.schedulers.dialects.direct import queues, script
from cerulean_async.schedulers.dialects.direct.environment import ENVIRONMENT
from cerulean_async.terminals import join, quote, shell_file

_PS = 'ps -ww -U "$UID" -o pid=,args='
# Runs a script with its output added to two files, which are the first two arguments.
_REDIRECT = 'exec "$BASH" --norc "${@:3}" >>"$1" 2>>"$2"'
# A job's id is so many hexadecimal digits of its tag, in decimal. Process ids would come round again too soon.
_ID_DIGITS = 12


class Direct(Dialect):
    """A host with no batch system. hooks.sh keeps the time limit, and gate.sh starts the tasks of an array."""

    name = "direct"
    title = "DirectScheduler"
    commands = ("ps", "awk", "grep", "sed", "seq", "xargs")
    id_pattern = r"(?P<number>\d{1,15})(?:_(?P<index>\d{1,9}))?"
    id_example = "190210712386150 or 190210712386150_4"
    accepted = "([0-9]+)"
    identity = f"""
cr_native=$((16#${{cr_tag:0:{_ID_DIGITS}}})) cr_task=$1
CERULEAN_JOB_ID=$cr_native
((cr_count == 1)) || CERULEAN_JOB_ID+=_$cr_task
"""
    is_batch_system = False
    environment = ENVIRONMENT
    hooks = shell_file(__package__, "hooks.sh")
    gate = shell_file(__package__, "gate.sh")
    inherits_environment = True
    bound_to_host = True
    query_pause = 0.05

    read_script = staticmethod(script.read)
    queues_commands = staticmethod(queues.commands)
    parse_queues = staticmethod(queues.parse)

    def unsupported(self) -> dict[str, str]:
        fields = ("include_nodes", "exclude_nodes", "notify_email", "extra_scheduler_options")
        return dict.fromkeys(fields, "it has one host and no batch system, so leave the field out")

    def probe_commands(self) -> list[str]:
        return ['echo "bash $BASH_VERSION"', f"{_PS} >/dev/null"]

    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        bash, ps = replies
        _check_ps(ps)
        # All hosts get one name, so that a key holds on every login node that shares the state directory.
        return ProbeResult("hosts", bash.checked("bash").strip(), 100_000)

    def submit_command(self, submission: Submission) -> str:
        folder = quote(submission.folder)
        script = f"{folder}/gate.sh" if submission.gated else f"{folder}/job.sh 0"
        # Opening a FIFO waits for its reader. So a shell of its own does it, which `ps` already lists as the job.
        start = join([_REDIRECT, "bash", submission.stdout, submission.stderr])
        # Job control gives it a process group of its own; macOS has no setsid.
        run = f'set -m; "$BASH" --norc -c {start} {script} </dev/null >/dev/null & echo {_number(submission.tag)}'
        if not submission.resources.hold:
            return run
        return f"mkdir -p held && (cd held && seq 0 {submission.count - 1} | xargs touch) && {{ {run}; }}"

    def list_command(self) -> str:
        return _PS

    # 4711 /bin/bash --norc /home/me/.cerulean/v1/direct-hosts/jobs/acfed1c3a2660b7d91ee/job.sh 0
    def parse_listing(self, reply: Reply) -> Answer:
        _check_ps(reply)
        # A whole listing has ps itself in it.
        if "pid=,args=" not in reply.checked("ps") or not reply.stdout.endswith("\n"):
            raise reply.unusable("ps")
        rows = []
        for tag, task in re.findall(r"/jobs/([0-9a-f]{20})/(?:job\.sh ([0-9]+)|gate\.sh)$", reply.stdout, re.MULTILINE):
            if task:
                indices = (None, 0) if task == "0" else (int(task),)  # A job that is no array runs as task 0 too.
                rows.append(Row(number=_number(tag), indices=indices, tag=tag, phase=Phase.RUNNING, state="running"))
            else:
                reason = "it is held, or waits for its parents or its turn"
                rows.append(
                    Row(number=_number(tag), indices=(WHOLE,), tag=tag, phase=Phase.HELD, state="held", reason=reason)
                )
        return Answer(rows)

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return self.signal_command(jobs, "TERM")

    def hold_command(self, jobs: Sequence[JobId]) -> str:
        return _in_each_folder(jobs, "mkdir -p held && cd held && xargs touch")

    def release_command(self, jobs: Sequence[JobId]) -> str:
        move = 'while read -r cr_task; do [[ ! -e held/$cr_task ]] || mv "held/$cr_task" released/ || exit; done'
        return _in_each_folder(jobs, f"mkdir -p released && {move}")

    def signal_command(self, jobs: Sequence[JobId], name: str) -> str:
        # The processes are looked up afresh, as a task may have started since the listing.
        patterns = "\n".join(map(_process_pattern, jobs))
        return (
            f"cr_found=$({_PS}) && {{ grep '/job\\.sh [0-9]*$' <<<\"$cr_found\" | grep -f <(echo {quote(patterns)}) | "
            f'while read -r cr_process _; do kill -{name} "$cr_process" 2>/dev/null; done; true; }}'
        )

    def check_cancel(self, reply: Reply) -> None:
        _check_ps(reply)
        reply.checked("ps")


def _check_ps(reply: Reply) -> None:
    if reply.is_usage_error:
        raise SetupError(
            f"ps does not take the options -ww and -U ({reply.words[:100]}); install procps, "
            "or pass a prefix that puts its ps first on PATH"
        )


def _number(tag: str) -> str:
    return str(int(tag[:_ID_DIGITS], 16))


def _in_each_folder(jobs: Sequence[JobId], command: str) -> str:
    """Return bash that runs a command in the folder of each submission, with the numbers of its tasks as input."""
    tasks = collections.defaultdict(list)
    for job in jobs:
        tasks[f"{int(job.number):0{_ID_DIGITS}x}"].append(str(job.index or 0))
    return "\n".join(
        f'printf "%s\\n" {" ".join(numbers)} | (cd "$cr_root/jobs/{start}"* && {command}) || exit'
        for start, numbers in tasks.items()
    )


def _process_pattern(job: JobId) -> str:
    """Return a pattern for grep that matches the command lines of the job's wrappers."""
    task = "[0-9]*" if job.index == WHOLE else job.index or 0
    return f"/jobs/{int(job.number):0{_ID_DIGITS}x}[0-9a-f]*/job\\.sh {task}$"

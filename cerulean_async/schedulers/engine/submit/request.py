"""The round trip that carries submits: the client's half of shell/login/submit.sh."""

import contextlib
import functools
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from cerulean_async.concurrency import Batcher, in_thread_if_large
from cerulean_async.errors import TRANSIENT_ERRORS, SchedulerUnavailableError
from cerulean_async.schedulers.dialects import WHOLE
from cerulean_async.schedulers.engine.connection import ClusterFacts, Connection
from cerulean_async.schedulers.engine.queue import SchedulerQueue
from cerulean_async.schedulers.engine.record import Record, RecordStore, in_format_of, native_id
from cerulean_async.schedulers.engine.submit.job_script import forget_allocation, job_script
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals import join, quote

_PROCESSES = 4  # So many processes on the login node share the calls of one request.
_MAX_CALLS = 256
_MAX_BYTES = 8 * 2**20


@attrs.frozen
class _ShellCall:
    """A call of one of the functions in submit.sh."""

    function: str
    record: Record
    quoted_arguments: str = attrs.field(repr=False)
    job_settings: str = attrs.field(repr=False)
    """The top of the job.sh that is to be written first, if any."""

    def command(self, number: int) -> str:
        return in_format_of(self.record, f"{self.function} {number} {self.record.tag} {self.quoted_arguments}")


class SubmitReply(NamedTuple):
    """The line with which a function in submit.sh answers."""

    kind: str
    """One of these:

    - `id`: the record has an owner. The details are that owner, and the id of the job that this call made, if any.
    - `failed`: the scheduler printed no id. The details are its exit code and its words.
    - `taken`: another record has the key.
    - `busy`, `deferred`: nothing was tried, as another attempt is under way or the request ran out of time.
    - `unconfirmed`: there is a job, but it could not be told that it may start. `send` raises for this one.
    - `idle`: the record has no owner, and nobody is trying to get one.
    """
    details: str


class SubmitRequests:
    """Sends the calls of all submits that are under way in shared requests."""

    def __init__(self, connection: Connection, queue: SchedulerQueue, store: RecordStore) -> None:
        self._connection = connection
        self._queue = queue
        self._store = store
        self._calls: Batcher[_ShellCall, SubmitReply] = Batcher(
            connection.tasks,
            self._send_batch,
            capacity=_MAX_BYTES,
            weight=lambda call: max(len(call.quoted_arguments) + len(call.job_settings), _MAX_BYTES // _MAX_CALLS),
        )
        self._folders_are_private = False
        self.jobs_made = 0
        self.some_went_unanswered = False
        """Whether a request got no answer. A server that has not noticed the loss of the link may still act on it."""

    async def send(self, function: str, record: Record, *arguments: str, job_settings: str = "") -> SubmitReply:
        """Call a function of submit.sh. If the reply names the record's owner, `record.owner` is set to that.

        `cr_submit` needs `job_settings`, which are the top of the record's job.sh.
        """
        quoted = await in_thread_if_large(sum(map(len, arguments)), lambda: join(arguments))
        reply = await self._calls.call(_ShellCall(function, record, quoted, job_settings))
        if reply.kind == "unconfirmed":
            title = self._connection.dialect.title
            raise SchedulerUnavailableError(f"{title} has the job, but it could not be released from this host")
        if reply.kind == "id":
            record.owner, _, new_job = reply.details.partition(" ")
            if new_job:
                self.jobs_made += 1
                if native_id(new_job, None) != native_id(record.owner, None):
                    await self._remove_duplicate(record, new_job)
        return reply

    async def wait_for_answers(self) -> None:
        """Wait until the request that is under way has been answered, or has failed."""
        await self._calls.wait_for_current_batch()

    async def _remove_duplicate(self, record: Record, job: str) -> None:
        """Remove a job that lost the race for its record. If that fails, the job exits without running the command."""
        index = WHOLE if record.is_array else self._connection.dialect.lone_index
        with contextlib.suppress(*TRANSIENT_ERRORS):
            await self._queue.remove([native_id(job, index)])

    async def _send_batch(self, calls: list[_ShellCall]) -> Sequence[SubmitReply | Exception]:
        facts = await self._connection.facts()
        new_tags = [call.record.tag for call in calls if call.function == "cr_submit"]
        script = self._script(calls, new_tags, facts)
        folders = [f"{facts.root}/{name}" for name in ("ids", "jobs", "keys")]
        # Each process starts calls for one `command_timeout`, and its last call may take another.
        timeout = 2 * self._connection.settings.command_timeout + 10
        try:
            [output] = (await self._connection.ask_scheduler([script], paths=folders, timeout=timeout)).replies
        except TRANSIENT_ERRORS:
            self.some_went_unanswered = True
            raise
        if new_tags:
            self._folders_are_private = True

        replies: dict[str, SubmitReply | Exception] = {}
        for line in output.stdout.split("\n")[:-1]:
            number, _, rest = line.partition(" ")
            kind, _, details = rest.partition(" ")
            if kind == "unwritable":
                replies[number] = await self._store.error("written", output)
            else:
                replies[number] = SubmitReply(kind, details)
        unanswered = SchedulerUnavailableError(f"a submit broke off ({output.words})")
        return [replies.get(str(number), unanswered) for number in range(len(calls))]

    def _script(self, calls: Sequence[_ShellCall], new_tags: Sequence[str], facts: ClusterFacts) -> str:
        lines = [f"cr_root={quote(facts.root)}", self._functions]
        if any(call.record.version == 1 for call in calls):
            lines.append(shell_code("login/format_1.sh"))
        if new_tags:
            lines += [f"cr_job={self._quoted_job_script}", _make_folders(facts, new_tags)]
            if not self._folders_are_private:
                close = f"cr_close_folders {quote(facts.state_directory)} 2>/dev/null"
                lines.append(shell_code("login/folders.sh") + close)
        commands = [call.command(number) for number, call in enumerate(calls)]
        for process in range(min(_PROCESSES, len(calls))):
            body = "\n".join([_write_job_scripts(calls[process::_PROCESSES]), *commands[process::_PROCESSES]])
            lines.append(f"cr_calls_{process}() {{\n{body}\n}}\ncr_run_in_background cr_calls_{process}")
        return "\n".join([*lines, "wait"])

    @functools.cached_property
    def _functions(self) -> str:
        """submit.sh, with the settings and the other functions that it needs."""
        dialect = self._connection.dialect
        accepted_line = quote(f"\n{dialect.accepted}\n")
        # If the client runs inside a job, a batch job must not inherit its allocation. A Direct job must keep to it.
        return (
            f"{forget_allocation() if dialect.is_batch_system else ''}"
            f"cr_timeout={round(self._connection.settings.command_timeout) or 1}\n"
            f"cr_accepted={accepted_line}\n"
            f"cr_ids_by_host={'1' if dialect.bound_to_host and dialect.is_batch_system else ''}\n"
            f"{dialect.confirm}\n"
        ) + shell_code("record.sh", "logs.sh", "login/notes.sh", "login/discard.sh", "login/submit.sh")

    @functools.cached_property
    def _quoted_job_script(self) -> str:
        """The script in plain single quotes, as `quote` would make it half as long again."""
        return "'" + job_script(self._connection.dialect).replace("'", "'\\''") + "'"


def _write_job_scripts(calls: Sequence[_ShellCall]) -> str:
    pairs = [f"{call.record.tag} {quote(call.job_settings)}" for call in calls if call.job_settings]
    return f"cr_write_job_scripts {' '.join(pairs)}" if pairs else ""


def _make_folders(facts: ClusterFacts, tags: Sequence[str]) -> str:
    """One mkdir for the whole batch. It names every level, as `-m` holds only for the folders that are named."""
    levels = join([f"{facts.state_directory}/", posixpath.dirname(facts.root), facts.root])
    jobs = " ".join(f'"$cr_root/jobs/{tag}"' for tag in tags)
    return f'mkdir -p -m 700 {levels} "$cr_root"/{{keys,ids,jobs}} {jobs}'

"""The round trip that carries submits: the client's half of submit.sh."""

import posixpath
from collections.abc import Sequence

import attrs

from cerulean_async.concurrency.batching import Batcher
from cerulean_async.errors import TRANSIENT_ERRORS, SchedulerUnavailableError
from cerulean_async.schedulers.engine.connection import ClusterFacts, Connection
from cerulean_async.schedulers.engine.record.changes import in_format_of
from cerulean_async.schedulers.engine.record.format import Record
from cerulean_async.schedulers.engine.record.store import RecordStore
from cerulean_async.schedulers.engine.submit.job_script import job_script
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals.quoting import join, quote

_LANES = 4
_MAX_ITEMS, _MAX_BYTES = 256, 8 * 2**20


@attrs.frozen
class Call:
    """One of the functions in submit.sh."""

    function: str
    record: Record
    arguments: str = attrs.field(default="", repr=False)
    """Quoted already."""

    def command(self, item: int) -> str:
        return in_format_of(self.record, f"{self.function} {item} {self.record.tag} {self.arguments}")


@attrs.frozen
class Response:
    kind: str
    details: str


class Dispatcher:
    def __init__(self, cluster: Connection, store: RecordStore) -> None:
        self._cluster, self._store = cluster, store
        self.calls: Batcher[Call, Response] = Batcher(
            cluster.tasks,
            self._send,
            capacity=_MAX_BYTES,
            weight=lambda call: max(len(call.arguments), _MAX_BYTES // _MAX_ITEMS),
        )
        self.may_have_stragglers = False
        """Whether a request went unanswered. A server that has not noticed the loss of the link may still act on it."""
        self._closed_folders = False
        dialect = cluster.dialect
        self._opening = (
            f"cr_timeout={round(cluster.settings.command_timeout) or 1}\n"
            f"cr_accepted={quote(f'{chr(10)}{dialect.accepted}{chr(10)}')}\n"
            f"cr_ids_by_host={'1' if dialect.bound_to_host and dialect.is_batch_system else ''}\n"
            f"{shell_code('record.sh', 'logs.sh', 'login/notes.sh', 'login/discard.sh', 'login/submit.sh')}"
        )
        # In single quotes it travels as it is; `quote` would make it half as long again.
        self._job_script = "'" + job_script(dialect).replace("'", "'\\''") + "'"

    async def _send(self, calls: list[Call]) -> Sequence[Response | Exception]:
        facts = await self._cluster.facts()
        lines = [f"cr_root={quote(facts.root)}", self._opening]
        if any(call.record.version == 1 for call in calls):
            lines.append(shell_code("login/format_1.sh"))
        if new_tags := [call.record.tag for call in calls if call.function == "cr_submit"]:
            lines += [f"cr_job={self._job_script}", _make_folders(facts, new_tags)]
            if not self._closed_folders:
                lines.append(
                    f"{shell_code('login/folders.sh')}cr_close_folders {quote(facts.state_directory)} 2>/dev/null"
                )
        for lane in range(min(_LANES, len(calls))):
            items = list(enumerate(calls))[lane::_LANES]
            body = "\n".join(call.command(item) for item, call in items)
            lines.append(f"cr_lane_{lane}() {{\n{body}\n}}\ncr_lane cr_lane_{lane}")
        # A lane starts no item after one deadline, and each item has another.
        timeout = 2 * self._cluster.settings.command_timeout + 10
        script, folders = "\n".join([*lines, "wait"]), [f"{facts.root}/{name}" for name in ("ids", "jobs", "keys")]
        try:
            reply = (await self._cluster.ask_scheduler([script], paths=folders, timeout=timeout)).replies[0]
        except TRANSIENT_ERRORS:
            self.may_have_stragglers = True
            raise
        self._closed_folders |= bool(new_tags)
        responses: dict[str, Response | Exception] = {}
        for line in reply.stdout.split("\n")[:-1]:
            item, kind, details = [*line.split(" ", 2), "", ""][:3]
            unwritable = kind == "unwritable"
            responses[item] = await self._store.error("written", reply) if unwritable else Response(kind, details)
        unanswered = SchedulerUnavailableError(f"a submit broke off ({reply.words})")
        return [responses.get(str(item), unanswered) for item in range(len(calls))]


def _make_folders(facts: ClusterFacts, tags: Sequence[str]) -> str:
    """One command for the whole batch. It names every level, as the mode holds only for the folders that are named."""
    levels = join([f"{facts.state_directory}/", posixpath.dirname(facts.root), facts.root])
    jobs = " ".join(f'"$cr_root/jobs/{tag}"' for tag in tags)
    return f'mkdir -p -m 700 {levels} "$cr_root"/{{keys,ids,jobs}} {jobs}'

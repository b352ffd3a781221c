"""The script that changes the records of many submissions in one round trip."""

from collections.abc import Iterable, Sequence

from cerulean_async.schedulers.engine.record.format import FORMAT_VERSION, Record, TaskEntry
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals import join

_TASKS_PER_CALL = 200  # An old bash copies a function's arguments each time that it calls another.
_RECORDS_PER_CALL = 100


class Changes:
    """Collects calls of the functions in record.sh, notes.sh and further `files`. All are tried, even if one fails."""

    def __init__(self, *files: str) -> None:
        self._files = files
        self._calls: dict[str, list[str]] = {}
        self._shared_calls: list[str] = []
        self.records: dict[str, Record] = {}
        """By tag, the records that are to be changed."""

    def call(self, function: str, record: Record, *arguments: object) -> None:
        """Add a call. The function gets the record's tag, and then the arguments."""
        self._add(record, f"{join([function, record.tag, *map(str, arguments)])} || echo '!{record.tag}'")

    def call_for_tasks(self, function: str, record: Record, *arguments: object, tasks: Sequence[int]) -> None:
        for start in range(0, len(tasks), _TASKS_PER_CALL):
            self.call(function, record, *arguments, *tasks[start : start + _TASKS_PER_CALL])

    def call_for_records(self, function: str, arguments: Sequence[str]) -> None:
        """Add calls that take an argument for each of many records, in any format, and print `!TAG` for a failure."""
        for start in range(0, len(arguments), _RECORDS_PER_CALL):
            call = join([function, *arguments[start : start + _RECORDS_PER_CALL]])
            self._shared_calls.append(f"{call} || exit\n")

    def note(self, entry: TaskEntry, kind: str, details: str = "") -> None:
        """Add an event to a task, behind those that `entry` holds."""
        self.call("cr_note_task", entry.record, entry.task, entry.events.job_lines, kind, details)

    def announce(self, entry: TaskEntry) -> None:
        """Tell the waiters in other processes to look."""
        self._add(entry.record, f"cr_announce {entry.record.tag} {entry.task}")

    def script(self) -> str:
        """The bash for all the calls. It needs `$cr_root`, and prints `!TAG` for each call that fails."""
        body = "".join(
            in_format_of(self.records[tag], "\n".join([f'cr_reopen "$cr_root/jobs/{tag}"', *calls])) + "\n"
            for tag, calls in self._calls.items()
        )
        body += "".join(self._shared_calls)
        functions = shell_code("record.sh", "logs.sh", "login/notes.sh", "login/format_1.sh", *self._files)
        opening = f'{functions}cr_clock\ncr_reopen "$cr_root/jobs"\n'
        # It runs in a process group of its own, so that a lost link does not kill it between two writes.
        return f"{opening}set -m\n(\nset +m\n{body}cr_remove_unused\ntrue\n) &\nset +m\nwait $!"

    def _add(self, record: Record, command: str) -> None:
        self.records[record.tag] = record
        self._calls.setdefault(record.tag, []).append(command)


def tasks_by_record(entries: Iterable[TaskEntry]) -> Iterable[tuple[Record, list[int]]]:
    """Each of the entries' records once, with its tasks."""
    groups: dict[str, tuple[Record, list[int]]] = {}
    for entry in {entry.name: entry for entry in entries}.values():
        _, tasks = groups.setdefault(entry.record.tag, (entry.record, []))
        tasks.append(entry.task)
    return groups.values()


def in_format_of(record: Record, commands: str) -> str:
    """The commands, wrapped so that they write to this record as its job.sh expects."""
    return commands if record.version == FORMAT_VERSION else f"(\ncr_use_format_{record.version}\n{commands}\n)"

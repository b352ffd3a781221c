"""Reading and writing records on the cluster."""

import collections
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from cerulean_async.concurrency import Batcher, in_thread_if_large
from cerulean_async.errors import OutputLimitError, RecordError
from cerulean_async.schedulers.dialects import Reply
from cerulean_async.schedulers.engine.connection import Connection, RoundTrip
from cerulean_async.schedulers.engine.record.changes import Changes
from cerulean_async.schedulers.engine.record.events import Note, parse_events
from cerulean_async.schedulers.engine.record.format import (
    Record,
    TaskEntry,
    key_file,
    parse_label,
    parse_notes,
    parse_record,
)
from cerulean_async.schedulers.shell import shell_code

UNREADABLE_TIMEOUT = 30
"""For how many seconds a call that waits goes on when the files that it needs cannot be read."""
_FILES_PER_TIMEOUT = 5000


class TaskAddress(NamedTuple):
    """The way to one task's entry: by the submission's tag, the scheduler's id or the key."""

    pointer: str
    """`jobs/TAG`, `ids/NUMBER` or `keys/KEY`."""
    task: int = 0


class UnreadableRecordError(RecordError):
    """A read failed, which may pass: a process was killed, or the file system is not there for a moment."""


class FailedReadError(UnreadableRecordError):
    """The read as a whole failed, so it says nothing about any one record."""


Verb = Literal["read", "written"]
Found = TaskEntry | RecordError | None
"""The result for one address. It is `None` if there is no such record."""


class RecordStore:
    """Reads and changes the records of one cluster, many in each round trip."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._reads: Batcher[TaskAddress, TaskEntry | None] = Batcher(connection.tasks, self._read_for_callers)

    async def by_key(self, key: str, position: int = 0) -> Record | None:
        entry = await self._reads.call(TaskAddress(f"keys/{key_file(key, position)}"))
        return entry.record if entry else None

    async def _read_for_callers(self, addresses: list[TaskAddress]) -> Sequence[Found]:
        return (await self.read(addresses))[0]

    async def read(self, addresses: Sequence[TaskAddress]) -> tuple[list[Found], RoundTrip]:
        """A result or an error for each address, and the round trip, which has the host and its time."""
        root = (await self._connection.facts()).root
        tasks = collections.defaultdict(set)
        for pointer, task in addresses:
            tasks[pointer].add(task)
        requests = "\n".join(f"{pointer} {' '.join(map(str, wanted))}" for pointer, wanted in tasks.items())
        try:
            trip = await self._connection.ask_files(
                f"{shell_code('login/read.sh')}printf '%s\\n' '{requests}' | cr_read"
            )
        except OutputLimitError:
            if len(addresses) == 1:
                raise
            first, _ = await self.read(addresses[: len(addresses) // 2])
            second, trip = await self.read(addresses[len(addresses) // 2 :])
            return first + second, trip
        reply = trip.replies[0]
        if reply.exit_code:
            return [await self.error("read", reply)] * len(addresses), trip
        text = reply.stdout
        return await in_thread_if_large(len(text), lambda: _ReadOutput(text, root).entries(addresses)), trip

    async def tags(self) -> tuple[list[str], int]:
        """The tags of all submissions, and the cluster's time."""
        trip = await self._connection.ask_files('LC_ALL=C command ls "$cr_root/jobs"')
        reply = trip.replies[0]
        if reply.exit_code and not reply.stderr.rstrip().endswith(("No such file or directory", "Not a directory")):
            raise await self.error("read", reply)
        return re.findall(r"^[0-9a-f]{20}$", reply.stdout, re.MULTILINE), trip.now

    async def write(self, changes: Changes, files: int = 0) -> tuple[list[str], dict[str, RecordError]]:
        """Make the changes. Return the lines that they print, and the error of each tag for which one failed."""
        reply = (await self.run(changes.script(), "written", files)).replies[0]
        lines = reply.stdout.splitlines()
        error = await self.error("written", reply)
        return lines, {line[1:]: error for line in lines if line.startswith("!")}

    async def run(self, command: str, verb: Verb, files: int = 0) -> RoundTrip:
        """Run a command on the record. `verb` words the error if it fails.

        A command that goes through many `files` gets a later deadline.
        """
        timeout = self._connection.settings.command_timeout * (1 + files // _FILES_PER_TIMEOUT)
        trip = await self._connection.ask_files(command, timeout=timeout)
        if trip.replies[0].exit_code:
            raise await self.error(verb, trip.replies[0])
        return trip

    async def error(self, verb: Verb, reply: Reply) -> RecordError:
        """The error for a command that could not read or write the state directory."""
        directory = (await self._connection.facts()).state_directory
        complaints = reply.stderr.strip().splitlines()
        words = complaints[0].rpartition(": ")[2] if complaints else f"exit code {reply.exit_code}"
        kind = FailedReadError if verb == "read" else RecordError
        return kind(
            f"the state directory {directory} cannot be {verb} ({words}); make room in it or mend its permissions, "
            "or choose another state_directory"
        )


class _ReadOutput:
    """Parses what shell/login/read.sh prints: each file's name, followed by its lines with a space in front.

    A name with `!` in front cannot be read, and one with `?` is damaged. One with `@` is a symbolic link that leads
    nowhere, which is how a task is withdrawn.
    """

    def __init__(self, text: str, root: str) -> None:
        self._root = root
        self._lines: dict[str, list[str]] = {}
        self._records: dict[str, tuple[Record, dict[int, list[Note]]]] = {}
        current: list[str] = []
        for line in text.split("\n"):
            if line.startswith(" "):
                current.append(line[1:])
            else:
                current = self._lines.setdefault(line, [])

    def entries(self, addresses: Sequence[TaskAddress]) -> list[Found]:
        found: list[Found] = []
        for address in addresses:
            try:
                found.append(self._entry(*address))
            except RecordError as error:
                found.append(error)
        return found

    def _entry(self, pointer: str, task: int) -> Found:
        if pointer.startswith("jobs/"):
            tag = pointer.removeprefix("jobs/")
        else:  # The file of an id or a key holds the tag.
            tag = next(iter(self._lines.get(pointer, ())), "")
        self._check(pointer)
        if tag not in self._records and not self._parse_record(tag):
            if pointer.startswith("ids/") and self._lines.get(pointer) == []:
                raise RecordError(f"{self._root}/{pointer} is empty, as if its disk was full; find the job by its key")
            return None
        record, notes = self._records[tag]
        folder = f"{self._root}/jobs/{tag}"
        events = parse_events(self._logs(f"jobs/{tag}/{task}.events"), folder, notes.get(task, ()))
        if f"@jobs/{tag}/{task}.events" in self._lines and not events.withdrawn_at:  # Its time was not noted.
            events.withdrawn_at = record.submitted_at or 1
        label = record.header.label or parse_label(self._lines.get(f"jobs/{tag}/tasks:{task}", ()))
        return TaskEntry(record, task, events, label, folder)

    def _parse_record(self, tag: str) -> bool:
        """Parse and keep the record, and return whether there is one."""
        lines = self._logs(f"jobs/{tag}/record")
        owner = self._file(f"jobs/{tag}/owner")
        parents = self._file(f"jobs/{tag}/parents")
        if f"jobs/{tag}/record" not in self._lines:
            return False
        record = parse_record(tag, lines, f"{self._root}/jobs/{tag}", owner=owner, parents=parents or ())
        self._records[tag] = record, parse_notes(lines)
        return True

    def _logs(self, first: str) -> list[str]:
        """The lines of FIRST, FIRST.2 and so on."""
        lines: list[str] = []
        name = first
        number = 1
        while (more := self._file(name)) is not None:
            lines += more
            number += 1
            name = f"{first}.{number}"
        return lines

    def _file(self, name: str) -> list[str] | None:
        self._check(name)
        return self._lines.get(name)

    def _check(self, name: str) -> None:
        if f"!{name}" in self._lines:
            raise UnreadableRecordError(f"{self._root}/{name} cannot be read; mend its permissions")
        if f"?{name}" in self._lines:
            raise RecordError(
                f"{self._root}/{name} is damaged: it is too large, or not a file; remove that job's folder"
            )

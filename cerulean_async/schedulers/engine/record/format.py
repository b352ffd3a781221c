"""The record of a submission, as data. docs/record.md describes the format, and the shell files write most of it."""

import bisect
import collections
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Sequence

import attrs

from cerulean_async.errors import RecordError
from cerulean_async.schedulers.dialects import Dialect, JobId, parse_indices, placeholders
from cerulean_async.schedulers.engine.record.events import Ending, Events, Note, known_fields, parse_ending, whole_lines

FORMAT_VERSION = 2
_MAGIC = "cerulean-record"
VOID = "void"
"""In place of an id: the submission was given up, and no job may run it."""

NO_TAG = "-"
"""In place of a parent's tag: that job has no record, and had failed."""

TaskName = tuple[str, int]
"""A submission's tag, and the position of a task in it."""


def key_file(key: str, position: int = 0) -> str:
    """The name under which a key is claimed. Each array of a `submit_many` claims the position of its first job."""
    return hashlib.sha256(f"{position}:{key}".encode(errors="surrogateescape")).hexdigest()[:32]


@attrs.frozen(kw_only=True)
class Label:
    """What `JobInfo` tells of a task's description. A file that is `None` lies in the record."""

    name: str | None = None
    stdout: str | None = None
    stderr: str | None = None


@attrs.frozen(kw_only=True)
class Header:
    """What was known of a submission before it was sent."""

    key: str
    fingerprint: str
    position: int = attrs.field(default=0, validator=attrs.validators.ge(0))
    count: int = attrs.field(default=1, validator=attrs.validators.ge(1))
    depth: int = attrs.field(default=0, validator=attrs.validators.ge(0))
    """The length of the longest chain of parents."""
    log: str | None = None
    """Where the scheduler's own errors go, if not to `log` in the record's folder."""
    rerunnable: bool = False
    """Whether its job.sh runs the command each time that the scheduler starts the job."""
    transfers_files: bool = False
    """Whether its jobs cannot see the record. A job's events then arrive as it ends, unless it is killed."""
    tasks: str | None = None
    """The numbers of the tasks, as in `1,5-9:2`, if a batch script has chosen them. Otherwise they count from 0."""
    label: Label | None = None
    """The label of all tasks of a batch script."""
    lists_children: bool = False
    """Whether its folder `children` names each submission that depends on it."""

    def to_json(self) -> str:
        return json.dumps(attrs.asdict(self, filter=lambda _, value: value is not None))


@attrs.frozen
class Parent:
    """A job that the submission depends on, as a line of the file `parents` names it."""

    tag: str
    task: int
    job_id: str


@attrs.define
class Record:
    """What the cluster's files say of one submission, which is a job or an array."""

    tag: str
    """The submission's random name. Its folder has it, and so have its jobs in the queue."""
    header: Header
    version: int = FORMAT_VERSION
    """The version of its format. Its job.sh expects clients to keep to that."""
    owner: str | None = None
    """The id of the one job that may run it, `VOID`, or `None` while that has not been decided."""
    host: str | None = None
    attempt_hosts: Sequence[str] = ()
    """Each host that has asked the scheduler for its job."""
    submitted_at: int | None = None
    parents: Sequence[Parent] = ()
    misses: dict[int, list["Miss"]] = attrs.Factory(dict)
    """By task, the misses since it was last seen alive."""
    times_found: collections.Counter[int] = attrs.Factory(collections.Counter)
    """By task, how often it was seen alive after a miss."""

    @property
    def key_file(self) -> str:
        return key_file(self.header.key, self.header.position)

    @property
    def has_job(self) -> bool:
        return self.owner not in (None, VOID)

    @property
    def is_array(self) -> bool:
        return self.header.count > 1 or self.header.tasks is not None

    @property
    def tasks(self) -> Sequence[int]:
        """The numbers of its tasks, in order. Each is its index less the scheduler's lowest."""
        return range(self.header.count) if self.header.tasks is None else _listed_tasks(self.header.tasks)

    def has_task(self, task: int) -> bool:
        place = bisect.bisect_left(self.tasks, task)
        return place < self.header.count and self.tasks[place] == task

    def job_id(self, task: int, dialect: Dialect) -> JobId:
        """The scheduler's id for one of its tasks."""
        return native_id(self.owner or "", dialect.first_index + task if self.is_array else dialect.lone_index)

    def first_job_id(self, dialect: Dialect) -> JobId:
        return self.job_id(self.tasks[0], dialect)


@functools.lru_cache(maxsize=16)
def _listed_tasks(text: str) -> Sequence[int]:
    return sorted(set(parse_indices(text)))


def native_id(owner: str, index: int | None) -> JobId:
    """The id of a job that a record names as in `123` or `123.head01`."""
    server = owner.lstrip("0123456789")
    return JobId(owner.removesuffix(server), index, server)


def parse_record(
    tag: str, lines: Sequence[str], folder: str, *, owner: Sequence[str] | None = None, parents: Sequence[str] = ()
) -> Record:
    """`lines` are those of all its logs, beginning with `record`. `owner` and `parents` are those of these files."""
    magic, _, rest = (lines[0] if lines else "").partition(" ")
    version, _, rest = rest.partition(" ")
    if magic == _MAGIC and version.isdecimal() and int(version) > FORMAT_VERSION:
        raise RecordError(f"the record in {folder} has format {version}; upgrade cerulean_async to read it")
    try:
        if magic != _MAGIC or version not in ("1", "2"):
            raise ValueError(magic)
        fields = json.loads(rest if version == "1" else rest.partition(" ")[2])
        if fields.get("label"):
            fields["label"] = Label(**known_fields(Label, fields["label"]))
        record = Record(tag, Header(**known_fields(Header, fields)), int(version))
        if len(record.tasks) != record.header.count:
            raise ValueError(record.header.tasks)
        record.parents = [Parent(parent, int(task), job_id) for parent, task, job_id in map(str.split, parents)]
        logged = list(whole_lines(line for line in lines[1:] if not line[:1].isdecimal()))
        _read_attempts(record, logged)
        if owner is not None:
            job_id, _, host = owner[0].partition(" ")
            record.owner, record.host = _checked_id(job_id), host or record.host
        _read_misses(record, logged, folder)
    except (ValueError, TypeError, IndexError, AttributeError):
        raise RecordError(f"the record in {folder} is damaged; restore it, or remove that folder") from None
    return record


def _checked_id(text: str) -> str:
    if not re.fullmatch(rf"{VOID}|[0-9]+\S*", text):
        raise ValueError(text)
    return text


def _read_attempts(record: Record, logged: Sequence[list[str]]) -> None:
    """Find when, and on which host, the job was submitted.

    The job comes from some host's last attempt, and most likely from one that did not end without an id.
    """
    last_attempts: dict[str, tuple[bool, int]] = {}  # By host: whether it may have got an id, and its time.
    host = ""
    for kind, *words in logged:
        if kind == "attempt":
            host = words[2]
            last_attempts.pop(host, None)
            last_attempts[host] = True, int(words[0])
        elif kind == "unsettled" and host and record.version > 1:  # In format 1, the last of all attempts is known.
            last_attempts[host] = False, last_attempts[host][1]
        elif kind == "id":  # Format 1 has no file for the owner.
            record.owner = _checked_id(words[0])
            break
    if last_attempts:
        record.attempt_hosts = tuple(last_attempts)
        record.host = max(reversed(last_attempts), key=lambda each: last_attempts[each][0])
        record.submitted_at = last_attempts[record.host][1]


def _read_misses(record: Record, logged: Sequence[list[str]], folder: str) -> None:
    """Keep the misses that came after the task was last found.

    The logs of two hosts have no order. So each miss says how often its task had been found by then.
    """
    misses: list[tuple[int, int, Miss]] = []
    for kind, *words in logged:
        if kind == "found":
            record.times_found[int(words[0])] += 1
        elif kind == "missing":  # The first release noted no host, so this miss never counts.
            misses.append((int(words[0]), record.times_found[int(words[0])], Miss(int(words[1]), "", 0)))
        elif kind == "missed":
            at, host, counts, tasks, *ending = words
            job_lines, _, found = counts.partition("+")
            miss = Miss(int(at), host, int(job_lines), parse_ending(ending, folder) if ending else None)
            misses += [(task, int(found or record.times_found[task]), miss) for task in map(int, tasks.split(","))]
    for task, found_before, miss in misses:
        if found_before >= record.times_found[task]:
            record.misses.setdefault(task, []).append(miss)


def parse_notes(lines: Sequence[str]) -> dict[int, list[Note]]:
    """The clients' notes by task, from the same lines as `parse_record`."""
    notes = collections.defaultdict(list)
    for line in lines:
        if found := re.fullmatch(r"([0-9]{1,9}) ([0-9]{1,9}) (.+) \.", line):
            notes[int(found[1])].append(Note(int(found[2]), found[3].split(" ")))
    return notes


def parse_label(lines: Sequence[str]) -> Label:
    try:
        return Label(**known_fields(Label, json.loads(lines[0])))
    except (ValueError, IndexError, AttributeError):
        return Label()


@attrs.frozen
class Miss:
    """A status check that found a task neither alive in the queue nor finished."""

    at: int
    host: str
    """The host whose clock gave the time."""
    job_lines: int
    """How many lines the job had written by then. A further one shows that it is alive, and voids the miss."""
    ending: Ending | None = None
    """The ending that this check presumed, if the job had been missing for long enough."""

    def line(self, tasks: Iterable[int], times_found: int) -> str:
        """The line for the record's log."""
        line = f"missed {self.at} {self.host} {self.job_lines}+{times_found} {','.join(map(str, tasks))}"
        return f"{line} {self.ending.details()}" if self.ending else line


@attrs.frozen
class TaskEntry:
    """All that the record holds on one task."""

    record: Record
    task: int
    events: Events
    label: Label
    folder: str

    @property
    def name(self) -> TaskName:
        return self.record.tag, self.task

    @property
    def misses(self) -> Sequence[Miss]:
        misses = self.record.misses.get(self.task, [])
        events = self.events
        # The first release wrote LOST as an ending, after misses that name no host. It counts as presumed.
        if events.lost and not events.receipt and misses and not misses[0].host:
            return [*misses, Miss(misses[0].at, "", events.job_lines, events.lost)]
        return misses

    @property
    def may_run_again(self) -> bool:
        """Whether job.sh would run the command again, if the scheduler started the job."""
        events = self.events
        barred = events.cancelled_at or events.failed_parent
        return self.record.header.rerunnable and events.started_at is not None and not barred

    @property
    def may_restart(self) -> bool:
        """Whether the job may be waiting in the queue for another run, for all that the record shows."""
        return self.may_run_again and not self.events.last_run

    @property
    def receipt_may_be_outdated(self) -> bool:
        """Whether the command may have finished only one of several runs."""
        receipt = self.events.receipt
        return self.record.header.rerunnable and receipt is not None and receipt.clean and not self.events.last_run

    def output(self, stream: str) -> str | None:
        """The path of `stdout` or `stderr`. It is `None` while a part of the file's name is not known."""
        return self._filled(getattr(self.label, stream) or f"{self.folder}/{self.task}.{stream.removeprefix('std')}")

    @property
    def log(self) -> str | None:
        """The file that gets the scheduler's own errors."""
        return self._filled(self.record.header.log or f"{self.folder}/log")

    def _filled(self, path: str) -> str | None:
        events = self.events
        return placeholders.of_task(
            path,
            owner=self.record.owner,
            is_array=self.record.is_array,
            task=self.task,
            own_id=events.alias,
            host=events.host,
            machine=events.machine,
        )

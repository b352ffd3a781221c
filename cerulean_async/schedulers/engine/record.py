"""The record's format, as data. docs/promises.md describes it, and the shell files write most of it."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from cerulean_async.errors import RecordError
from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.dialects import placeholders

FORMAT_VERSION = 1
_MAGIC = "cerulean-record"
_WRITTEN_BY_JOB = frozenset(["start", "opened", "launched", "last", "exit", "failed", "skipped", "restarted"])
VOID = "void"
"""In place of an id: the submission was given up, and no job may run it."""

TaskName = tuple[str, int]
"""A submission's tag, and the position of a task in it."""


def key_file(key: str, position: int = 0) -> str:
    """The name under which a key is claimed. Each array of a `submit_many` claims the position of its first job."""
    return hashlib.sha256(f"{position}:{key}".encode(errors="surrogateescape")).hexdigest()[:32]


def _known(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    """Later releases may add fields without a new version."""
    return {name: value for name, value in fields.items() if name in attrs.fields_dict(kind)}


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
    """Where the scheduler's own errors go, if not into the record."""
    rerunnable: bool = False
    """Whether its job.sh runs the command each time that the scheduler starts the job."""

    def line(self) -> str:
        return f"{_MAGIC} {FORMAT_VERSION} {json.dumps(attrs.asdict(self))}\n"


@attrs.frozen
class Parent:
    tag: str
    """`-` for a job that has no record, and had failed."""
    task: int
    job_id: str


@attrs.define
class Record:
    """One submission: a job or an array."""

    tag: str
    header: Header
    owner: str | None = None
    """The scheduler's id for it, `VOID`, or `None` while that is unsettled."""
    host: str | None = None
    submitted_at: int | None = None
    parents: Sequence[Parent] = ()
    misses: dict[int, list["Miss"]] = attrs.Factory(dict)
    """By task, since it was last seen alive."""

    @property
    def key_file(self) -> str:
        return key_file(self.header.key, self.header.position)

    @property
    def has_job(self) -> bool:
        return self.owner not in (None, VOID)


def parse_record(tag: str, lines: Sequence[str], parents: Sequence[str], folder: str) -> Record:
    magic, version, fields = [*(lines[0] if lines else "").split(" ", 2), "", ""][:3]
    if magic == _MAGIC and version.isdecimal() and int(version) > FORMAT_VERSION:
        raise RecordError(f"the record in {folder} has format {version}; upgrade cerulean_async to read it")
    try:
        if (magic, version) != (_MAGIC, str(FORMAT_VERSION)):
            raise ValueError(magic)
        record = Record(tag, Header(**_known(Header, json.loads(fields))))
        record.parents = [Parent(parent, int(task), job_id) for parent, task, job_id in map(str.split, parents)]
        for kind, *words in _whole_lines(lines[1:]):
            if kind == "attempt" and not record.owner:
                record.submitted_at, record.host = int(words[0]), words[2]
            elif kind == "id" and not record.owner:
                record.owner = re.fullmatch(rf"{VOID}|[0-9]+\S*", words[0])[0]  # type: ignore[index]
            elif kind == "missing":  # The first release noted no host, so this miss never counts.
                record.misses.setdefault(int(words[0]), []).append(Miss(int(words[1]), "", 0))
            elif kind == "missed":
                ending = _parse_ending(words[4:], folder) if words[4:] else None
                miss = Miss(int(words[0]), words[1], int(words[2]), ending)
                for task in words[3].split(","):
                    record.misses.setdefault(int(task), []).append(miss)
            elif kind == "found":
                record.misses.pop(int(words[0]), None)
    except (ValueError, TypeError, IndexError, AttributeError):
        raise RecordError(f"the record in {folder} is damaged; restore it, or remove that folder") from None
    return record


def _whole_lines(lines: Iterable[str]) -> Iterator[list[str]]:
    return (line[:-2].split(" ") for line in lines if line.endswith(" ."))


@attrs.frozen(kw_only=True)
class Label:
    """What `JobInfo` tells of a task's description. A file that is `None` lies in the record."""

    name: str | None = None
    stdout: str | None = None
    stderr: str | None = None


def parse_label(lines: Sequence[str]) -> Label:
    try:
        return Label(**_known(Label, json.loads(lines[0])))
    except (ValueError, IndexError, AttributeError):
        return Label()


@attrs.frozen(kw_only=True)
class Ending:
    """The last word on a task, kept so that it outlives the scheduler's memory."""

    outcome: Outcome
    exit_code: int | None = None
    reason: str | None = None
    native_state: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    nodes: tuple[str, ...] = ()
    time_reserved: int | None = None
    memory: int | None = None

    def details(self) -> str:
        fields = attrs.asdict(self, filter=lambda field, value: value is not None and field.name != "outcome")
        return f"{self.outcome} {json.dumps(fields)}"


def _parse_ending(words: Sequence[str], folder: str) -> Ending:
    if re.fullmatch("[A-Z_]+", words[0]) and words[0] not in Outcome.__members__:
        raise RecordError(f"the record in {folder} has the outcome {words[0]}; upgrade cerulean_async")
    fields = _known(Ending, json.loads(" ".join(words[1:])))
    fields.update(outcome=Outcome(words[0]), nodes=tuple(fields.get("nodes", ())))
    return Ending(**fields)


@attrs.frozen
class Miss:
    """A look that found a task neither alive in the queue nor finished."""

    at: int
    host: str
    """Whose clock gave the time."""
    signs: int
    """As in `Events`. A later sign of life voids the miss."""
    ending: Ending | None = None
    """What this look presumed, if the absence had lasted."""

    def line(self, tasks: Iterable[int]) -> str:
        line = f"missed {self.at} {self.host} {self.signs} {','.join(map(str, tasks))}"
        return f"{line} {self.ending.details()}" if self.ending else line


@attrs.frozen
class Receipt:
    """How the command's shell returned."""

    at: int
    code: int
    cause: str | None
    """The signal that the job had been sent, or what the wrapper knew to be behind it: `timeout` or `preempted`."""

    @property
    def clean(self) -> bool:
        """Whether nothing suggests that somebody ended it."""
        return self.cause is None and not 128 < self.code <= 192


@attrs.define
class Events:
    """What has happened to one task."""

    started_at: int | None = None
    host: str | None = None
    alias: str | None = None
    machine: str | None = None
    """The kernel's name for the host, which the scheduler may know by another."""
    runs: int = 0
    signs: int = 0
    """How many lines the job itself has written."""
    opened: bool = False
    """Its output files are its own, and no longer those of an earlier job."""
    launched: bool = False
    """Setup was over, and the command began."""
    last_run: bool = False
    """A rerunnable job knew, as it ended, that it would not be started again."""
    receipt: Receipt | None = None
    failure: str | None = None
    """Why the command could not begin."""
    failed_parent: str | None = None
    restarted: bool = False
    """The scheduler started it again, and it declined."""
    withdrawn_at: int | None = None
    cancelled_at: int | None = None
    cancel_was_late: bool = False
    """The job was not in the queue when it was cancelled."""
    returned_before_cancel: bool = False
    removed: bool = False
    """The scheduler took the cancel."""
    ending: Ending | None = None
    noted_at: int | None = None
    """When a client wrote the ending down."""
    lost: Ending | None = None
    """The first release noted here what is now a miss."""
    forgotten: bool = False
    damaged: bool = False

    @property
    def ended_by_removal(self) -> bool:
        """Whether the scheduler took a cancel, and nothing shows that the command had returned by itself."""
        return self.removed and not self.returned_before_cancel and not (self.receipt and self.receipt.clean)


def parse_events(lines: Sequence[str], folder: str) -> Events:
    events = Events(damaged=not all(line.endswith(" .") for line in lines))
    for kind, *words in _whole_lines(lines):
        try:
            _apply(events, kind, int(words[0]), words[1:], folder)
        except (ValueError, TypeError, IndexError, AttributeError):
            events.damaged = True
    if events.damaged and events.receipt and not events.failure:  # The line that was lost may have said so.
        events.launched = True
    return events


def _apply(events: Events, kind: str, at: int, words: list[str], folder: str) -> None:
    events.signs += kind in _WRITTEN_BY_JOB
    match kind:
        case "start":
            events.started_at, events.host, events.alias = at, words[0], words[1]
            events.machine = words[2] if words[2:] else events.host
            # What an earlier run left is void.
            events.runs, events.launched, events.last_run = events.runs + 1, False, False
            events.receipt = events.failure = events.ending = events.lost = None
        case "opened":
            events.opened = True
        case "last":
            events.last_run = True
        case "launched":
            events.launched = True
        case "exit":
            events.receipt = Receipt(at, int(words[0]), None if words[1] == "-" else words[1])
        case "failed":
            events.failure = " ".join(words).strip()
        case "skipped":
            events.failed_parent = words[0]
        case "restarted":
            events.restarted = True
        case "withdrawn":
            events.withdrawn_at = at
        case "cancel":
            if not events.cancelled_at:
                events.returned_before_cancel = events.receipt is not None
            events.cancel_was_late = words == ["unseen"] and (events.cancel_was_late or not events.cancelled_at)
            events.cancelled_at = events.cancelled_at or at
        case "removed":
            events.removed = True
        case "forgotten":
            events.forgotten = True
        case "end" if not events.ending:
            ending = _parse_ending(words, folder)
            if ending.outcome is Outcome.LOST:
                events.lost = ending
            else:
                events.ending, events.noted_at = ending, at


@attrs.frozen
class Entry:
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
        misses, events = self.record.misses.get(self.task, []), self.events
        if events.lost and not events.receipt and misses and not misses[0].host:
            return [*misses, Miss(misses[0].at, "", events.signs, events.lost)]
        return misses

    @property
    def may_run_again(self) -> bool:
        """Whether job.sh would run the command again, if the scheduler started the job."""
        events = self.events
        closed = events.cancelled_at or events.failed_parent
        return self.record.header.rerunnable and events.started_at is not None and not closed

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
        """`None` while a part of the file's name is not known."""
        return self._filled(getattr(self.label, stream) or f"{self.folder}/{self.task}.{stream.removeprefix('std')}")

    @property
    def log(self) -> str | None:
        """The file that gets the scheduler's own errors."""
        return self._filled(self.record.header.log or f"{self.folder}/log")

    def _filled(self, path: str) -> str | None:
        owner, count, events = self.record.owner, self.record.header.count, self.events
        return placeholders.of_task(
            path,
            owner=owner,
            count=count,
            task=self.task,
            own_id=events.alias,
            host=events.host,
            machine=events.machine,
        )

"""The record's format, as data. docs/promises.md describes it, and the shell files write most of it."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from cerulean_async.errors import RecordError
from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.engine.cluster import FORMAT_VERSION

_MAGIC = "cerulean-record"
VOID = "void"
"""In place of an id: the submission was given up, and no job may run it."""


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
    missing_since: dict[int, int] = attrs.Factory(dict)
    """When tasks were first found to be neither in the queue nor finished."""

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
            elif kind == "missing":
                record.missing_since.setdefault(int(words[0]), int(words[1]))
            elif kind == "found":
                record.missing_since.pop(int(words[0]), None)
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


@attrs.frozen
class Receipt:
    """How the command's shell returned."""

    at: int
    code: int
    cause: str | None
    """The signal that the job had been sent, or `timeout` where the wrapper keeps the time."""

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
    runs: int = 0
    launched: bool = False
    """Setup was over, and the command began."""
    receipt: Receipt | None = None
    failure: str | None = None
    """Why the command could not begin."""
    failed_parent: str | None = None
    restarted: bool = False
    """The scheduler started it again, and it declined."""
    withdrawn_at: int | None = None
    cancelled_at: int | None = None
    ending: Ending | None = None
    forgotten: bool = False
    damaged: bool = False
    latest: int = 0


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
    events.latest = max(events.latest, at)
    match kind:
        case "start":
            events.started_at, events.host, events.alias = at, words[0], words[1]
            events.runs, events.launched, events.receipt = events.runs + 1, False, None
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
            events.cancelled_at = events.cancelled_at or at
        case "forgotten":
            events.forgotten = True
        case "end" if not events.ending or events.ending.outcome is Outcome.LOST:
            if re.fullmatch("[A-Z_]+", words[0]) and words[0] not in Outcome.__members__:
                raise RecordError(f"the record in {folder} has the outcome {words[0]}; upgrade cerulean_async")
            fields = _known(Ending, json.loads(" ".join(words[1:])))
            fields.update(outcome=Outcome(words[0]), nodes=tuple(fields.get("nodes", ())))
            events.ending = Ending(**fields)

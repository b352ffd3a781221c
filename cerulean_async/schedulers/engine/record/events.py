"""What has happened to one task, from the lines of its runs and the notes of clients. docs/record.md lists them."""

import collections
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from cerulean_async.errors import RecordError
from cerulean_async.jobs import Outcome
from cerulean_async.schedulers.engine.record.runs import Run

_NOTED_BY_CLIENTS = frozenset(["withdrawn", "cancel", "removed", "end", "accounted", "forgotten"])


def known_fields(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that this attrs class has. Later releases may add others without a new version of the format."""
    return {name: value for name, value in fields.items() if name in attrs.fields_dict(kind)}


def whole_lines(lines: Iterable[str]) -> Iterator[list[str]]:
    """The words of each line that was written to its end, which a full stop marks."""
    return (line[:-2].split(" ") for line in lines if line.endswith(" ."))


class Note(NamedTuple):
    """An event that a client has written to its own host's log."""

    job_lines: int
    """How many lines the job had written by then."""
    words: list[str]


@attrs.frozen(kw_only=True)
class Ending:
    """How a task ended. A client writes it to the record, as the scheduler soon forgets."""

    outcome: Outcome
    exit_code: int | None = None
    reason: str | None = None
    native_state: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    nodes: tuple[str, ...] = ()
    time_reserved: int | None = None
    memory: int | None = None
    queue_name: str | None = None

    def details(self) -> str:
        fields = attrs.asdict(self, filter=lambda field, value: value is not None and field.name != "outcome")
        return f"{self.outcome} {json.dumps(fields)}"


def parse_ending(words: Sequence[str], folder: str) -> Ending:
    if re.fullmatch("[A-Z_]+", words[0]) and words[0] not in Outcome.__members__:
        raise RecordError(f"the record in {folder} has the outcome {words[0]}; upgrade cerulean_async")
    fields = known_fields(Ending, json.loads(" ".join(words[1:])))
    fields.update(outcome=Outcome(words[0]), nodes=tuple(fields.get("nodes", ())))
    return Ending(**fields)


@attrs.frozen
class Receipt:
    """The line that job.sh writes when the command has returned: when, with which exit code, and after which signal."""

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
    """The id by which the job knew itself when it started."""
    machine: str | None = None
    """The kernel's name for the host, which the scheduler may know by another."""
    runs: int = 0
    job_lines: int = 0
    """How many lines the job itself has written."""
    opened: bool = False
    """The job has opened its output files, so they no longer hold the output of an earlier job."""
    launched: bool = False
    """Setup was over, and the command began."""
    last_run: bool = False
    """A rerunnable job knew, as it ended, that it would not be started again."""
    receipt: Receipt | None = None
    requeued: bool = False
    """The last run ended with a code of `requeue_on`, and the next has not begun."""
    requeues: int = 0
    not_requeued: str | None = None
    """Why the job has ended, though its exit code asked for another run."""
    measured_runs: Sequence[Run] = ()
    """The runs whose command began."""
    current_run: Run | None = None
    accounts_read: bool = False
    """A client has noted what the scheduler's accounts say of the CPU time, or that they say nothing."""
    accounted_cpu_time: float | None = None
    failure: str | None = None
    """Why the command could not begin."""
    output_problem: str | None = None
    """What is wrong with an output, though the command exited with 0. The receipt then has the code 1."""
    failed_parent: str | None = None
    restarted: bool = False
    """The scheduler started the job again, and job.sh refused to run the command a second time."""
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
    """A LOST ending as the first release wrote it. Later releases write a miss instead."""
    forgotten: bool = False
    damaged: bool = False

    @property
    def has_returned(self) -> bool:
        """Whether the last run's command has returned, to end the job or to ask for another leg."""
        return self.receipt is not None or self.requeued

    @property
    def ended_by_removal(self) -> bool:
        """Whether the scheduler took a cancel, and nothing shows that the command had returned by itself."""
        return self.removed and not self.returned_before_cancel and not (self.receipt and self.receipt.clean)


def parse_events(lines: Sequence[str], folder: str, notes: Sequence[Note] = ()) -> Events:
    """`lines` are those of all runs, in order. In format 1, the clients' events are among them."""
    events = Events(damaged=not all(line.endswith(" .") for line in lines))
    for by_job, (kind, *words) in _in_order(lines, notes):
        if by_job:
            _count_job_line(events)
        try:
            _apply(events, kind, int(words[0]), words[1:], folder)
            if events.current_run:
                _apply_to_run(events, events.current_run, kind, int(words[0]), words[1:])
        except (ValueError, TypeError, IndexError, AttributeError):
            events.damaged = True
    if events.damaged and events.receipt and not events.failure:  # The damaged line may have been `launched`.
        events.launched = True
    return events


def _in_order(lines: Sequence[str], notes: Sequence[Note]) -> Iterator[tuple[bool, list[str]]]:
    """Each event, and whether the job wrote it. A note comes after the lines that its writer had seen."""
    waiting = collections.deque(sorted(notes, key=lambda note: note.job_lines))
    job_lines = 0
    for words in whole_lines(lines):
        while waiting and waiting[0].job_lines <= job_lines:
            yield False, waiting.popleft().words
        by_job = words[0] not in _NOTED_BY_CLIENTS
        if by_job:
            job_lines += 1
        yield by_job, words
    for note in waiting:
        yield False, note.words


def _count_job_line(events: Events) -> None:
    """A line from the job also voids a plain failure that a client noted earlier, for lack of a receipt."""
    events.job_lines += 1
    if events.ending and events.ending.outcome in (Outcome.FAILED, Outcome.START_FAILURE) and not events.receipt:
        events.ending = events.noted_at = None


def _apply_to_run(events: Events, run: Run, kind: str, at: int, words: list[str]) -> None:
    match kind:
        case "launched":
            events.measured_runs = [*events.measured_runs, run]
            run.read_launch(words)
        case "exit" | "requeue":
            run.ended_at = at
        case "sample":
            run.last_sample = run.read_usage(words)
        case "used":
            run.at_end = run.read_usage(words)
        case "peak":
            run.peak_kib = max(run.peak_kib, int(words[0]))


def _apply(events: Events, kind: str, at: int, words: list[str], folder: str) -> None:
    match kind:
        case "start":
            events.started_at, events.host, events.alias = at, words[0], words[1]
            events.machine = words[2] if len(words) > 2 else events.host
            events.runs += 1
            # What an earlier run left is void.
            events.launched = events.last_run = events.requeued = events.accounts_read = False
            events.receipt = events.failure = events.ending = events.lost = events.not_requeued = None
            events.output_problem = None
            events.current_run = Run(at)
        case "opened":
            events.opened = True
        case "last":
            events.last_run = True
        case "launched":
            events.launched = True
        case "exit":
            events.receipt = Receipt(at, int(words[0]), None if words[1] == "-" else words[1])
            events.requeued = False
        case "requeue":
            events.requeued = True
            events.requeues += 1
        case "unrequeued":
            events.not_requeued = " ".join(words)
        case "accounted":
            events.accounts_read = True
            events.accounted_cpu_time = events.accounted_cpu_time if words[0] == "-" else float(words[0])
        case "failed":
            events.failure = " ".join(words).strip()
        case "unmade":
            events.output_problem = " ".join(words)
        case "skipped":
            events.failed_parent = words[0]
        case "restarted":
            events.restarted = True
        case "withdrawn":
            events.withdrawn_at = events.withdrawn_at or at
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
            ending = parse_ending(words, folder)
            if ending.outcome is Outcome.LOST:
                events.lost = ending
            # The first release noted a START_FAILURE when NFS hid the job's lines from it.
            elif not (ending.outcome is Outcome.START_FAILURE and events.launched):
                events.ending, events.noted_at = ending, at

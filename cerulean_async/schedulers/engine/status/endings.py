"""How a job ended: the part of the rules that names the outcome.

Invariants:
- `SUCCEEDED` needs a witness: the last run's receipt of 0, if nobody signalled it, or the scheduler's word.
- A cause that the scheduler names beats the exit code.
- What may concern an earlier run of a rerunnable job is no witness.
"""

from collections.abc import Sequence

import attrs

from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.dialects.base import Phase, Row
from cerulean_async.schedulers.engine.record.events import Ending, Events, Receipt
from cerulean_async.schedulers.engine.record.format import TaskRecord

_NO_RECORD, _DECLINED = 97, 98  # The wrapper's exit codes for a command that it did not run.
_KILLED = (137, 143)
_PLAIN = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.LOST)
_INTERRUPTIONS = (Outcome.NODE_FAILURE, Outcome.PREEMPTED)
_NOTED_CAUSES = {"timeout": Outcome.TIMEOUT, "preempted": Outcome.PREEMPTED}
_CAUSES = {
    Outcome.CANCELLED: "it was cancelled",
    Outcome.TIMEOUT: "it went over its time limit",
    Outcome.OUT_OF_MEMORY: "it went over its memory limit",
    Outcome.NODE_FAILURE: "its node failed",
    Outcome.PREEMPTED: "it was pre-empted",
    Outcome.DEPENDENCY_FAILED: "a job that it depends on did not succeed",
}
_RECORD_ADVICE = "the nodes must be able to write to state_directory, which takes a shared file system"

_Ruling = tuple[Outcome, str | None]


@attrs.frozen
class EndingEvidence:
    """On a job that is not alive in the queue, or that will never run."""

    entry: TaskRecord
    verdicts: Sequence[Row]
    """What the scheduler says of its end, in order of authority."""
    in_listing: bool
    failed_parent: str | None
    is_batch_system: bool


def witnessed(facts: EndingEvidence) -> Ending | None:
    """The ending that the job or the scheduler attests, if any."""
    if facts.entry.may_restart and not facts.in_listing and not any(map(_is_about_last_run, facts.verdicts)):
        return None
    receipt = _last_receipt(facts)
    verdict = _verdict(facts, receipt)
    ruling = _witnessed(facts, receipt, verdict)
    return _ending_of(ruling, facts, receipt, verdict) if ruling else None


def lacks_cause(facts: EndingEvidence, ending: Ending) -> bool:
    """Whether the job was killed, and only history could say for what."""
    events = facts.entry.events
    if ending.outcome is Outcome.CANCELLED:
        return not (
            events.withdrawn_at or events.removed or any(row.outcome is ending.outcome for row in facts.verdicts)
        )
    signalled = bool(events.receipt and events.receipt.cause) or ending.exit_code in _KILLED
    return ending.outcome is Outcome.FAILED and signalled


def only_command_was_killed(entry: TaskRecord) -> bool:
    """Then it has certainly failed, though the scheduler may yet name a cause, such as memory."""
    events, receipt = entry.events, entry.events.receipt
    return bool(receipt and receipt.code in _KILLED and not (receipt.cause or events.cancelled_at or entry.may_restart))


def presumed(facts: EndingEvidence) -> Ending:
    """The most that can be said of a job that is gone for good, when nothing attests its ending."""
    events, receipt = facts.entry.events, _last_receipt(facts)
    verdict = _verdict(facts, receipt)
    ruling = _witnessed(facts, receipt, verdict) or _presumed(events, receipt, verdict)
    return _ending_of(ruling, facts, receipt, verdict)


def without_record(rows: Sequence[Row]) -> Ending | None:
    verdict = _weightiest(rows, finished=False)
    if not verdict or not verdict.outcome:
        return None
    reason = verdict.reason
    if verdict.tag and (verdict.outcome is Outcome.START_FAILURE or verdict.exit_code == _NO_RECORD):
        reason = f"{reason or verdict.state}; its record is not in state_directory, and it cannot start without one"
    return _ending((verdict.outcome, reason), verdict.exit_code, Events(), None, rows)


def _is_about_last_run(verdict: Row) -> bool:
    """Logs and accounts also tell of runs after which the job was queued again."""
    return not verdict.from_log and verdict.outcome not in _INTERRUPTIONS


def _last_receipt(facts: EndingEvidence) -> Receipt | None:
    """The receipt, unless the job was to run again after it."""
    receipt = facts.entry.events.receipt
    if not receipt or not facts.entry.record.header.rerunnable or facts.entry.events.last_run:
        return receipt
    verdict = next(filter(_is_about_last_run, facts.verdicts), None)
    if not receipt.clean:  # It is an earlier run's if the scheduler saw the last one exit by itself, with another code.
        code = verdict.exit_code if verdict and verdict.outcome in _PLAIN else None
        return None if code is not None and code <= 128 and code not in (receipt.code, _DECLINED) else receipt
    if not verdict or verdict.phase is not Phase.ENDED:
        return None
    if verdict.outcome is Outcome.SUCCEEDED:
        return receipt if receipt.code == 0 else None
    agrees = verdict.outcome is Outcome.FAILED and receipt.code != 0 and verdict.exit_code in (None, receipt.code)
    return receipt if agrees else None


def _verdict(facts: EndingEvidence, receipt: Receipt | None) -> Row | None:
    events, rows = facts.entry.events, facts.verdicts
    if receipt and receipt.clean and events.returned_before_cancel:  # The cancel ended only the wrapper.
        rows = [row for row in rows if row.outcome is not Outcome.CANCELLED]
    if facts.entry.record.header.rerunnable:
        rows = _without_earlier_interruptions(rows, events)
    if receipt and receipt.cause == "preempted":  # The log calls that a cancel.
        rows = [row for row in rows if not (row.from_log and row.outcome is Outcome.CANCELLED)]
    finished = receipt is not None and (receipt.clean or (events.runs > 1 and not receipt.cause))
    return _weightiest(rows, finished=finished)


def _without_earlier_interruptions(rows: Sequence[Row], events: Events) -> Sequence[Row]:
    """The log has a line for each run that was interrupted. They name the ending only if nothing came after them."""
    others = [row for row in rows if not (row.from_log and row.outcome in _INTERRUPTIONS)]
    went_on = events.cancelled_at or any(map(_is_about_last_run, rows))
    return rows if len(rows) - len(others) >= events.runs > 0 and not went_on else others


def _weightiest(rows: Sequence[Row], *, finished: bool) -> Row | None:
    # Once a run has finished by itself, the log's other complaints are about an earlier one.
    rows = [row for row in rows if not (finished and row.from_log and row.outcome is not Outcome.OUT_OF_MEMORY)]
    if not rows or rows[0].outcome not in _PLAIN:
        return rows[0] if rows else None
    # Slurm also logs a job as cancelled when it was merely sent a signal, which it may have survived.
    causes = (row for row in rows if row.from_log and row.outcome not in (*_PLAIN, Outcome.CANCELLED))
    return next(causes, rows[0])


def _witnessed(facts: EndingEvidence, receipt: Receipt | None, verdict: Row | None) -> _Ruling | None:
    events = facts.entry.events
    if events.withdrawn_at:
        return Outcome.CANCELLED, "it was cancelled before it started"
    if parent := events.failed_parent or (not events.launched and facts.failed_parent):
        return Outcome.DEPENDENCY_FAILED, f"job {parent} did not succeed"
    if events.failure and not (receipt and receipt.cause):
        return Outcome.START_FAILURE, events.failure
    if verdict and verdict.outcome and verdict.outcome not in _PLAIN:
        if verdict.outcome is not Outcome.START_FAILURE:
            return verdict.outcome, verdict.reason
        if not events.launched:
            return verdict.outcome, f"{verdict.reason}; {_RECORD_ADVICE}"
    if receipt and receipt.cause in _NOTED_CAUSES:
        return _NOTED_CAUSES[receipt.cause], None
    if events.restarted:
        outcome = Outcome.PREEMPTED if receipt else Outcome.NODE_FAILURE
        return outcome, "it was interrupted, and the scheduler started it again, but it is not rerunnable"
    if events.cancelled_at and _died_of_cancel(facts, receipt, verdict):
        return Outcome.CANCELLED, None
    if verdict and verdict.exit_code == _DECLINED and not (receipt and (receipt.clean or receipt.code == _DECLINED)):
        return None  # The line that says why it declined may not have crossed the file system yet.
    if receipt:
        return _on_receipt(facts, receipt, verdict)
    return _on_verdict(events, verdict) if verdict else None


def _died_of_cancel(facts: EndingEvidence, receipt: Receipt | None, verdict: Row | None) -> bool:
    """A cancel may fail or come too late, so its mark alone shows nothing."""
    events = facts.entry.events
    if verdict and verdict.exit_code == _DECLINED and not (receipt and receipt.clean):  # The mark kept it from running.
        return True
    if receipt:
        too_late = events.cancel_was_late and events.returned_before_cancel
        confirmed = verdict or events.ended_by_removal or not facts.is_batch_system
        return bool(receipt.cause or receipt.code in _KILLED) and bool(confirmed) and not too_late
    if not verdict or events.cancel_was_late or verdict.outcome is not Outcome.FAILED:
        return False
    return verdict.exit_code in (None, 0, *_KILLED)


def _on_receipt(facts: EndingEvidence, receipt: Receipt, verdict: Row | None) -> _Ruling | None:
    events = facts.entry.events
    if not verdict and (receipt.cause or (receipt.code in _KILLED and facts.is_batch_system)):
        return None  # The scheduler may yet say why.
    if verdict and receipt.cause and not (events.launched and _ended_as_it_chose(receipt, verdict)):
        return Outcome.FAILED, verdict.reason or _unexplained(receipt)
    return _on_exit_code(events, receipt)


def _on_exit_code(events: Events, receipt: Receipt) -> _Ruling:
    if not events.launched:
        return Outcome.START_FAILURE, f"it ended before its command began, in setup, with exit code {receipt.code}"
    return (Outcome.FAILED, f"it exited with code {receipt.code}") if receipt.code else (Outcome.SUCCEEDED, None)


def _ended_as_it_chose(receipt: Receipt, verdict: Row) -> bool:
    """Whether the scheduler shows that the signal was only a warning, and that the command's own exit ended the job."""
    if receipt.code == 0:
        return verdict.outcome is Outcome.SUCCEEDED
    return verdict.outcome is Outcome.FAILED and verdict.exit_code == receipt.code <= 128


def _on_verdict(events: Events, verdict: Row) -> _Ruling | None:
    if verdict.outcome is Outcome.SUCCEEDED:  # The wrapper exits with 0 only if the command did.
        return Outcome.SUCCEEDED, None
    if verdict.outcome is Outcome.LOST:
        return None
    if events.started_at or events.damaged or verdict.phase is Phase.STUCK:
        return Outcome.FAILED, verdict.reason or "it was killed before it could note how it ended"
    return _never_reached_record(verdict) if verdict.exit_code == _NO_RECORD else None


def _presumed(events: Events, receipt: Receipt | None, verdict: Row | None) -> _Ruling:
    if events.cancelled_at and not (events.cancel_was_late and (events.returned_before_cancel or not receipt)):
        return Outcome.CANCELLED, None
    if receipt:
        return (Outcome.FAILED, _unexplained(receipt)) if receipt.cause else _on_exit_code(events, receipt)
    if verdict and verdict.outcome is not Outcome.LOST:
        return _on_verdict(events, verdict) or _never_reached_record(verdict)
    if events.receipt:
        return Outcome.LOST, "it left the queue between two runs, and neither the scheduler nor its record says why"
    if events.started_at or events.damaged:
        return Outcome.LOST, "it left the queue, and neither the scheduler nor its record says how it ended"
    return Outcome.LOST, f"it left the queue without a trace: it was removed, or could not start ({_RECORD_ADVICE})"


def _unexplained(receipt: Receipt) -> str:
    return f"it was sent SIG{receipt.cause}; no trace says why"


def _never_reached_record(verdict: Row) -> _Ruling:
    return Outcome.START_FAILURE, f"it never reached its record ({verdict.state}); {_RECORD_ADVICE}"


def _ending_of(ruling: _Ruling, facts: EndingEvidence, receipt: Receipt | None, verdict: Row | None) -> Ending:
    events = facts.entry.events
    if ruling[0] in (Outcome.START_FAILURE, Outcome.DEPENDENCY_FAILED) or events.withdrawn_at:
        exit_code = None
    elif receipt:
        exit_code = receipt.code if events.launched else None
    elif verdict and not events.restarted and not (events.cancelled_at and verdict.exit_code == _DECLINED):
        exit_code = verdict.exit_code
    else:
        exit_code = None
    return _ending(ruling, exit_code, events, receipt, facts.verdicts)


def _ending(ruling: _Ruling, code: int | None, events: Events, receipt: Receipt | None, rows: Sequence[Row]) -> Ending:
    outcome, reason = ruling
    row = rows[0] if rows else Row(number="", phase=Phase.ENDED, state="")
    ran = outcome is not Outcome.DEPENDENCY_FAILED and not events.withdrawn_at
    nodes = row.nodes or ((events.host,) if events.host else ())
    return Ending(
        outcome=outcome,
        exit_code=0 if outcome is Outcome.SUCCEEDED else code or None,
        reason=reason or _CAUSES.get(outcome),
        native_state=row.state if row.outcome and not row.from_log else None,
        started_at=(events.started_at or row.started_at) if ran else None,
        ended_at=receipt.at if receipt else row.ended_at or events.withdrawn_at,
        nodes=nodes if ran else (),
        time_reserved=row.time_reserved,
        memory=row.memory,
    )

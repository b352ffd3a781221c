"""From evidence to an ending. Nothing here does I/O.

Invariants:
- `SUCCEEDED` needs a witness: a receipt of 0 from a job that nobody signalled, or the scheduler's word.
- A cause that the scheduler names beats the exit code.
- The lack of evidence is no evidence until it has lasted for the grace period, and then it gives `LOST`.
"""

from collections.abc import Sequence

import attrs

from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.dialects.base import Phase, Row
from cerulean_async.schedulers.engine.record import Ending, Events

_NO_RECORD = 97  # The wrapper's exit code when it cannot use the record.
_PLAIN = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.LOST)
_CAUSES = {
    Outcome.CANCELLED: "it was cancelled",
    Outcome.TIMEOUT: "it went over its time limit",
    Outcome.OUT_OF_MEMORY: "it went over its memory limit",
    Outcome.NODE_FAILURE: "its node failed",
    Outcome.PREEMPTED: "it was pre-empted",
    Outcome.DEPENDENCY_FAILED: "a job that it depends on did not succeed",
}
_RECORD_ADVICE = "the nodes must be able to write to state_directory, which takes a shared file system"


@attrs.frozen(kw_only=True)
class Evidence:
    """On a job that is not alive in the queue, or that never will run."""

    events: Events
    verdicts: Sequence[Row] = ()
    """What the scheduler says of its end, in order of authority."""
    failed_parent: str | None = None
    missing_since: int | None = None
    overdue: bool = False
    """Whether whatever was on its way, over NFS or to the accounting file, has had time to arrive."""


def judge(evidence: Evidence) -> Ending | None:
    """`None` if it is too early to say."""
    events, receipt = evidence.events, evidence.events.receipt
    finished = receipt is not None and (receipt.clean or (events.runs > 1 and not receipt.cause))
    verdict = _weightiest(evidence.verdicts, finished=finished)
    ruling = _rule(evidence, verdict)
    if not ruling:
        return None
    outcome, reason = ruling
    if outcome in (Outcome.START_FAILURE, Outcome.DEPENDENCY_FAILED) or events.withdrawn_at:
        exit_code = None
    elif receipt:
        exit_code = receipt.code if events.launched else None
    else:
        exit_code = verdict.exit_code if verdict and not events.restarted else None
    return _ending(outcome, reason, exit_code, events, evidence.verdicts)


def judge_stranger(rows: Sequence[Row]) -> Ending | None:
    """For a job without a record, the scheduler's word is all there is."""
    verdict = _weightiest(rows, finished=False)
    if not verdict or not verdict.outcome:
        return None
    reason = verdict.reason
    if verdict.tag and (verdict.outcome is Outcome.START_FAILURE or verdict.exit_code == _NO_RECORD):
        reason = f"{reason or verdict.state}; its record is not in state_directory, and it cannot start without one"
    return _ending(verdict.outcome, reason, verdict.exit_code, Events(), rows)


def _weightiest(rows: Sequence[Row], *, finished: bool) -> Row | None:
    # Once a run has finished by itself, the log's other complaints are about an earlier one.
    rows = [row for row in rows if not (finished and row.from_log and row.outcome is not Outcome.OUT_OF_MEMORY)]
    causes = (row for row in rows if row.outcome not in _PLAIN and (row is rows[0] or row.from_log))
    return next(causes, rows[0] if rows else None)


def _rule(evidence: Evidence, verdict: Row | None) -> tuple[Outcome, str | None] | None:
    events, receipt = evidence.events, evidence.events.receipt
    if events.withdrawn_at:
        return Outcome.CANCELLED, "it was cancelled before it started"
    if parent := events.failed_parent or (not events.launched and evidence.failed_parent):
        return Outcome.DEPENDENCY_FAILED, f"job {parent} did not succeed"
    if events.failure and not (receipt and receipt.cause):
        return Outcome.START_FAILURE, events.failure
    if verdict and verdict.outcome and verdict.outcome not in _PLAIN:
        if verdict.outcome is not Outcome.START_FAILURE:
            return verdict.outcome, verdict.reason
        if not events.launched:
            return verdict.outcome, f"{verdict.reason}; {_RECORD_ADVICE}"
    if receipt and receipt.cause == "timeout":
        return Outcome.TIMEOUT, None
    # A cancel that came after the job had left the queue cannot be why it did.
    too_late = not receipt and (events.cancelled_at or 0) >= (evidence.missing_since or float("inf"))
    if events.cancelled_at and not too_late and not (receipt and receipt.clean):
        return Outcome.CANCELLED, None
    if events.restarted:
        outcome = Outcome.PREEMPTED if receipt else Outcome.NODE_FAILURE
        return outcome, "it was interrupted, and the scheduler started it again, but it is not rerunnable"
    return _rule_on_receipt(evidence, verdict) if receipt else _rule_without_receipt(evidence, verdict)


def _rule_on_receipt(evidence: Evidence, verdict: Row | None) -> tuple[Outcome, str | None] | None:
    receipt = evidence.events.receipt
    assert receipt
    if receipt.cause:
        if not verdict and not evidence.overdue:
            return None
        return Outcome.FAILED, (verdict and verdict.reason) or f"it was sent SIG{receipt.cause}; no trace says why"
    if not evidence.events.launched:
        return Outcome.START_FAILURE, f"it ended before its command began, in setup, with exit code {receipt.code}"
    return (Outcome.FAILED, f"it exited with code {receipt.code}") if receipt.code else (Outcome.SUCCEEDED, None)


def _rule_without_receipt(evidence: Evidence, verdict: Row | None) -> tuple[Outcome, str | None] | None:
    events = evidence.events
    if verdict and verdict.outcome is Outcome.SUCCEEDED:  # The wrapper exits with 0 only if the command did.
        return Outcome.SUCCEEDED, None
    if verdict and verdict.outcome is not Outcome.LOST:
        if events.started_at or events.damaged or verdict.phase is Phase.STUCK:
            return Outcome.FAILED, verdict.reason or "it was killed before it could note how it ended"
        if verdict.exit_code == _NO_RECORD or evidence.overdue:
            return Outcome.START_FAILURE, f"it never reached its record ({verdict.state}); {_RECORD_ADVICE}"
    if not evidence.overdue:
        return None
    if events.started_at or events.damaged:
        return Outcome.LOST, "it left the queue, and neither the scheduler nor its record says how it ended"
    return Outcome.LOST, f"it left the queue without a trace: it was removed, or could not start ({_RECORD_ADVICE})"


def _ending(outcome: Outcome, reason: str | None, code: int | None, events: Events, rows: Sequence[Row]) -> Ending:
    row = rows[0] if rows else Row(number="", phase=Phase.ENDED, state="")
    ran = outcome is not Outcome.DEPENDENCY_FAILED and not events.withdrawn_at
    nodes = row.nodes or ((events.host,) if events.host else ())
    return Ending(
        outcome=outcome,
        exit_code=0 if outcome is Outcome.SUCCEEDED else code or None,
        reason=reason or _CAUSES.get(outcome),
        native_state=row.state if row.outcome and not row.from_log else None,
        started_at=(events.started_at or row.started_at) if ran else None,
        ended_at=events.receipt.at if events.receipt else row.ended_at or events.withdrawn_at,
        nodes=nodes if ran else (),
        time_reserved=row.time_reserved,
        memory=row.memory,
    )

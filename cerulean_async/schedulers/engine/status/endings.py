"""How a job ended: the part of the rules that chooses the `Outcome`, from `SUCCEEDED` to `LOST`.

It has two sources: the scheduler's reports, and the receipt, which is the job's own line on how its command returned.

Invariants:
- `SUCCEEDED` needs proof: the last run's receipt of 0, if nobody signalled it, or the scheduler's report.
- A cause that the scheduler names beats the exit code.
- What may concern an earlier run of a rerunnable job proves nothing.
- For a job that transfers files, only the scheduler's report proves anything of a command that began.
"""

from collections.abc import Sequence

import attrs

from cerulean_async.jobs import Outcome
from cerulean_async.schedulers.dialects import Phase, Row
from cerulean_async.schedulers.engine.record import Ending, Events, Receipt, TaskEntry

# The exit codes of job.sh when it does not run the command: it cannot reach its record, or the record forbids it.
_NO_RECORD = 97
_DECLINED = 98
_KILLED = (137, 143)  # SIGKILL and SIGTERM.
_WITHOUT_CAUSE = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.LOST)
_INTERRUPTIONS = (Outcome.NODE_FAILURE, Outcome.PREEMPTED)
_NOTED_CAUSES = {"timeout": Outcome.TIMEOUT, "preempted": Outcome.PREEMPTED}
_CODE_UNKNOWN = "unknown"  # The cause in a receipt whose code is not the command's.
_CAUSES = {
    Outcome.CANCELLED: "it was cancelled",
    Outcome.TIMEOUT: "it went over its time limit",
    Outcome.OUT_OF_MEMORY: "it went over its memory limit",
    Outcome.NODE_FAILURE: "its node failed",
    Outcome.PREEMPTED: "it was pre-empted",
    Outcome.DEPENDENCY_FAILED: "a job that it depends on did not succeed",
}
_RECORD_ADVICE = "the nodes must be able to write to state_directory, which takes a shared file system"
_LOST_DEPENDENCY = "a scheduler can lose a dependency when it restarts, so submit it again"

_Cause = tuple[Outcome, str | None]
"""An outcome, and the reason for it in words."""


@attrs.frozen
class EndingEvidence:
    """What is known of a job that is not alive in the queue, or that will never run."""

    entry: TaskEntry
    reports: Sequence[Row]
    """What the scheduler says of its end, in order of authority."""
    in_listing: bool
    failed_parent: str | None
    is_batch_system: bool
    parents_succeeded: bool = False
    unshared_advice: str = ""


def confirmed(known: EndingEvidence) -> Ending | None:
    """The ending that the job's record or the scheduler proves, if any."""
    if known.entry.may_restart and not known.in_listing and not any(map(_is_about_last_run, known.reports)):
        return None
    receipt = _last_receipt(known)
    report = _report_on_ending(known, receipt)
    # The log has seen a run that the record has not, so the record is stale, and the job may be back in the queue.
    if report and report.from_log and report.outcome in _INTERRUPTIONS and not known.entry.events.started_at:
        return None
    cause = _confirmed(known, receipt, report)
    return _ending_of(cause, known, receipt, report) if cause else None


def lacks_cause(known: EndingEvidence, ending: Ending) -> bool:
    """Whether the job was killed, and only history could say for what."""
    events = known.entry.events
    if ending.outcome is Outcome.CANCELLED:
        is_on_record = events.withdrawn_at or events.removed or events.requeued
        return not (is_on_record or any(row.outcome is ending.outcome for row in known.reports))
    signalled = bool(events.receipt and events.receipt.cause) or ending.exit_code in _KILLED
    return ending.outcome is Outcome.FAILED and signalled


def only_command_was_killed(entry: TaskEntry) -> bool:
    """Whether the command was killed and job.sh was not. It has failed, though the scheduler may yet name a cause."""
    events, receipt = entry.events, entry.events.receipt
    return bool(receipt and receipt.code in _KILLED and not (receipt.cause or events.cancelled_at or entry.may_restart))


def presumed(known: EndingEvidence) -> Ending:
    """The most that can be said of a job that is gone for good, when nothing proves how it ended."""
    events, receipt = known.entry.events, _last_receipt(known)
    report = _report_on_ending(known, receipt)
    cause = _confirmed(known, receipt, report)
    if not cause and known.entry.record.header.transfers_files and not events.cancelled_at:
        cause = Outcome.LOST, "it left the queue, and neither its event log nor the pool's history says how it ended"
    cause = cause or _presumed(events, receipt, report)
    return _ending_of(cause, known, receipt, report)


def without_record(rows: Sequence[Row]) -> Ending | None:
    """The ending of a job that has no record, from the scheduler's reports alone."""
    report = _most_reliable(rows, finished=False)
    if not report or not report.outcome:
        return None
    reason = report.reason
    if report.tag and (report.outcome is Outcome.START_FAILURE or report.exit_code == _NO_RECORD):
        reason = f"{reason or report.state}; its record is not in state_directory, and it cannot start without one"
    return _ending((report.outcome, reason), report.exit_code, Events(), None, rows)


def _is_about_last_run(report: Row) -> bool:
    """Whether it certainly is. Logs and accounting also tell of runs after which the job was queued again."""
    return not report.from_log and report.outcome not in _INTERRUPTIONS


def _last_receipt(known: EndingEvidence) -> Receipt | None:
    """The receipt, unless the job was to run again after it."""
    receipt = known.entry.events.receipt
    if not receipt or not known.entry.record.header.rerunnable or known.entry.events.last_run:
        return receipt
    report = next(filter(_is_about_last_run, known.reports), None)
    if not receipt.clean:  # It is an earlier run's if the scheduler saw the last one exit by itself, with another code.
        code = report.exit_code if report and report.outcome in _WITHOUT_CAUSE else None
        return None if code is not None and code <= 128 and code not in (receipt.code, _DECLINED) else receipt
    if not report or report.phase is not Phase.ENDED:
        return None
    if report.outcome is Outcome.SUCCEEDED:
        return receipt if receipt.code == 0 else None
    agrees = report.outcome is Outcome.FAILED and receipt.code != 0 and report.exit_code in (None, receipt.code)
    return receipt if agrees else None


def _report_on_ending(known: EndingEvidence, receipt: Receipt | None) -> Row | None:
    """The one report that best explains the ending, after those that the receipt contradicts are left out."""
    events = known.entry.events
    rows: Sequence[Row] = [row for row in known.reports if receipt or not row.needs_receipt]
    if receipt and receipt.clean and events.returned_before_cancel:  # The cancel ended only the wrapper.
        rows = [row for row in rows if row.outcome is not Outcome.CANCELLED]
    if events.requeues:  # The log has a line on each leg that put the job back in the queue.
        rows = [row for row in rows if not (row.from_log and row.outcome is Outcome.PREEMPTED)]
    if known.entry.record.header.rerunnable:
        rows = _without_earlier_interruptions(rows, events)
    if receipt and receipt.cause == "preempted":  # The log calls that a cancel.
        rows = [row for row in rows if not (row.from_log and row.outcome is Outcome.CANCELLED)]
    finished = receipt is not None and (receipt.clean or (events.runs > 1 and not receipt.cause))
    return _most_reliable(rows, finished=finished)


def _without_earlier_interruptions(rows: Sequence[Row], events: Events) -> Sequence[Row]:
    """The log has a line for each run that was interrupted. They name the ending only if nothing came after them."""
    others = [row for row in rows if not (row.from_log and row.outcome in _INTERRUPTIONS)]
    went_on = events.cancelled_at or any(map(_is_about_last_run, rows))
    return rows if len(rows) - len(others) >= events.runs > 0 and not went_on else others


def _most_reliable(rows: Sequence[Row], *, finished: bool) -> Row | None:
    """The first report, unless it gives no cause and the job's log does."""
    # Once a run has finished by itself, the log's other complaints are about an earlier one.
    rows = [row for row in rows if not (finished and row.from_log and row.outcome is not Outcome.OUT_OF_MEMORY)]
    if not rows or rows[0].outcome not in _WITHOUT_CAUSE:
        return rows[0] if rows else None
    # Slurm also logs a job as cancelled when it was merely sent a signal, which it may have survived.
    causes = (row for row in rows if row.from_log and row.outcome not in (*_WITHOUT_CAUSE, Outcome.CANCELLED))
    return next(causes, rows[0])


def _confirmed(known: EndingEvidence, receipt: Receipt | None, report: Row | None) -> _Cause | None:
    events, transfers_files = known.entry.events, known.entry.record.header.transfers_files
    if events.withdrawn_at:
        return Outcome.CANCELLED, "it was cancelled before it started"
    if events.requeued and events.cancelled_at:
        return Outcome.CANCELLED, "it was cancelled between two legs"
    if parent := events.failed_parent or (not events.launched and known.failed_parent):
        return Outcome.DEPENDENCY_FAILED, f"job {parent} did not succeed"
    if events.failure and not (receipt and receipt.cause):
        return Outcome.START_FAILURE, events.failure
    if report and report.stranded and known.parents_succeeded:
        return Outcome.START_FAILURE, f"{report.reason}, though the jobs in `after` have succeeded; {_LOST_DEPENDENCY}"
    if report and report.outcome and report.outcome not in _WITHOUT_CAUSE:
        if report.outcome is not Outcome.START_FAILURE:
            return report.outcome, report.reason
        if not events.launched:
            advice = None if transfers_files else _advice_on_start(known.entry)
            return report.outcome, "; ".join(filter(None, [report.reason, advice]))
    if receipt and receipt.cause in _NOTED_CAUSES:
        return _NOTED_CAUSES[receipt.cause], None
    if events.restarted:
        outcome = Outcome.PREEMPTED if receipt else Outcome.NODE_FAILURE
        return outcome, "it was interrupted, and the scheduler started it again, but it is not rerunnable"
    if transfers_files:
        return _after_transfer(events, receipt, report) if report else None
    if events.cancelled_at and _died_of_cancel(known, receipt, report):
        return Outcome.CANCELLED, None
    if report and report.exit_code == _DECLINED and not (receipt and (receipt.clean or receipt.code == _DECLINED)):
        return None  # The line that says why it declined may not have crossed the file system yet.
    if receipt:
        return _from_receipt(known, receipt, report)
    return _from_report(events, report) if report else None


def _after_transfer(events: Events, receipt: Receipt | None, report: Row) -> _Cause:
    """The report decides. A receipt that agrees with it may add why."""
    if report.outcome is Outcome.SUCCEEDED:
        return Outcome.SUCCEEDED, None
    if receipt and receipt.code:
        return (Outcome.FAILED, _unexplained(receipt)) if receipt.cause else _from_exit_code(events, receipt)
    return Outcome.FAILED, report.reason or "it was killed before it could note how it ended, or just after"


def _advice_on_start(entry: TaskEntry) -> str:
    """The scheduler needs the record's folder to start a job, and the output files if they lie elsewhere."""
    files = [entry.output(stream) for stream in ("stdout", "stderr")] if entry.record.header.label else [entry.log]
    own = " and ".join(dict.fromkeys(file for file in files if file and not file.startswith(f"{entry.folder}/")))
    return f"check that the nodes can write {own}, as well as state_directory" if own else _RECORD_ADVICE


def _died_of_cancel(known: EndingEvidence, receipt: Receipt | None, report: Row | None) -> bool:
    """Whether a cancel ended the job. It may fail or come too late, so its mark in the record is not enough."""
    events = known.entry.events
    if report and report.exit_code == _DECLINED and not (receipt and receipt.clean):  # It saw the mark, and declined.
        return True
    if receipt:
        too_late = events.cancel_was_late and events.returned_before_cancel
        took_effect = report or events.ended_by_removal or not known.is_batch_system
        return bool(receipt.cause or receipt.code in _KILLED) and bool(took_effect) and not too_late
    if not report or events.cancel_was_late or report.outcome is not Outcome.FAILED:
        return False
    return report.exit_code in (None, 0, *_KILLED)


def _from_receipt(known: EndingEvidence, receipt: Receipt, report: Row | None) -> _Cause | None:
    events = known.entry.events
    if receipt.cause == _CODE_UNKNOWN:
        return Outcome.FAILED, "it ended at the very moment that a signal came, which made bash lose its exit code"
    if not report and (receipt.cause or (receipt.code in _KILLED and known.is_batch_system)):
        return None  # The scheduler may yet say why.
    if report and receipt.cause and not (events.launched and _exited_by_itself(receipt, report)):
        return Outcome.FAILED, report.reason or _unexplained(receipt)
    return _from_exit_code(events, receipt)


def _from_exit_code(events: Events, receipt: Receipt) -> _Cause:
    if not events.launched:
        return Outcome.START_FAILURE, f"it ended before its command began, in setup, with exit code {receipt.code}"
    if events.output_problem:
        return Outcome.FAILED, f"it exited with code 0, but {events.output_problem}"
    if not receipt.code:
        return Outcome.SUCCEEDED, None
    return Outcome.FAILED, ", and ".join(filter(None, [f"it exited with code {receipt.code}", events.not_requeued]))


def _exited_by_itself(receipt: Receipt, report: Row) -> bool:
    """Whether the scheduler shows that the signal was only a warning, and that the command's own exit ended the job."""
    if receipt.code == 0:
        return report.outcome is Outcome.SUCCEEDED
    return report.outcome is Outcome.FAILED and report.exit_code == receipt.code <= 128


def _from_report(events: Events, report: Row) -> _Cause | None:
    if report.outcome is Outcome.SUCCEEDED:  # The wrapper exits with 0 only if the command did.
        return Outcome.SUCCEEDED, None
    if report.outcome is Outcome.LOST:
        return None
    if events.requeued and report.phase is not Phase.STUCK:
        return Outcome.FAILED, "it asked for another leg, but the scheduler did not put it back in the queue"
    if events.started_at or events.damaged or report.phase is Phase.STUCK:
        return Outcome.FAILED, report.reason or "it was killed before it could note how it ended"
    return _never_reached_record(report) if report.exit_code == _NO_RECORD else None


def _presumed(events: Events, receipt: Receipt | None, report: Row | None) -> _Cause:
    """The likeliest cause. The job is `LOST` if neither a cancel, a receipt nor a report explains its absence."""
    if events.cancelled_at and not (events.cancel_was_late and (events.returned_before_cancel or not receipt)):
        return Outcome.CANCELLED, None
    if receipt:
        return (Outcome.FAILED, _unexplained(receipt)) if receipt.cause else _from_exit_code(events, receipt)
    if report and report.outcome is not Outcome.LOST:
        return _from_report(events, report) or _never_reached_record(report)
    if events.has_returned:
        return Outcome.LOST, "it left the queue between two runs, and neither the scheduler nor its record says why"
    if events.started_at or events.damaged:
        return Outcome.LOST, "it left the queue, and neither the scheduler nor its record says how it ended"
    return Outcome.LOST, f"it left the queue without a trace: it was removed, or could not start ({_RECORD_ADVICE})"


def _unexplained(receipt: Receipt) -> str:
    return f"it was sent SIG{receipt.cause}; no trace says why"


def _never_reached_record(report: Row) -> _Cause:
    return Outcome.START_FAILURE, f"it never reached its record ({report.state}); {_RECORD_ADVICE}"


def _ending_of(cause: _Cause, known: EndingEvidence, receipt: Receipt | None, report: Row | None) -> Ending:
    events = known.entry.events
    outcome, reason = cause
    if reason and known.unshared_advice:
        cause = outcome, reason.replace(_RECORD_ADVICE, f"{_RECORD_ADVICE}; {known.unshared_advice}")
    if outcome in (Outcome.START_FAILURE, Outcome.DEPENDENCY_FAILED) or events.withdrawn_at:
        exit_code = None
    elif receipt:
        exit_code = receipt.code if events.launched and receipt.cause != _CODE_UNKNOWN else None
    elif report and not events.restarted and not (events.cancelled_at and report.exit_code == _DECLINED):
        exit_code = report.exit_code
    else:
        exit_code = None
    return _ending(cause, exit_code, events, receipt, known.reports)


def _ending(cause: _Cause, code: int | None, events: Events, receipt: Receipt | None, rows: Sequence[Row]) -> Ending:
    outcome, reason = cause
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
        queue_name=row.queue_name or (events.current_run.queue_name if events.current_run else None),
    )

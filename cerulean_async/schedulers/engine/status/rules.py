"""Whether a job is waiting, running or done: one pure function, from evidence to a state and effects.

`_not_running` gives up on a job that is missing from the queue, once `_missing_long_enough` says so. The job is then
`LOST`, unless `endings.presumed` finds a likelier outcome.

Invariants:
- A job that is seen alive is alive, unless the record shows that its command can never run again.
- A listing that is flawed, or older than the question, never shows that a job is absent.
- Absence alone ends a job only when it has lasted, unbroken. Such an ending is only presumed: it is withdrawn if the
  job turns up, and it does not keep the job from starting.
- No rule compares the clocks of two hosts.
"""

import itertools
from collections.abc import Sequence

import attrs

from cerulean_async.jobs import JobStatus, Outcome
from cerulean_async.schedulers.dialects import Phase, Row
from cerulean_async.schedulers.engine.record import Ending, Miss, TaskEntry
from cerulean_async.schedulers.engine.status import endings, usage
from cerulean_async.schedulers.engine.status.evidence import Decision, Depth, Effect, Evidence, Need

CHECKS_PER_GRACE_PERIOD = 5
"""How often a waiter must check a missing job for its absence to count as unbroken."""
_SEPARATE_MISSES = 4
_NOT_STARTED = (Phase.QUEUED, Phase.HELD, Phase.STUCK)


def decide(evidence: Evidence) -> Decision | Need:
    """The decision, or what must be added to the evidence before it is asked for again."""
    if not evidence.record_read:
        return _from_listing_alone(evidence)
    row = _own_row(evidence)
    decision = _with_record(evidence, evidence.entry, row) if evidence.entry else _without_record(evidence, row)
    if isinstance(decision, Decision):
        decision.in_queue = row is not None and row.phase is not Phase.ENDED
        if decision.ending and evidence.entry and _lacks_cpu_time(evidence, evidence.entry):
            return _with_accounts(evidence, decision)
    return decision


def _lacks_cpu_time(evidence: Evidence, entry: TaskEntry) -> bool:
    can_be_asked = evidence.settings.accounts_cpu_time and evidence.depth is not Depth.STATUS
    return can_be_asked and not entry.events.accounts_read and usage.needs_accounts(entry.events)


def _with_accounts(evidence: Evidence, decision: Decision) -> Decision | Need:
    """The accounts trail the queue, so their silence is noted only after the grace period."""
    if not evidence.accounts_asked:
        return Need.ACCOUNTS
    noted_at = evidence.entry and evidence.entry.events.noted_at
    is_overdue = evidence.accounts_answered and noted_at and evidence.now - noted_at > evidence.settings.grace_period
    if evidence.accounted_cpu_time is not None or is_overdue:
        decision.effects |= Effect.NOTE_ACCOUNTS
    return decision


def _with_record(evidence: Evidence, entry: TaskEntry, row: Row | None) -> Decision | Need:
    events = entry.events
    if events.ending:
        if not (row and row.alive and entry.may_run_again):
            return _as_recorded(evidence, row, events.ending)
        if not evidence.listing_is_fresh:  # The row may be from before that ending.
            return Need.FRESH_LISTING
    if row and row.alive and not (row.status is JobStatus.WAITING and _will_never_run(evidence, entry)):
        return Decision(row.status, row, effects=_clear_misses(evidence))
    if not row and (unsure := _absence_unproven(evidence)):
        return unsure

    # A line that the job wrote after a miss shows that it was alive then.
    misses = [miss for miss in evidence.misses if miss.job_lines >= events.job_lines]
    presumed = next((miss.ending for miss in misses if miss.ending), None)
    if presumed and not (row and _overrules(row, presumed)):
        return Decision(JobStatus.DONE, None, presumed, presumed=True)
    if evidence.history is None and (need := _history_needed(evidence, entry, row)):
        return need
    return _not_running(evidence, entry, row, misses)


def _from_listing_alone(evidence: Evidence) -> Decision | Need:
    row, depth = evidence.row, evidence.depth
    if not row or not row.alive or evidence.maybe_missed or depth is Depth.FULL:
        return Need.RECORD
    if row.phase is Phase.HELD and depth is Depth.STATUS:
        return Need.RECORD
    return Decision(row.status, row, in_queue=True)


def _own_row(evidence: Evidence) -> Row | None:
    """The row in the listing, or else one that history has found in the queue."""
    events = evidence.entry and evidence.entry.events
    past_waiting = events and (events.started_at or events.ending)
    rows = [evidence.row, *(row for row in evidence.history or () if row.alive)]
    return next((row for row in rows if row and not (past_waiting and row.for_whole_array)), None)


def _clear_misses(evidence: Evidence) -> Effect:
    return Effect.CLEAR_MISSES if evidence.misses else Effect.NONE


def _as_recorded(evidence: Evidence, row: Row | None, ending: Ending) -> Decision:
    effects = _clear_misses(evidence)
    if row and row.phase in _NOT_STARTED:  # It is still queued, so an earlier removal failed.
        effects |= Effect.REMOVE
    return Decision(JobStatus.DONE, None, ending, effects)


def _will_never_run(evidence: Evidence, entry: TaskEntry) -> bool:
    events = entry.events
    if events.requeued and events.cancelled_at:
        return True
    return bool(events.withdrawn_at or events.failed_parent or (evidence.failed_parent and not events.started_at))


def _absence_unproven(evidence: Evidence) -> Decision | Need | None:
    """What to return if the listing cannot show that the job is absent, and otherwise `None`."""
    if not evidence.listing_is_fresh:
        return Need.FRESH_LISTING
    return Decision(None, error=evidence.listing_flaw) if evidence.listing_flaw else None


def _overrules(row: Row, presumed: Ending) -> bool:
    """Whether a row says more than was known when the ending was presumed."""
    return row.phase is not Phase.ENDED or row.state != presumed.native_state


def _history_needed(evidence: Evidence, entry: TaskEntry, row: Row | None) -> Need | None:
    """Which history could add to what the listing and the record say, if any."""
    events = entry.events
    if (row and row.alive) or events.withdrawn_at or events.failed_parent:
        return None
    if not row and entry.may_restart:
        return Need.HISTORY
    if events.failure:
        return None
    if entry.record.header.transfers_files:  # A receipt does not show that the outputs have arrived.
        return Need.HISTORY if not row or row.phase is Phase.STUCK else None
    if events.receipt and events.receipt.clean and not entry.receipt_may_be_outdated:
        return None if row or evidence.settings.trusts_receipts else Need.LOG
    if not row or row.phase is Phase.STUCK:
        return Need.HISTORY
    return Need.LOG if row.outcome in (Outcome.FAILED, Outcome.LOST) else None


def _not_running(evidence: Evidence, entry: TaskEntry, row: Row | None, misses: Sequence[Miss]) -> Decision:
    """Decide on a job that has ended, is not in the queue, or is there and will never run."""
    events = entry.events
    settings = evidence.settings
    history = [each for each in evidence.history or () if each.outcome]
    listed = [row] if row and row.outcome else []
    # History tells more than the listing of why a job is stuck.
    reports = [*history, *listed] if row and row.phase is Phase.STUCK else [*listed, *history]
    known = endings.EndingEvidence(
        entry=entry,
        reports=reports,
        in_listing=bool(row),
        failed_parent=evidence.failed_parent,
        parents_succeeded=evidence.parents_succeeded,
        is_batch_system=settings.is_batch_system,
        unshared_advice=settings.unshared_advice,
    )

    elsewhere = not row and settings.bound_to_host and entry.record.host not in (None, evidence.listing_host)
    # A receipt after a signal is not final on a batch system, which may be about to run the job again.
    has_final_receipt = events.receipt is not None and (events.receipt.clean or not settings.is_batch_system)
    absence_counts = not evidence.history_flaw and (not elsewhere or (has_final_receipt and not entry.may_restart))

    ending = endings.confirmed(known)
    if ending and not (evidence.history_flaw and endings.lacks_cause(known, ending)):
        effects = Effect.NOTE_ENDING | _clear_misses(evidence)
        if row and row.phase is not Phase.ENDED:
            effects |= Effect.REMOVE
        return Decision(JobStatus.DONE, row, _dated(ending, evidence), effects)

    miss = Miss(evidence.now, evidence.host, events.job_lines)
    being_killed = events.ended_by_removal and settings.is_batch_system
    is_over = being_killed or endings.only_command_was_killed(entry)
    if absence_counts and (is_over or _missing_long_enough(misses, miss, settings.grace_period)):
        ending = _dated(endings.presumed(known), evidence)
        return Decision(JobStatus.DONE, row, ending, miss=attrs.evolve(miss, ending=ending), presumed=True)
    return Decision(
        JobStatus.RUNNING if events.started_at else JobStatus.WAITING,
        miss=miss if absence_counts and _is_worth_noting(misses, miss, settings.grace_period) else None,
        elsewhere=elsewhere,
        error=evidence.history_flaw,
    )


def _without_record(evidence: Evidence, row: Row | None) -> Decision | Need:
    """Decide on a job that has no record, from what the scheduler says alone."""
    ours = bool(row and row.tag)  # Then its record has gone. A job that is not ours stays, even if it is stuck.
    if row and (row.alive or (row.phase is Phase.STUCK and not ours)):
        return Decision(row.status, row)
    if not row and (unsure := _absence_unproven(evidence)):
        return unsure
    if not row and evidence.history is None:
        return Need.HISTORY

    rows = [row] if row else [each for each in evidence.history or () if each.phase is Phase.ENDED]
    if ending := endings.without_record(rows):
        return Decision(JobStatus.DONE, rows[0], ending, Effect.REMOVE if rows[0].phase is Phase.STUCK else Effect.NONE)
    if evidence.history_flaw or not evidence.seen_before:
        return Decision(None, error=evidence.history_flaw)

    miss = Miss(evidence.now, evidence.host, 0)
    grace = evidence.settings.grace_period
    if _missing_long_enough(evidence.misses, miss, grace):
        ending = Ending(outcome=Outcome.LOST, reason="it left the queue without a trace, and it has no record")
        return Decision(JobStatus.DONE, None, ending, presumed=True)
    return Decision(JobStatus.RUNNING, miss=miss if _is_worth_noting(evidence.misses, miss, grace) else None)


def _missing_long_enough(earlier: Sequence[Miss], miss: Miss, grace: float) -> bool:
    """Whether checks close together have missed the job for the grace period, or several far apart all have.

    Time in which nobody checked does not count, as the job may have been there. Each host's misses count by themselves.
    """
    times = [*(each.at for each in earlier if each.host == miss.host), miss.at]
    watched_since = times[0]
    separate = 1
    for before, after in itertools.pairwise(times):
        if after - before > grace / 2:
            watched_since = after
            separate += 1
        elif after < before:  # The clock was set back.
            watched_since = after
    return miss.at - watched_since > grace or separate >= _SEPARATE_MISSES


def _is_worth_noting(earlier: Sequence[Miss], miss: Miss, grace: float) -> bool:
    """Whether enough time has passed since the last miss. A few tell as much as all, and keep the record short."""
    last = next((each.at for each in reversed(earlier) if each.host == miss.host), None)
    return last is None or not 0 <= miss.at - last < grace / CHECKS_PER_GRACE_PERIOD


def _dated(ending: Ending, evidence: Evidence) -> Ending:
    return ending if ending.ended_at else attrs.evolve(ending, ended_at=evidence.now)

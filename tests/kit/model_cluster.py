"""A batch system and its jobs, in memory. It knows the truth, and gives the evidence that a real one would leave."""

import collections

import attrs

from cerulean_async import Outcome
from cerulean_async.schedulers.dialects import Phase, Row
from cerulean_async.schedulers.engine.record.format import Header

TAG = "0" * 20
DECLINED = 98


@attrs.frozen
class Traits:
    """What a scheduler remembers. The real ones are each one of these mixtures."""

    lists_ended_jobs: bool
    has_accounts: bool
    logs_causes: bool
    tells_last_run: bool
    trusts_receipts: bool


@attrs.frozen
class Truth:
    outcome: Outcome
    exit_code: int | None = None


class Job:
    """One job: its row in the queue, its record as text, and what really became of it."""

    def __init__(self, site, rerunnable):
        self.site, self.rerunnable = site, rerunnable
        header = Header(key="k", fingerprint="f", rerunnable=rerunnable)
        self.logs = collections.defaultdict(list, first=[f"cerulean-record 2 first {header.to_json()}"])
        """What clients have written, by host."""
        self.events = []
        """What the job has written."""
        self.noted = set()
        self.signs_seen = 0
        self.flagged_as_missed = False
        self.phase = Phase.QUEUED
        self.report = None
        """The scheduler's row, once the job has ended."""
        self.purged = False
        self.log = []
        self.node_time = 1
        self.runs = 0
        self.command_runs = False
        self.returned = None
        """The exit code with which the wrapper is about to end."""
        self.being_killed = False
        self.truth = None
        """Set once nothing can change how the job ends."""
        self.also_true = set()
        """Where two things ended the job, such as a pre-emption and then a cancel in the queue, the other one."""

    def listed_row(self):
        if self.phase is not Phase.ENDED:
            return Row(number="1", tag=TAG, phase=self.phase, state=self.phase.name)
        return self.report if self.site.lists_ended_jobs and not self.purged else None

    def accounted_rows(self):
        return [self.report] if self.report and self.site.has_accounts else []

    def note(self, kind, details=""):
        self.noted.add(kind)
        self.events.append(f"{kind} {self.node_time}{' ' * bool(details)}{details} .")

    def take_note(self, host, at, job_lines, kind, details=""):
        """From a client, which has seen so many of the job's lines."""
        self.noted.add(kind)
        self.signs_seen = max(self.signs_seen, job_lines)
        self.logs[host].append(f"0 {job_lines} {kind} {at}{' ' * bool(details)}{details} .")

    def has_noted(self, *kinds):
        return not self.noted.isdisjoint(kinds)

    def next_steps(self):
        """What can happen next when nothing goes wrong outside the job."""
        if self.phase is Phase.QUEUED:
            return [self.start]
        if self.being_killed:
            return [self.die_of_cancel, self.exit_0_on_cancel]
        if self.command_runs:
            usual = [self.succeed, self.succeed, self.fail]
            return [*usual, self.time_out, self.exit_0_on_time_out, self.run_out_of_memory, self.lose_node]
        return [self.leave] if self.phase is Phase.RUNNING else []

    def start(self):
        """As job.sh does."""
        self.phase = Phase.RUNNING
        closed = self.has_noted("cancel", "withdrawn")
        if not self.noted or (self.rerunnable and not closed):
            for kind, details in ("start", "node 1"), ("opened", ""), ("launched", ""):
                self.note(kind, details)
            self.runs, self.command_runs, self.also_true = self.runs + 1, True, set()
            return
        self.returned = DECLINED
        if closed:
            self._end_by_cancel()
        else:
            self.note("restarted")

    def succeed(self):
        self._finish(0)

    def fail(self):
        self._finish(3)

    def _finish(self, code):
        self.note("exit", f"{code} -")
        if self.rerunnable and self.site.tells_last_run:
            self.note("last")
        self.command_runs, self.returned = False, code
        self.truth = Truth(Outcome.FAILED if code else Outcome.SUCCEEDED, code)

    def leave(self):
        self._end(Outcome.FAILED if self.returned else Outcome.SUCCEEDED, self.returned)

    def time_out(self):
        self._kill(Outcome.TIMEOUT, "143 TERM")

    def exit_0_on_time_out(self):
        self._kill(Outcome.TIMEOUT, "0 TERM")

    def run_out_of_memory(self):
        self._kill(Outcome.OUT_OF_MEMORY, "137 -")

    def lose_node(self):
        self._kill(Outcome.NODE_FAILURE, None)

    def die_of_cancel(self):
        self._kill(Outcome.CANCELLED, "143 TERM")

    def exit_0_on_cancel(self):
        self._kill(Outcome.CANCELLED, "0 TERM")

    def _kill(self, outcome, receipt):
        if self.command_runs:
            self._interrupt(outcome, receipt)
        self.truth = self.truth or Truth(outcome)
        self._end(outcome, 143)

    def _interrupt(self, cause, receipt):
        self.command_runs = False
        if receipt:
            self.note("exit", receipt)
            if self.site.logs_causes:
                self.log.append(Row(number="1", phase=Phase.ENDED, state=cause.name, outcome=cause, from_log=True))

    def _end(self, outcome, code):
        self.phase, self.being_killed = Phase.ENDED, False
        self.report = Row(number="1", tag=TAG, phase=Phase.ENDED, state=outcome.name, outcome=outcome, exit_code=code)

    def requeue(self, how):
        """Returns whether it happened."""
        by_itself = how == "by itself"
        if not self.command_runs or self.being_killed or (by_itself and not self.rerunnable):
            return False
        if by_itself:
            self.note("exit", "0 -")
            self.command_runs = False
        else:
            cause, receipt = (Outcome.PREEMPTED, "143 TERM") if how == "pre-empted" else (Outcome.NODE_FAILURE, None)
            self._interrupt(cause, receipt)
            self.also_true = {cause}
            if not self.rerunnable:
                self.truth = Truth(cause)
        self.phase = Phase.QUEUED
        if self.has_noted("cancel"):
            self._end_by_cancel()
        return True

    def mark_for_cancel(self):
        """A job with this mark does not run again, even if the scheduler is never told."""
        if self.phase is Phase.QUEUED:
            self._end_by_cancel()

    def _end_by_cancel(self):
        self.truth = self.truth or Truth(Outcome.CANCELLED)
        self.also_true.add(Outcome.CANCELLED)

    def remove(self):
        """The scheduler takes a cancel."""
        if self.phase is Phase.ENDED:
            return
        self._end_by_cancel()
        if self.phase is Phase.QUEUED:
            self._end(Outcome.CANCELLED, None)
        else:
            self.being_killed = True

    def purge(self):
        """Returns whether it happened."""
        was_listed = self.phase is Phase.ENDED and not self.purged
        self.purged |= was_listed
        return was_listed

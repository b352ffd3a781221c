"""A state machine that plays faults against the rules of where a job stands, and checks each answer with the truth.

The rules and the record's parsers are the product's. Only the cluster, and the fetching of evidence, are a model.
"""

import collections
import random

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from cerulean_async import JobStatus, Outcome, SchedulerUnavailableError
from cerulean_async.schedulers.dialects import Phase
from cerulean_async.schedulers.engine.record.events import parse_events
from cerulean_async.schedulers.engine.record.format import Label, TaskEntry, parse_notes, parse_record
from cerulean_async.schedulers.engine.status.evidence import Depth, Effect, Evidence, Need, RuleSettings
from cerulean_async.schedulers.engine.status.rules import CHECKS_PER_GRACE_PERIOD, decide
from tests.kit.model_cluster import TAG, Job, Traits, Truth

GRACE = 60
HOSTS = ["login1", "login2"]
OUTAGE = SchedulerUnavailableError("no answer")
FAULTS = ["blip", "stale record", "stale listing", "listing fails", "history fails"]
REQUEUES = ["by itself", "pre-empted", "node failed"]
COUNTS = collections.Counter()
"""Of jobs, looks, faults and endings, over all runs."""

hosts, seeds, skews = st.sampled_from(HOSTS), st.integers(0, 2**32), st.sampled_from([0, 7, 3600, -3600, 86400])


class StatusMachine(RuleBasedStateMachine):
    """Each rule acts on a random share of all jobs, so that one run covers many histories."""

    @initialize(site=st.builds(Traits), offsets=st.tuples(skews, skews), kinds=st.lists(st.booleans(), min_size=8))
    def begin(self, site, offsets, kinds):
        self.site, self.time = site, 1_000_000
        self.offsets, self.node_offset = dict(zip(HOSTS, offsets, strict=True)), 0
        self.settings = RuleSettings(grace_period=GRACE, trusts_receipts=site.trusts_receipts)
        self.jobs, self.missed_at, self.old_rows, self.last_words = [], {}, {}, {}
        for rerunnable in kinds:
            self._submit(rerunnable)

    @rule(count=st.integers(1, 8), rerunnable=st.booleans())
    def submit(self, count, rerunnable):
        for _ in range(count):
            self._submit(rerunnable)

    @rule(seed=seeds)
    def jobs_go_on(self, seed):
        """Much may happen between two looks, such as several whole runs."""
        dice = random.Random(seed)
        for job in self._some(dice):
            for _ in range(dice.choice([1, 1, 2, 4, 8])):
                self._step_or_requeue(job, dice)

    @rule(seed=seeds, how=st.sampled_from(REQUEUES))
    def requeue(self, seed, how):
        COUNTS["fault: requeue"] += sum(job.requeue(how) for job in self._some(random.Random(seed)))

    @rule(seed=seeds)
    def purge(self, seed):
        COUNTS["fault: purge"] += sum(job.purge() for job in self._some(random.Random(seed)))

    @rule(seed=seeds)
    def somebody_else_cancels(self, seed):
        for job in self._some(random.Random(seed), 0.1):
            COUNTS["fault: cancel"] += job.phase is not Phase.ENDED
            job.remove()

    @rule(seed=seeds, host=hosts, blip=st.booleans(), command_works=st.booleans())
    def cancel(self, seed, host, blip, command_works):
        dice = random.Random(seed)
        for job in self._some(dice, 0.15):
            self._cancel(job, host, {"blip"} if blip else set(), command_works, dice)

    @rule(offset=skews, host=hosts, set_back=st.sampled_from([0, 5, 3600]))
    def skew_clocks(self, offset, host, set_back):
        self.node_offset = offset
        self.offsets[host] -= set_back
        COUNTS["fault: clock skew"] += bool(offset or set_back)

    @rule(
        seed=seeds,
        host=hosts,
        depth=st.sampled_from(Depth),
        faults=st.sets(st.sampled_from(FAULTS), max_size=2),
        pauses=st.lists(st.sampled_from([0, 1, 12, 12, 29, 31, 61, 3600]), min_size=1, max_size=8),
    )
    def look(self, seed, host, depth, faults, pauses):
        """The same faults last through several looks."""
        dice = random.Random(seed)
        jobs = self._some(dice, 0.8)
        for pause in pauses:
            self.time += pause
            for job in jobs:
                self._look(job, host, depth, faults, dice)

    def teardown(self):
        """Once the faults stop and a job has ended, a waiter gets its ending within the grace period."""
        for number, job in enumerate(getattr(self, "jobs", ())):
            dice = random.Random(f"{number} {job.events}")
            while job.next_steps():
                self._step_or_requeue(job, dice)
            self._look(job, HOSTS[0], Depth.STATUS, set(dice.sample(FAULTS, 2)), dice)
            for _ in range(CHECKS_PER_GRACE_PERIOD + 2):
                self.time += GRACE // CHECKS_PER_GRACE_PERIOD
                if (decision := self._look(job, HOSTS[0], Depth.STATUS, set(), dice)).status is JobStatus.DONE:
                    break
            assert decision.status is JobStatus.DONE, vars(job)
            COUNTS[f"ending: {decision.ending.outcome.name}"] += 1

    def _submit(self, rerunnable):
        self.jobs.append(job := Job(self.site, rerunnable))
        self.missed_at[job] = []
        COUNTS["jobs"] += 1

    def _some(self, dice, share=0.5):
        return [job for job in self.jobs if dice.random() < share]

    def _step_or_requeue(self, job, dice):
        if dice.random() < 0.4 and job.requeue(dice.choice(REQUEUES)):
            COUNTS["fault: requeue"] += 1
        else:
            self._step(job, dice)

    def _step(self, job, dice):
        if steps := job.next_steps():
            job.node_time = self.time + self.node_offset
            self.old_rows[job] = job.listed_row()
            dice.choice(steps)()

    def _look(self, job, host, depth, faults, dice):
        """Fetch what the rules ask for. The job may go on between any two reads."""
        faults = self._within_limits(job, faults)
        evidence = Evidence(settings=self.settings, depth=depth, listing_host=host, host=host)
        self._list(evidence, job, faults)
        if "stale listing" in faults:
            evidence.row, evidence.listing_is_fresh = self.old_rows.get(job), False
        while isinstance(decision := decide(evidence), Need):
            if dice.random() < 0.05:
                self._step(job, dice)
            if decision is Need.FRESH_LISTING:
                evidence = Evidence(settings=self.settings, depth=depth, listing_host=host, host=host)
                self._list(evidence, job, faults)
            elif decision is Need.RECORD:
                self._read_record(evidence, job, faults, dice)
            else:
                self._ask_history(evidence, job, faults, decision)
        if faults & {"blip", "stale record"} or decision.miss:
            self.missed_at[job].append(self.time)
        elif not faults and decision.in_queue:
            self.missed_at[job].clear()
        COUNTS.update(["looks", *(f"fault: {fault}" for fault in faults)])
        self._check(job, decision)
        self._carry_out(job, evidence, decision)
        return decision

    def _within_limits(self, job, faults):
        """A job counts as gone when four answers in a row, over more than the grace period, lack it."""
        earlier = self.missed_at[job]
        if len(earlier) >= 3 and self.time - earlier[0] > GRACE:
            return faults - {"blip", "stale record"}
        return faults

    def _list(self, evidence, job, faults):
        evidence.row = None if faults & {"blip", "listing fails"} else job.listed_row()
        evidence.listing_flaw = OUTAGE if "listing fails" in faults else None
        evidence.maybe_missed = job.flagged_as_missed

    def _read_record(self, evidence, job, faults, dice):
        hidden = dice.randint(1, 8) if "stale record" in faults else 0
        lines = job.events[: max(len(job.events) - hidden, job.signs_seen)]  # Events are read after the notes on them.
        logs = [line for log in job.logs.values() for line in log]
        events = parse_events(lines, "/f", parse_notes(logs).get(0, ()))
        entry = TaskEntry(parse_record(TAG, logs, "/f", owner=["1"]), 0, events, Label(), "/f")
        evidence.record_read, evidence.entry, evidence.misses = True, entry, entry.misses
        evidence.now = self.time + self.offsets[evidence.host]

    def _ask_history(self, evidence, job, faults, need):
        evidence.history = []
        if "history fails" in faults:
            evidence.history_flaw = OUTAGE
            return
        if need is Need.HISTORY and "blip" not in faults:
            evidence.history += [*filter(None, [job.listed_row()]), *job.accounted_rows()]
        evidence.history += job.log

    def _carry_out(self, job, evidence, decision):
        entry, log = evidence.entry, job.logs[evidence.host]
        if Effect.CLEAR_MISSES in decision.effects:
            log.append("found 0 .")
            job.flagged_as_missed = False
        if decision.miss:
            log.append(f"{decision.miss.line([0], entry.record.times_found[0])} .")
            job.flagged_as_missed = True
        if Effect.NOTE_ENDING in decision.effects:
            job.take_note(evidence.host, self.time, entry.events.job_lines, "end", decision.ending.details())
        if Effect.REMOVE in decision.effects:
            job.remove()

    def _cancel(self, job, host, faults, command_works, dice):
        """As the canceller does: look, mark, remove, and note that."""
        decision = self._look(job, host, Depth.FULL, faults, dice)
        if decision.status is JobStatus.DONE and not (decision.in_queue or decision.presumed):
            return
        COUNTS["fault: cancel"] += 1
        if dice.random() < 0.2:
            self._step(job, dice)
        if decision.in_queue and job.truth and job.truth.exit_code is None:  # It was killed after the listing was made.
            job.also_true.add(Outcome.CANCELLED)
        if not job.noted:
            job.take_note(host, self.time, 0, "withdrawn")
            job.truth = Truth(Outcome.CANCELLED)
        elif decision.status is not JobStatus.DONE or decision.presumed:
            job.take_note(host, self.time, len(job.events), "cancel", "" if decision.in_queue else "unseen")
            job.mark_for_cancel()
        if command_works:
            if job.command_runs and dice.random() < 0.1:  # It finishes before the scheduler hears of the cancel.
                job.succeed()
                job.leave()
            job.remove()
            if decision.in_queue and job.runs:
                job.take_note(host, self.time, 0, "removed")

    def _check(self, job, decision):
        case = (decision, vars(job))
        assert job.runs <= 1 or job.rerunnable, case
        if decision.status is not JobStatus.DONE:
            assert Effect.REMOVE not in decision.effects, case
            return
        ending = decision.ending
        assert job.truth, case
        # Promise 2 lets a killed command count as failed until the scheduler names the cause.
        lacks_cause = decision.presumed and ending.exit_code == 137 and job.truth.outcome is Outcome.OUT_OF_MEMORY
        assert ending.outcome in true_outcomes(job) or (lacks_cause and ending.outcome is Outcome.FAILED), case
        if ending.outcome is job.truth.outcome and job.truth.exit_code is not None:
            assert ending.exit_code == job.truth.exit_code, case
        if not decision.presumed:
            assert self.last_words.setdefault(job, ending.outcome) is ending.outcome, case


def true_outcomes(job):
    """The truth; and what promise 3 allows where the truth has left no trace."""
    truth, outcomes = job.truth, {job.truth.outcome, *job.also_true}
    scheduler_has_forgotten = not job.listed_row() and not job.accounted_rows()
    has_receipt = truth.exit_code is not None and (not job.rerunnable or job.has_noted("last"))
    if scheduler_has_forgotten and not has_receipt:
        outcomes |= {Outcome.LOST} if truth.outcome is Outcome.SUCCEEDED else {Outcome.LOST, Outcome.FAILED}
        if job.has_noted("cancel"):
            outcomes.add(Outcome.CANCELLED)
    return outcomes

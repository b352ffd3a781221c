"""Tables of evidence, and where the rules then say that a job stands."""

import attrs
import pytest

from cerulean_async import JobStatus, Outcome, SchedulerUnavailableError
from cerulean_async.schedulers.dialects import WHOLE, Phase, Row
from cerulean_async.schedulers.engine.record.events import Ending, parse_events
from cerulean_async.schedulers.engine.record.format import Header, Label, Miss, Record, TaskEntry
from cerulean_async.schedulers.engine.status.evidence import Depth, Effect, Evidence, Need, RuleSettings
from cerulean_async.schedulers.engine.status.rules import decide

NOW, GRACE = 10_000, 60
BATCH = RuleSettings(grace_period=GRACE)
DIRECT = RuleSettings(grace_period=GRACE, is_batch_system=False, bound_to_host=True)
OUTAGE = SchedulerUnavailableError("no answer")
BEGUN = "start node 1; opened; launched"
WATCHED = [NOW - 72 + 12 * look for look in range(6)]

QUEUED, HELD, RUNNING = (Row(number="1", tag="t", phase=each, state=each.name) for each in list(Phase)[:3])


def ended(outcome, exit_code=None, phase=Phase.ENDED):
    return Row(number="1", tag="t", phase=phase, state=outcome, outcome=Outcome[outcome], exit_code=exit_code)


def logged(outcome):
    return attrs.evolve(ended(outcome), from_log=True)


STRANDED = attrs.evolve(ended("DEPENDENCY_FAILED", phase=Phase.STUCK), stranded=True)
DONE = attrs.evolve(ended("SUCCEEDED", 0), needs_receipt=True)


def evidence(events="", *, missed=(), rerunnable=False, transfers_files=False, **fields):
    """All that can be known. `events` are lines of the record without their times, with `;` between them."""
    parts = (line.strip().partition(" ") for line in events.split(";") if line)
    parsed = parse_events([f"{kind} 5{gap}{details} ." for kind, gap, details in parts], "/f")
    header = Header(key="k", fingerprint="f", rerunnable=rerunnable, transfers_files=transfers_files)
    record = Record("t", header, owner="1", host="here")
    misses = [each if isinstance(each, Miss) else Miss(each, "here", parsed.job_lines) for each in missed]
    known = {"settings": BATCH, "record_read": True, "history": [], "host": "here", "listing_host": "here", "now": NOW}
    return Evidence(**known | {"entry": TaskEntry(record, 0, parsed, Label(), "/f"), "misses": misses} | fields)


def table(rows):
    return pytest.mark.parametrize(("given", "expected"), rows.values(), ids=list(rows))


@table(
    {
        "alive": (evidence(record_read=False, row=RUNNING, depth=Depth.STATUS), None),
        "alive, but missed before": (
            evidence(record_read=False, row=RUNNING, depth=Depth.MINIMAL, maybe_missed=True),
            Need.RECORD,
        ),
        "held, so maybe for ever": (evidence(record_read=False, row=HELD, depth=Depth.STATUS), Need.RECORD),
        "not listed": (evidence(record_read=False, depth=Depth.MINIMAL), Need.RECORD),
        "not in an old listing": (evidence(BEGUN, listing_is_fresh=False), Need.FRESH_LISTING),
        "gone without a receipt": (evidence(BEGUN, history=None), Need.HISTORY),
        "gone with a receipt": (evidence(f"{BEGUN}; exit 0 -", history=None), None),
        "the same, but transferred": (evidence(f"{BEGUN}; exit 0 -", transfers_files=True, history=None), Need.HISTORY),
        "killed": (evidence(f"{BEGUN}; exit 137 -", history=None), Need.HISTORY),
        "listed as failed": (evidence(BEGUN, row=ended("FAILED", 137), history=None), Need.LOG),
        "maybe between two runs": (evidence(f"{BEGUN}; exit 0 -", rerunnable=True, history=None), Need.HISTORY),
        "the same, and cancelled": (
            evidence(f"{BEGUN}; exit 3 -; cancel unseen", rerunnable=True, history=None),
            Need.HISTORY,
        ),
        "after its last run": (evidence(f"{BEGUN}; exit 0 -; last", rerunnable=True, history=None), None),
    }
)
def test_only_evidence_that_matters_is_asked_for(given, expected):
    decision = decide(given)
    assert (decision if isinstance(decision, Need) else None) is expected


@table(
    {
        "receipt of 0": (evidence(f"{BEGUN}; exit 0 -"), ("SUCCEEDED", 0)),
        "receipt of 3": (evidence(f"{BEGUN}; exit 3 -"), ("FAILED", 3)),
        "an exit code that bash lost": (evidence(f"{BEGUN}; exit 255 unknown"), ("FAILED", None)),
        "report alone": (evidence(BEGUN, row=ended("SUCCEEDED", 0)), ("SUCCEEDED", 0)),
        "a report that needs its receipt": (evidence(f"{BEGUN}; exit 0 -", row=DONE), ("SUCCEEDED", 0)),
        "the same, and the receipt differs": (evidence(f"{BEGUN}; exit 3 -", row=DONE), ("FAILED", 3)),
        "accounts alone": (evidence(BEGUN, history=[ended("FAILED", 137)]), ("FAILED", 137)),
        "0 after the time limit": (evidence(f"{BEGUN}; exit 0 TERM", row=ended("TIMEOUT")), ("TIMEOUT", None)),
        "cause in the log": (
            evidence(f"{BEGUN}; exit 137 -", history=[logged("OUT_OF_MEMORY")]),
            ("OUT_OF_MEMORY", 137),
        ),
        "a warning, outlived": (evidence(f"{BEGUN}; exit 0 TERM", row=ended("SUCCEEDED", 0)), ("SUCCEEDED", 0)),
        "stranded by a parent": (evidence(row=STRANDED), ("DEPENDENCY_FAILED", None)),
        "the same, though it succeeded": (evidence(row=STRANDED, parents_succeeded=True), ("START_FAILURE", None)),
        "an output not made": (evidence(f"{BEGUN}; unmade no out; exit 1 -"), ("FAILED", 1)),
        "transferred, with its outputs": (
            evidence(f"{BEGUN}; exit 0 -", transfers_files=True, history=[ended("SUCCEEDED", 0)]),
            ("SUCCEEDED", 0),
        ),
        "transferred, but for its outputs": (
            evidence(f"{BEGUN}; exit 0 -", transfers_files=True, history=[ended("FAILED")]),
            ("FAILED", None),
        ),
        "killed before any transfer": (evidence(transfers_files=True, history=[ended("FAILED", 137)]), ("FAILED", 137)),
        "exit 0 in setup": (evidence("start node 1; exit 98 -"), ("START_FAILURE", None)),
        "never reached its record": (evidence(row=ended("FAILED", 97)), ("START_FAILURE", None)),
        "withdrawn": (evidence("withdrawn"), ("CANCELLED", None)),
        "cancelled": (evidence(f"{BEGUN}; cancel; removed; exit 143 TERM"), ("CANCELLED", 143)),
        "cancelled, with KILL": (evidence(f"{BEGUN}; cancel", history=[ended("FAILED", 137)]), ("CANCELLED", 137)),
        "a cancel that failed": (evidence(f"{BEGUN}; cancel; exit 0 -"), ("SUCCEEDED", 0)),
        "a cancel too late": (evidence(f"{BEGUN}; exit 0 -; cancel", row=ended("CANCELLED")), ("SUCCEEDED", 0)),
        "a cancel after a kill": (
            evidence(f"{BEGUN}; exit 137 -; cancel unseen", history=[ended("FAILED", 137)]),
            ("FAILED", 137),
        ),
        "started again, and declined": (evidence(f"{BEGUN}; exit 143 TERM; restarted"), ("PREEMPTED", 143)),
        "the last of two runs": (
            evidence(f"{BEGUN}; exit 0 -; {BEGUN}; exit 3 -; last", rerunnable=True),
            ("FAILED", 3),
        ),
        "pre-empted, then out of time": (
            evidence(
                f"{BEGUN}; {BEGUN}; exit 143 TERM; cancel",
                rerunnable=True,
                history=[logged("PREEMPTED"), logged("TIMEOUT")],
            ),
            ("TIMEOUT", 143),
        ),
        "a record that lags by a whole run": (
            evidence(
                f"{BEGUN}; exit 143 TERM", rerunnable=True, row=ended("SUCCEEDED", 0), history=[logged("PREEMPTED")]
            ),
            ("SUCCEEDED", 0),
        ),
        "in the grace time of a pre-emption": (
            evidence(f"{BEGUN}; exit 0 TERM; exit 0 preempted", history=[logged("CANCELLED")]),
            ("PREEMPTED", None),
        ),
        "cancelled between two runs": (
            evidence(f"{BEGUN}; exit 0 -", rerunnable=True, row=ended("CANCELLED")),
            ("CANCELLED", None),
        ),
        "Direct's time limit": (evidence(f"{BEGUN}; exit 143 timeout", settings=DIRECT), ("TIMEOUT", 143)),
        "Direct, cancelled": (evidence(f"{BEGUN}; cancel; exit 143 TERM", settings=DIRECT), ("CANCELLED", 143)),
        "a receipt after LOST": (
            evidence(f"{BEGUN}; exit 3 -", missed=[Miss(NOW, "here", 3, Ending(outcome=Outcome.LOST))]),
            ("FAILED", 3),
        ),
    }
)
def test_an_ending_with_a_witness_is_noted_for_good(given, expected):
    decision = decide(given)
    assert (decision.ending.outcome.name, decision.ending.exit_code) == expected
    assert (decision.status, decision.presumed) == (JobStatus.DONE, False)
    assert Effect.NOTE_ENDING in decision.effects


@table(
    {
        "the first miss": (evidence(BEGUN), None),
        "watched for the grace period": (evidence(BEGUN, missed=WATCHED), "LOST"),
        "a report that lacks its receipt": (evidence(BEGUN, row=DONE), None),
        "the same, for the grace period": (evidence(BEGUN, row=DONE, missed=WATCHED), "LOST"),
        "watched for less": (evidence(BEGUN, missed=WATCHED[1:]), None),
        "two looks a day apart": (evidence(BEGUN, missed=[NOW - 86400]), None),
        "three such looks": (evidence(BEGUN, missed=[NOW - 7200, NOW - 3600]), None),
        "four such looks": (evidence(BEGUN, missed=[NOW - 9000, NOW - 7200, NOW - 3600]), "LOST"),
        "many looks in a moment": (evidence(BEGUN, missed=[NOW - 1] * 20), None),
        "another host's clock is behind": (evidence(BEGUN, missed=[Miss(at, "there", 3) for at in WATCHED]), None),
        "another host's clock is ahead": (evidence(BEGUN, missed=[Miss(NOW + 3600, "there", 3), *WATCHED]), "LOST"),
        "the clock was set back": (evidence(BEGUN, missed=[NOW + 3600]), None),
        "it has started since": (evidence(BEGUN, missed=[Miss(at, "here", 0) for at in WATCHED]), None),
        "history fails": (evidence(BEGUN, missed=WATCHED, history_flaw=OUTAGE), None),
        "history finds it alive": (evidence(BEGUN, missed=WATCHED, history=[RUNNING]), None),
        "it belongs to another host": (evidence(BEGUN, missed=WATCHED, settings=DIRECT, listing_host="there"), None),
        "a signal, and no word yet": (evidence(f"{BEGUN}; exit 0 TERM"), None),
        "a signal, and no word ever": (evidence(f"{BEGUN}; exit 0 TERM", missed=WATCHED), "FAILED"),
        "a kill, while history fails": (
            evidence(f"{BEGUN}; exit 137 -", row=ended("FAILED", 137), history_flaw=OUTAGE),
            None,
        ),
        "a kill, and history knows nothing": (evidence(f"{BEGUN}; exit 137 -"), "FAILED"),
        "maybe between two runs": (evidence(f"{BEGUN}; exit 0 -", rerunnable=True), None),
        "gone between two runs": (evidence(f"{BEGUN}; exit 0 -", rerunnable=True, missed=WATCHED), "LOST"),
        "a cancel that may have failed": (evidence(f"{BEGUN}; cancel"), None),
        "a cancel that was taken": (evidence(f"{BEGUN}; cancel; removed"), "CANCELLED"),
        "a cancel that was taken too late": (evidence(f"{BEGUN}; cancel; exit 0 -; removed", rerunnable=True), None),
        "declined, and the record lags": (evidence(BEGUN, row=ended("FAILED", 98)), None),
        "a cancel of what had gone": (evidence(f"{BEGUN}; cancel unseen", missed=WATCHED), "LOST"),
        "no record, but seen before": (evidence(entry=None, seen_before=True, missed=WATCHED), "LOST"),
    }
)
def test_absence_ends_a_job_only_when_it_has_lasted_and_never_for_good(given, expected):
    decision = decide(given)
    assert (decision.ending and decision.ending.outcome.name) == expected
    assert decision.status is (JobStatus.DONE if expected else JobStatus.RUNNING)
    assert (decision.presumed, decision.effects & ~Effect.CLEAR_MISSES) == (bool(expected), Effect.NONE)


LOST_BEFORE = [*WATCHED, Miss(NOW, "here", 3, Ending(outcome=Outcome.LOST))]


@table(
    {
        "missed before": (evidence(BEGUN, row=RUNNING, missed=WATCHED), (JobStatus.RUNNING, Effect.CLEAR_MISSES)),
        "LOST before": (evidence(BEGUN, row=RUNNING, missed=LOST_BEFORE), (JobStatus.RUNNING, Effect.CLEAR_MISSES)),
        "LOST in the queue": (evidence(row=QUEUED, missed=LOST_BEFORE), (JobStatus.WAITING, Effect.CLEAR_MISSES)),
        "LOST to the first release": (evidence("end LOST {}", row=QUEUED), (JobStatus.WAITING, Effect.NONE)),
        "being wound up": (evidence(f"{BEGUN}; exit 0 -", row=RUNNING), (JobStatus.RUNNING, Effect.NONE)),
        "requeued after its ending": (
            evidence(f"{BEGUN}; exit 0 -; last; end SUCCEEDED {{}}", rerunnable=True, row=QUEUED),
            (JobStatus.WAITING, Effect.NONE),
        ),
        "not made yet": (evidence(row=attrs.evolve(QUEUED, indices=(WHOLE,))), (JobStatus.WAITING, Effect.NONE)),
        "withdrawn": (evidence("withdrawn", row=QUEUED), (JobStatus.DONE, Effect.NOTE_ENDING | Effect.REMOVE)),
        "behind a failure": (
            evidence(row=HELD, failed_parent="7"),
            (JobStatus.DONE, Effect.NOTE_ENDING | Effect.REMOVE),
        ),
        "stuck": (
            evidence(row=ended("START_FAILURE", phase=Phase.STUCK)),
            (JobStatus.DONE, Effect.NOTE_ENDING | Effect.REMOVE),
        ),
        "stuck, and not ours": (
            evidence(entry=None, row=attrs.evolve(ended("START_FAILURE", phase=Phase.STUCK), tag="")),
            (JobStatus.WAITING, Effect.NONE),
        ),
    }
)
def test_a_job_in_the_queue_is_alive_unless_it_can_never_run(given, expected):
    decision = decide(given)
    assert (decision.status, decision.effects) == expected
    assert decision.in_queue


@pytest.mark.parametrize("fields", [{}, {"entry": None}], ids=["ours", "without a record"])
def test_a_flawed_listing_gives_no_status_and_counts_as_no_miss(fields):
    decision = decide(evidence(BEGUN, missed=WATCHED, listing_flaw=OUTAGE, **fields))
    assert (decision.status, decision.error, decision.miss) == (None, OUTAGE, None)


@pytest.mark.parametrize("cause", [Outcome.PREEMPTED, Outcome.NODE_FAILURE])
def test_a_logged_interruption_is_not_final_while_the_record_lacks_the_start(cause):
    """The record is then stale, and the job may be back in the queue."""
    assert decide(evidence(history=[logged(cause)])).status is JobStatus.WAITING
    decision = decide(evidence(history=[logged(cause)], missed=WATCHED))
    assert (decision.ending.outcome, decision.presumed) == (cause, True)

"""A short run of the state machine. `python -m benchmarks.status_model` makes a long one."""

from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from cerulean_async import Outcome
from tests.kit.status_machine import COUNTS, FAULTS, StatusMachine


def test_no_fault_within_the_limits_gives_a_false_outcome():
    COUNTS.clear()

    run_state_machine_as_test(StatusMachine, settings=settings(max_examples=60))

    faults = [f"fault: {name}" for name in (*FAULTS, "purge", "requeue", "cancel", "clock skew")]
    endings = [f"ending: {each.name}" for each in set(Outcome) - {Outcome.START_FAILURE, Outcome.DEPENDENCY_FAILED}]
    assert [name for name in faults + endings if not COUNTS[name]] == []

"""A short run of the state machine. `python -m benchmarks.status_model` makes a long one."""

import json
import subprocess
import sys
from pathlib import Path

from cerulean_async import Outcome
from tests.kit.status_machine import FAULTS

# Hypothesis draws on the constants in all loaded modules. So only a process of its own gets the same cases each time.
SHORT_RUN = """
import json
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test
from tests.kit.status_machine import COUNTS, StatusMachine

seeded = settings(
    max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)
run_state_machine_as_test(StatusMachine, settings=seeded)
print(json.dumps(COUNTS))
"""


def test_no_fault_within_the_limits_gives_a_false_outcome():
    counts = json.loads(subprocess.check_output([sys.executable, "-c", SHORT_RUN], cwd=Path(__file__).parents[3]))

    faults = [f"fault: {name}" for name in (*FAULTS, "purge", "requeue", "cancel", "clock skew")]
    endings = [f"ending: {each.name}" for each in set(Outcome) - {Outcome.START_FAILURE, Outcome.DEPENDENCY_FAILED}]
    assert [name for name in faults + endings if not counts.get(name)] == []

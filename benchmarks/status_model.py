"""A long run of the state machine that plays faults against the rules of where a job stands. It needs no daemon.

    python -m benchmarks.status_model [--jobs N] [--seed N]

At the first false answer it stops, prints the steps that led to it, and exits with 1.
"""

import argparse
import itertools

import hypothesis
from hypothesis.stateful import run_state_machine_as_test

from tests.kit.status_machine import COUNTS, StatusMachine

SETTINGS = hypothesis.settings(
    max_examples=200,
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.generate],
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    rounds = itertools.count()
    while COUNTS["jobs"] < options.jobs:
        seeded = hypothesis.seed(f"{options.seed}.{next(rounds)}")(lambda: StatusMachine())
        run_state_machine_as_test(seeded, settings=SETTINGS)
    COUNTS["faults"] = sum(count for name, count in COUNTS.items() if name.startswith("fault: "))
    for name, count in sorted(COUNTS.items()):
        print(f"{name:25}{count:>12,}")


if __name__ == "__main__":
    main()

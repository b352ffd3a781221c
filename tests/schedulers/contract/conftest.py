"""Gives the contract's tests further routes.

A test also runs on the `FakeScheduler` if it is named in on_fake.txt, or if its marker `on` has the route `FAKE`.
Every test also runs once through the blocking API: on Slurm over SSH if that is among its routes, else on its first.
A test that runs on HTCondor, or on any one scheduler, also runs without shared files, but for need_shared_files.txt.
"""

from pathlib import Path

import pytest

from tests.kit.clusters import BLOCKING, CHEAPEST_ROUTE, FAKE, ONE_OF_EACH, UNSHARED


def named_in(file):
    return {line for line in Path(__file__).with_name(file).read_text().splitlines() if line[:1] not in "#"}


ON_FAKE = named_in("on_fake.txt")
NEED_SHARED_FILES = named_in("need_shared_files.txt")


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    """Extend the marker `on`, before tests/conftest.py reads it."""
    test = metafunc.definition
    marker = test.get_closest_marker("on")
    routes, parameters = (list(marker.args), marker.kwargs) if marker else (list(ONE_OF_EACH), {})
    # Slurm looks at time limits seldom, and a slow test would spend that wait a second time.
    preferred = "direct+ssh" if test.get_closest_marker("slow") else "slurm+ssh"
    if routes and routes[0] != FAKE:
        routes.append(BLOCKING + (preferred if preferred in routes else routes[0]))
    name = f"{test.path.name}::{test.name}"
    if ("condor+ssh" in routes or routes[:1] == [CHEAPEST_ROUTE]) and name not in NEED_SHARED_FILES:
        routes.append(UNSHARED)
    if name in ON_FAKE:
        routes.append(FAKE)
    test.add_marker(pytest.mark.on(*dict.fromkeys(routes), **parameters), append=False)

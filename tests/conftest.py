"""Fixtures for every layer.

A test that uses `terminal` runs on all three terminals, and one that uses `cluster` or `scheduler` on all five
schedulers over SSH. `@pytest.mark.on("slurm+ssh", "direct")` names other routes. `@pytest.mark.daemon("sshd")` declares
what a test needs beyond its fixtures.
"""

import signal

import pytest
from hypothesis import settings

from cerulean_async import LocalTerminal, OpenSshTerminal, SshTerminal
from tests.kit import testbed
from tests.kit.clusters import EXTERNAL_URL, ONE_OF_EACH, daemons_for, open_cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A suite that is started in the background ignores these, and so would every program and job that a test signals.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler if number is signal.SIGINT else signal.SIG_DFL)


def pytest_generate_tests(metafunc):
    if "cluster" in metafunc.fixturenames:
        chosen = metafunc.definition.get_closest_marker("on")
        routes = chosen.args if chosen else ONE_OF_EACH
        if EXTERNAL_URL:
            kind = EXTERNAL_URL.partition("+")[0]
            routes = [EXTERNAL_URL] * any(route.partition("+")[0] == kind for route in routes)
        needing = [(route, daemons_for(route)) for route in routes]
        cases = [pytest.param(route, marks=[pytest.mark.daemon(*needs)] * bool(needs)) for route, needs in needing]
        metafunc.parametrize("cluster", cases, indirect=True)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("daemon"):
        testbed.need(*marker.args)


def pytest_terminal_summary(terminalreporter):
    reasons = [str(report.longrepr[-1]) for report in terminalreporter.stats.get("skipped", [])]
    missing = [reason.rpartition(" ")[2] for reason in reasons if testbed.SKIP_REASON in reason]
    if missing:
        terminalreporter.write_line(
            f"Skipped {len(missing)} tests that need {', '.join(sorted(set(missing)))}: "
            "`make test` starts these only as root on Debian."
        )


@pytest.fixture
def folder():
    """A scratch folder that the testbed's user can write too."""
    with testbed.shared_folder() as path:
        yield path


@pytest.fixture(
    params=["local", *(pytest.param(name, marks=pytest.mark.daemon("sshd")) for name in ("ssh", "openssh"))]
)
async def terminal(request):
    remote = {"ssh": SshTerminal, "openssh": OpenSshTerminal}.get(request.param)
    async with remote(testbed.SSH_HOST, ssh_config=testbed.SSH_CONFIG) if remote else LocalTerminal() as terminal:
        yield terminal


@pytest.fixture
async def cluster(request):
    async with open_cluster(request.param) as cluster:
        yield cluster


@pytest.fixture
def scheduler(cluster):
    return cluster.connect()

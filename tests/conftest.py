"""Fixtures for every layer.

A test that uses `terminal` runs on all three terminals, and one that uses `cluster` or `scheduler` on all six
schedulers over SSH. Markers change that:

- `on("slurm+ssh", "direct")` names other routes. Name only those between which the behaviour can differ.
- `on("slurm+ssh", "condor+ssh", when=["after", "before"])` also gives the test a parameter. The first route gets every
  value, and the other routes only the first.
- `daemon("sshd")` declares what a test needs beyond its fixtures.
- `slow` says that a test spends half a minute or more waiting.
"""

import asyncio
import gc
import itertools
import os
import signal

import pytest
from hypothesis import settings

from cerulean_async import LocalTerminal, OpenSshTerminal, SshTerminal
from tests.kit import testbed
from tests.kit.clusters import EXTERNAL_URL, ONE_OF_EACH, daemons_for, open_cluster
from tests.kit.private import stop_spare_daemons

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A suite that is started in the background ignores these, and so would every program and job that a test signals.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler if number is signal.SIGINT else signal.SIG_DFL)

# In debug mode each future and callback notes its traceback, which takes much of a test's time. They ask `get_debug`,
# whereas the loop's own checks do not, and so stay in force. To get those tracebacks, set PYTHONASYNCIODEBUG.
if not os.environ.get("PYTHONASYNCIODEBUG"):
    asyncio.BaseEventLoop.get_debug = lambda loop: False
    asyncio.constants.DEBUG_STACK_DEPTH = 0

# With this set, each worker, and each Python that a test starts, would compile the package and the tests anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# C.UTF-8 differs from C only in its characters. But under that name, every program that starts loads twelve files.
if os.environ.get("LANG") == "C.UTF-8":
    os.environ["LANG"] = "C"
    os.environ.setdefault("LC_CTYPE", "C.UTF-8")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: spends half a minute or more waiting, and so is started early")


def pytest_generate_tests(metafunc):
    if "cluster" not in metafunc.fixturenames:
        return
    marker = metafunc.definition.get_closest_marker("on")
    routes, parameters = (marker.args, marker.kwargs) if marker else (ONE_OF_EACH, {})
    if EXTERNAL_URL:
        kind = EXTERNAL_URL.partition("+")[0]
        routes = [EXTERNAL_URL] if any(route.partition("+")[0] == kind for route in routes) else []
    combinations = list(itertools.product(*parameters.values()))
    cases = [
        pytest.param(route, *values, marks=[pytest.mark.daemon(name) for name in daemons_for(route)])
        for route in routes
        for values in (combinations if route == routes[0] else combinations[:1])
    ]
    metafunc.parametrize(["cluster", *parameters], cases, indirect=["cluster"])


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Start the slow tests early, so that the run does not end with one worker waiting and the cores idle."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    slow = [item for item in items if item.get_closest_marker("slow")]
    others = [item for item in items if not item.get_closest_marker("slow")]
    # `--dist worksteal` gives each worker an equal run of the list. A third of the runs begin with slow tests, and
    # the others keep the cores busy meanwhile.
    starts = [len(items) * worker // workers for worker in range(0, workers, 3)]
    for turn, start in enumerate(starts):
        others[start:start] = slow[turn :: len(starts)]
    items[:] = others


def pytest_collection_finish():
    gc.freeze()  # All that exists now lasts for the whole run, and would make each garbage collection slow.


def pytest_runtest_setup(item):
    for marker in item.iter_markers("daemon"):
        testbed.need(*marker.args)


def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput") and not EXTERNAL_URL and testbed.is_up("slurm"):
        stop_spare_daemons()


def pytest_terminal_summary(terminalreporter):
    reasons = [str(report.longrepr[-1]) for report in terminalreporter.stats.get("skipped", [])]
    missing = [reason.rpartition(" ")[2] for reason in reasons if testbed.SKIP_REASON in reason]
    if missing:
        terminalreporter.write_line(
            f"Skipped {len(missing)} tests that need {', '.join(sorted(set(missing)))}: "
            "`make test` starts these only as root on Debian."
        )


@pytest.fixture(scope="session", autouse=True)
def no_saved_clusters(tmp_path_factory):
    """Keeps the tests, and the programs that they start, away from the user's own `clusters.toml`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CERULEAN_CONFIG", str(tmp_path_factory.mktemp("config") / "clusters.toml"))
        yield


@pytest.fixture
def cluster_file(tmp_path, monkeypatch):
    """The path of this test's own `clusters.toml`, which does not exist yet."""
    monkeypatch.setenv("CERULEAN_CONFIG", str(tmp_path / "clusters.toml"))
    return tmp_path / "clusters.toml"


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

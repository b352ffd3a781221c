import asyncio
import contextlib

import pytest
import uvloop

from cerulean_async import OpenSshTerminal, SshTerminal
from tests.kit import testbed
from tests.kit.relay import Relay
from tests.kit.sshd import private_sshd
from tests.terminals.kinds import new_terminal


def pytest_asyncio_loop_factories(config, item):
    """The contract and the forwards run on uvloop too."""
    loops = {"asyncio": asyncio.new_event_loop}
    if item.path.name in ("test_contract.py", "test_forward_streams.py"):
        loops["uvloop"] = uvloop.new_event_loop
    return loops


@pytest.fixture
async def terminal(request):
    """A local terminal, unless the test asks for others with a mark from tests/terminals/kinds.py."""
    async with new_terminal(getattr(request, "param", "local")) as terminal:
        yield terminal


@pytest.fixture(params=[SshTerminal, OpenSshTerminal], ids=["ssh", "openssh"])
def kind(request):
    return request.param


@pytest.fixture
def reach(kind):
    """Makes each kind of SSH terminal for a private sshd or a relay."""
    return lambda server, **options: kind(server.alias, ssh_config=server.ssh_config, **options)


@pytest.fixture
def relay():
    testbed.need("sshd")
    with Relay() as relay:
        yield relay


@pytest.fixture
def start_sshd():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(private_sshd(**options))


@pytest.fixture
def sshd(start_sshd):
    return start_sshd()


@pytest.fixture
def no_error_is_logged(caplog):
    yield
    records = caplog.get_records("call") + caplog.get_records("teardown")
    assert not [record.getMessage() for record in records if record.levelname == "ERROR"]


@pytest.fixture(autouse=True)
def _no_personal_agent(monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

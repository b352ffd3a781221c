import pytest

from cerulean_async import LocalTerminal, RemotePath
from tests.files.trees import Route
from tests.kit import testbed
from tests.terminals.kinds import new_terminal


@pytest.fixture
async def terminal(request):
    """A local terminal, unless the test asks for others with a mark from tests/terminals/kinds.py."""
    async with new_terminal(getattr(request, "param", "local")) as terminal:
        yield terminal


@pytest.fixture(params=Route.NAMES)
async def route(request, terminal):
    async with new_terminal("local" if isinstance(terminal, LocalTerminal) else "openssh") as second:
        yield Route(request.param, terminal, second)


@pytest.fixture
def remote(terminal, folder):
    return RemotePath(terminal, folder)


@pytest.fixture
async def user():
    """A terminal of an ordinary user, for whom modes count."""
    testbed.need("sshd")
    async with new_terminal("ssh") as terminal:
        yield terminal

import pytest

from cerulean_async import LocalTerminal, OpenSshTerminal, RemotePath
from tests.files.trees import Route
from tests.kit import testbed


@pytest.fixture(params=Route.NAMES)
async def route(request, terminal):
    local = isinstance(terminal, LocalTerminal)
    async with LocalTerminal() if local else OpenSshTerminal(testbed.SSH_HOST, ssh_config=testbed.SSH_CONFIG) as second:
        yield Route(request.param, terminal, second)


@pytest.fixture
def remote(terminal, folder):
    return RemotePath(terminal, folder)

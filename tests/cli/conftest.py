import functools

import pytest

from tests.cli.shell import InProcessShell


@pytest.fixture
def shell_in(capfdbinary):
    """Makes an `InProcessShell` from a folder, a URL and settings."""
    return functools.partial(InProcessShell, capfdbinary)


@pytest.fixture
def cerulean(cluster, shell_in):
    """The command, pointed at the `cluster` fixture."""
    settings = {name: cluster.options.get(name) for name in ("prefix", "ssh_config", "state_directory")}
    return shell_in(cluster.folder, cluster.url, **settings)

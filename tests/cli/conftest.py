import pytest

from tests.cli.shell import Shell


@pytest.fixture
def cerulean(cluster):
    settings = {name: cluster.options.get(name) for name in ("prefix", "ssh_config", "state_directory")}
    return Shell(cluster.folder, cluster.url, **settings)

import os

import pytest


@pytest.fixture
def environment(cluster):
    """What leads an example to the cluster."""
    names = ("prefix", "ssh_config", "state_directory")
    settings = {f"CERULEAN_{name.upper()}": str(cluster.options.get(name, "")) for name in names}
    return {**os.environ, **settings, "CERULEAN_ON": cluster.url}


@pytest.fixture
def examples(pytestconfig):
    return pytestconfig.rootpath / "examples"

import json
import socket

import pytest

from tests.environments.kit import metadata, pip_setup, pip_variables, serving_index


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The only index that this machine's pip knows. Its `setup` makes it the cluster's too."""
    with serving_index(tmp_path / "index") as index:
        for name, value in pip_variables(index.url).items():
            monkeypatch.setenv(name, value)
        yield index


@pytest.fixture
def held_port():
    """A socket that refuses connections. After `listen`, it takes them and never answers, like a firewall."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture
def offline(held_port):
    """A `setup` with which the cluster reaches no index."""
    return pip_setup(f"http://127.0.0.1:{held_port.getsockname()[1]}/simple")


@pytest.fixture
def install_here(tmp_path, monkeypatch):
    """Makes a package count as installed on this machine."""
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)

    def install(name, version, requires=(), editable=False):
        (info := site / f"{name}.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(metadata(name, version, requires))
        (info / "direct_url.json").write_text(json.dumps({"url": "file:///src", "dir_info": {"editable": editable}}))

    return install

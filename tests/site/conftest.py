"""Here `login1` is a cluster on the site, whose scratch folder is reached through each of the two mounts in turn."""

import sys

import pytest

from tests.kit import testbed
from tests.kit.site import HOMES, Site


@pytest.fixture
def site():
    testbed.need("site")
    return Site()


@pytest.fixture(params=HOMES)
async def login1(request, site):
    async with site.open_cluster(HOMES[request.param]) as cluster:
        # Other tests change the home, and each change makes the hosts look at the folders in it again.
        await cluster.shell("mkdir work")
        cluster.folder /= "work"
        cluster.options["state_directory"] = str(cluster.folder / "state")
        yield cluster


@pytest.fixture
async def same_python(login1):
    """Skips the test unless the site's `python3` can load what this Python pickles."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    if not (await login1.shell("python3 -V")).startswith(f"Python {version}."):
        pytest.skip(f"this site has no Python {version}")


@pytest.fixture
async def login2(login1):
    """A scheduler on the other login node."""
    return login1.connect("slurm+ssh://login2")

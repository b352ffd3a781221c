import pytest

from tests.kit.releases import FIRST_RELEASE, install_once


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The folder in which the first release is installed."""
    return install_once(FIRST_RELEASE, tmp_path_factory)

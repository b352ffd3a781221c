"""examples/study on the site. These hosts take five minutes to install its packages, so `make test` leaves it out."""

import pytest

from tests.kit.study import check_study_example


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.usefixtures("same_python")
@pytest.mark.parametrize("login1", ["home"], indirect=True)
async def test_study_example_builds_its_packages_with_no_index(login1, cluster_file, tmp_path):
    await check_study_example(login1, cluster_file, tmp_path)

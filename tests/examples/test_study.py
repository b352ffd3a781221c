import pytest

from tests.kit.study import check_study_example


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.on("slurm+ssh")
async def test_study_builds_its_packages_once_and_sends_only_the_edit(cluster, cluster_file, tmp_path):
    await check_study_example(cluster, cluster_file, tmp_path)

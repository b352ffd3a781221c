"""A class that has gained fields keeps the keys and the pickles that the first release made with it."""

import pytest

from cerulean_async import JobDescription, JobInfo, JobStatus
from tests.kit.releases import call_in
from tests.releases import pickle_program


@pytest.mark.on("direct")
async def test_a_map_over_descriptions_keeps_its_key_and_its_results(first_release, cluster):
    await call_in(first_release, pickle_program.store, cluster.folder)

    [(job, info)] = await pickle_program.run_map(cluster.folder)

    assert job == JobDescription(name="item", command="true")
    assert info == JobInfo(job_id="1", status=JobStatus.DONE, name="item")
    assert await cluster.read("ran") == "once\n"

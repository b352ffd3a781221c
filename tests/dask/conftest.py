"""Here `new_cluster` makes a `DaskCluster` on the test's `cluster`."""

import sys
from pathlib import Path

import pytest

from cerulean_async import JobDescription
from cerulean_async.dask import DaskCluster


@pytest.fixture
def new_cluster(cluster):
    """Unless `python` is given, its jobs run this program's own, which only a local route can reach."""

    def make(*, job=None, **options):
        job = JobDescription(**{"working_directory": cluster.folder, **(job or {})})
        options = {"python": Path(sys.executable), "connect_options": cluster.options, **options}
        return DaskCluster(cluster.url, job=job, **options)

    return make

"""Dask's own scheduler and workers, run as jobs and reached from this machine. It needs the extra `dask`."""

import importlib.util

if not importlib.util.find_spec("distributed"):
    raise ModuleNotFoundError(
        "cerulean_async.dask needs Dask; install it with: pip install 'cerulean-async[dask]'", name="distributed"
    )

from cerulean_async.dask.cluster import DaskCluster
from cerulean_async.dask.errors import ClusterEndedError

__all__ = ["ClusterEndedError", "DaskCluster"]

"""Python functions run as jobs. Start at `pool.py`, which has `FunctionPool`.

Every call of a pool is a *map*: a function and a list of items. The items are split into *chunks*, one for each job.
Calls of `run` that come together are the items of one map, by `run/call_batches.py`. `call_pool.py` does the same for
`ClusterExecutor`, whose calls are pickled as they are made and never tried again.
Each part imports only from those below it:

    run/        drives a map: submits and watches its jobs, collects results, and cleans up
    storage/    the map's folder on the cluster, and downloading the results in it
    results.py  turns what was downloaded into values and exceptions
    plan/       pure rules: chunks, what happens to the items of a job that died, and which nodes to avoid
    packing/    pickles the function and the items, and computes the fingerprints that a key is bound to
    node/       the code that runs on a compute node
"""

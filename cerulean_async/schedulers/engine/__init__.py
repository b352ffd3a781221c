"""All the I/O of a scheduler, the same for every dialect. Only `schedulers/scheduler.py` imports it.

`backend` hands each call to a part: `submit/`, `status/`, `wait`, `follow`, `cancel`, `list_jobs` or `prune`. They
read the scheduler's `queue` and the `record/`, over one `connection`.
"""

"""`max_running` holds across all the arrays of one call."""

from hypothesis import given
from hypothesis import strategies as st

from cerulean_async.schedulers.engine.record.format import Header, Record
from cerulean_async.schedulers.engine.submit.throttle import Throttle


def plan(jobs, max_running, max_array_size):
    """Each array's record and limits."""
    throttle, arrays = Throttle(jobs, max_running, max_array_size), []
    while jobs:
        limits = throttle.next_limits()
        record = Record(str(len(arrays)), Header(key="", fingerprint="", count=min(limits.max_jobs, jobs)))
        throttle.add(record)
        arrays.append((record, limits))
        jobs -= record.header.count
    return arrays


@given(jobs=st.integers(1, 300), max_running=st.integers(1, 40), max_array_size=st.integers(1, 100), order=st.randoms())
def test_no_more_run_at_once_than_allowed_in_whatever_order_the_arrays_end(jobs, max_running, max_array_size, order):
    unfinished = {record.tag: (record, limits) for record, limits in plan(jobs, max_running, max_array_size)}
    assert all(record.header.count <= max_array_size for record, _ in unfinished.values())

    while unfinished:
        started = {
            tag: min(record.header.count, limits.max_running or jobs)
            for tag, (record, limits) in unfinished.items()
            if not any(earlier.tag in unfinished for earlier in limits.earlier)
        }
        assert 0 < sum(started.values()) <= max_running
        del unfinished[order.choice(list(started))]


def test_jobs_that_fit_one_array_use_the_schedulers_own_throttle():
    [(record, limits)] = plan(100, 7, 1000)

    assert (record.header.count, limits.max_running, limits.earlier) == (100, 7, ())


def test_small_arrays_use_the_whole_limit_and_each_waits_for_two_others_at_most():
    arrays = plan(1000, 20, 10)

    assert sum(limits.max_running for _, limits in arrays if not limits.earlier) == 20
    assert max(len(limits.earlier) for _, limits in arrays) == 2

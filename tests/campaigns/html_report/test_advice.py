import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cerulean_async.campaigns import Resources
from cerulean_async.campaigns.html_report import advice
from cerulean_async.campaigns.html_report.data import Job
from cerulean_async.campaigns.html_report.measures import samples_of
from cerulean_async.jobs import Outcome

HOUR = 3600


def job(outcome="SUCCEEDED", task=1, **fields):
    return Job(task, "stage", "alpha", outcome=outcome, **{"time_reserved": HOUR} | fields)


def advise(*jobs, **options):
    return advice.advise(samples_of(jobs), **options)


@pytest.mark.parametrize(
    ("jobs", "seconds", "is_lower_bound"),
    [
        pytest.param([job(wall_time=600), job(wall_time=100, task=2)], 900, False, id="a quarter more, rounded up"),
        pytest.param([job(wall_time=3500)], 4500, False, id="close to the limit"),
        pytest.param([job(wall_time=1, time_reserved=20)], 20, False, id="rounding raises nothing"),
        pytest.param([job(wall_time=0, time_reserved=None)], 300, False, id="nothing asked"),
        pytest.param([job(wall_time=60), job("FAILED", 2, wall_time=1200)], 1500, False, id="a failure ran longer"),
        pytest.param([job(wall_time=60), job("TIMEOUT", 2)], 2 * HOUR, True, id="a time-out"),
        pytest.param([job("TIMEOUT", time_granted=2 * HOUR)], 4 * HOUR, True, id="given more than asked"),
        pytest.param([job("TIMEOUT", time_reserved=None, wall_time=600)], 1200, True, id="only the run time known"),
        pytest.param([job("TIMEOUT"), job(wall_time=60, time_reserved=4 * HOUR)], 4500, False, id="quick retry"),
        pytest.param([job("TIMEOUT"), job(time_reserved=4 * HOUR)], 4 * HOUR, False, id="unmeasured retry"),
        pytest.param([job(wall_time=60), job("TIMEOUT")], 2 * HOUR, True, id="a time-out in a rerun"),
        pytest.param([job("TIMEOUT"), job(None, time_reserved=4 * HOUR)], 2 * HOUR, True, id="retry under way"),
        pytest.param([job(wall_time=60), job("TIMEOUT", 2, time_reserved=None)], HOUR, True, id="unknown limit"),
        pytest.param([job("FAILED", wall_time=1)], HOUR, False, id="no success"),
        pytest.param([job("FAILED", wall_time=1, time_reserved=None)], None, False, id="no success, nothing asked"),
        pytest.param([job(wall_time=1), job(task=2), job(task=3)], HOUR, False, id="mostly unmeasured"),
        pytest.param([job(None)], None, False, id="under way"),
    ],
)
def test_the_time(jobs, seconds, is_lower_bound):
    suggestion = advise(*jobs).time
    assert (suggestion.value, suggestion.is_lower_bound) == (seconds, is_lower_bound)


def test_running_out_of_memory_counts_for_more_than_the_peak_that_was_sampled():
    advised = advise(
        job(memory=4096, peak_memory=100, wall_time=9), job("OUT_OF_MEMORY", 2, memory=4096, peak_memory=9)
    )
    assert advised.line == "resources: {mem: 8G, time: 5m}"
    assert "1 task ran out of memory" in advised.memory.reason
    assert not advised.time.is_lower_bound


@pytest.mark.parametrize(("asked", "busy", "advised"), [(8, 1.04, 1), (8, 3.5, 4), (8, 4.5, 8), (1, 0, 1), (2, 7, 2)])
def test_cpus_are_lowered_only_if_half_would_do(asked, busy, advised):
    assert advise(job(cpus=asked, wall_time=100, cpu_time=busy * 100)).cpus.value == advised


def test_cpus_are_kept_without_measurements_and_left_out_for_several_nodes():
    assert advise(job(cpus=8)).cpus.value == 8
    assert advise(job(cpus=8, wall_time=9, cpu_time=9), has_several_nodes=True).cpus.value is None


def test_it_says_when_few_tasks_set_the_advice():
    jobs = [job(task=task, wall_time=100) for task in range(30)]
    assert "95%" not in advise(*jobs).time.reason
    assert "5 min would do for 95%" in advise(*jobs, job(wall_time=3000)).time.reason


def test_it_warns_of_requeued_jobs():
    assert "requeuing" in advise(job(wall_time=5 * HOUR)).time.reason


limits = st.none() | st.integers(1, 2**31 - 1)
amounts = st.none() | st.floats(0, 1e10)
any_job = st.builds(
    job,
    st.sampled_from([None, *Outcome]),
    st.integers(1, 3),
    **dict.fromkeys(["time_reserved", "time_granted", "memory", "memory_granted", "cpus", "peak_memory"], limits),
    wall_time=st.none() | st.just(0) | st.floats(0.001, 1e10),
    cpu_time=amounts,
)


@given(st.lists(any_job, max_size=5))
def test_the_line_is_accepted_and_exceeds_every_limit_that_was_too_low(jobs):
    advised = advise(*jobs)
    resources = Resources(**yaml.safe_load(advised.line)["resources"]) if advised.line else Resources()
    seconds = resources.time.total_seconds() if resources.time else None
    assert (resources.cpus, resources.mem, seconds) == (advised.cpus.value, advised.memory.value, advised.time.value)
    for each in jobs:
        if each.outcome == "TIMEOUT" and (limit := each.time_granted or each.time_reserved):
            assert seconds >= min(limit + 1, 2**31 - 1)
        if each.outcome == "OUT_OF_MEMORY" and (limit := each.memory_granted or each.memory):
            assert resources.mem >= min(limit + 1, 2**31 - 1)

"""Which worker jobs are submitted, replaced and ended, at given times."""

import pytest

from cerulean_async.dask.plan import START_TIMEOUT, WorkerPlan


def names(jobs):
    return [job.name for job in jobs]


def arrive(plan, job, now, *, age=0, time_limit=None):
    job.seen_running_at, job.time_limit = now - age, time_limit
    plan.observe({job.name: age}, now)


def working(workers, *, per_job=1, now=0, **arrival):
    """A plan whose jobs were submitted at 0, and have arrived at `now`."""
    plan = WorkerPlan(per_job)
    plan.scale(workers, 0)
    for job in plan.take_submits(0):
        arrive(plan, job, now, **arrival)
    return plan


@pytest.mark.parametrize(("workers", "jobs"), [(0, 0), (1, 1), (4, 1), (5, 2)])
def test_workers_are_rounded_up_to_whole_jobs_which_are_submitted_once(workers, jobs):
    plan = WorkerPlan(4)
    plan.scale(workers, 0)
    assert [len(job.workers) for job in plan.take_submits(0)] == [4] * jobs
    assert plan.take_submits(1) == []


def test_scaling_down_ends_first_what_is_furthest_from_working():
    plan = WorkerPlan(1)
    plan.scale(4, 0)
    queued, running, connected, newer = plan.take_submits(0)
    running.seen_running_at = 1
    arrive(plan, connected, 1)
    arrive(plan, newer, 1)
    order = []
    for count in (3, 2, 1, 0):
        plan.scale(count, 2)
        order += [job for job in plan.leaving(2) if job not in order]
    assert order == [queued, running, newer, connected]


def test_job_is_dropped_only_with_all_of_its_workers_and_is_not_replaced():
    plan = working(4, per_job=2)
    for _ in range(2):
        plan.drop(["1-0", "2-0", "2-1"], 1)
    assert names(plan.leaving(1)) == ["2"]
    plan.remove(plan.jobs[1], 2)
    assert (names(plan.counted(3)), plan.take_submits(3)) == (["1"], [])


def test_successor_is_submitted_with_time_to_spare_and_takes_over_when_it_arrives():
    plan = working(1, now=300, age=10, time_limit=3600)
    leaves_at = 290 + 3600 - 60
    assert plan.take_submits(leaves_at - 661) == []
    (successor,) = plan.take_submits(leaves_at - 660)
    assert plan.leaving(leaves_at - 200) == []
    arrive(plan, successor, leaves_at - 100)
    assert names(plan.leaving(leaves_at - 100)) == ["1"]


def test_worker_leaves_before_its_limit_even_if_its_successor_is_late():
    plan = working(1, now=100_000, time_limit=60)
    assert plan.take_submits(100_029) == []
    assert names(plan.take_submits(100_030)) == ["2"]
    assert (plan.leaving(100_049), names(plan.leaving(100_050))) == ([], ["1"])


def test_worker_without_a_known_limit_stays():
    plan = working(1)
    assert (plan.take_submits(1e9), plan.leaving(1e9)) == ([], [])


def test_steady_worker_is_replaced_at_once_and_short_lived_ones_ever_later():
    plan, now, pauses = working(1), 100, []
    for _ in range(12):
        plan.remove(plan.jobs[0], ended := now)
        while not (due := plan.take_submits(now)):
            now += 1
        arrive(plan, *due, now)
        pauses.append(now - ended)
        assert not plan.is_hopeless
    assert pauses == [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


def test_new_cluster_is_hopeless_when_its_last_job_has_failed_and_submits_no_more_meanwhile():
    plan = WorkerPlan(1)
    plan.scale(2, 0)
    first, second = plan.take_submits(0)
    plan.remove(first, 1)
    assert (plan.is_hopeless, plan.take_submits(1000)) == (False, [])
    plan.remove(second, 1001)
    assert plan.is_hopeless


def test_one_bad_start_beside_a_good_one_is_tried_again():
    plan = WorkerPlan(1)
    plan.scale(2, 0)
    bad, good = plan.take_submits(0)
    plan.remove(bad, 1)
    arrive(plan, good, 5)
    assert names(plan.take_submits(5)) == ["3"]


def test_cluster_that_has_worked_is_hopeless_after_three_rounds_of_failures():
    plan, verdicts = working(2), []
    for now in (1000, 2000, 3000, 4000):
        for job in list(plan.jobs):
            plan.remove(job, now)
        verdicts.append(plan.is_hopeless)
        plan.take_submits(now + 500)
    assert verdicts == [False, False, False, True]


def test_only_a_job_that_runs_and_does_not_connect_is_overdue():
    plan = WorkerPlan(1)
    plan.scale(3, 0)
    _, silent, connected = plan.take_submits(0)
    silent.seen_running_at = 0
    arrive(plan, connected, 0)
    assert [job for job in plan.jobs if job.is_overdue(START_TIMEOUT)] == []
    assert [job for job in plan.jobs if job.is_overdue(START_TIMEOUT + 1)] == [silent]

"""What a job has used, from the figures of its runs. A figure that may miss much of the job is `None`."""

import math
from collections.abc import Iterable, Sequence

from cerulean_async.jobs import JobUsage, Outcome
from cerulean_async.schedulers.engine.record import Ending, Events, Run

_COVERED = 0.85  # A figure stands if it covers at least this share of the run.
_LONG_RUN = 20  # From then on, samples are a twentieth of the time apart at most, and any growth is noted.
_NOISE = 0.1  # A sample also counts the wrapper's helpers, which nobody waits for.


def usage_of(events: Events, ended_at: int | None, accounted_cpu_time: float | None = None) -> JobUsage | None:
    """The usage of a job that has ended. `ended_at` is the scheduler's time for that, if it gave one."""
    runs = events.measured_runs
    if not runs:
        return None
    walls = [_wall_time(run, ended_at if run is runs[-1] else None) for run in runs]
    cpu_time = _total(map(_cpu_time, runs, walls))
    if needs_accounts(events):
        cpu_time = events.accounted_cpu_time if accounted_cpu_time is None else accounted_cpu_time
    reserved = _total(run.cpus and wall and run.cpus * wall for run, wall in zip(runs, walls, strict=True))
    return JobUsage(
        cpu_time=cpu_time,
        wall_time=_total(walls),
        peak_memory=_peak_memory(runs, walls),
        cpu_efficiency=round(cpu_time / reserved, 3) if cpu_time is not None and reserved else None,
    )


def usage_without_events(ending: Ending, ended_at: int | None) -> JobUsage | None:
    """The usage of a job whose own figures were lost with its scratch folder. Only its time is known."""
    if not ending.started_at or not ended_at or ending.outcome is Outcome.START_FAILURE:
        return None
    return JobUsage(
        cpu_time=None, wall_time=max(ended_at - ending.started_at, 0), peak_memory=None, cpu_efficiency=None
    )


def needs_accounts(events: Events) -> bool:
    """Whether only the scheduler's accounts can know the CPU time."""
    return any(run.is_spread for run in events.measured_runs)


def _wall_time(run: Run, ended_at: int | None) -> float | None:
    if run.at_end:
        return run.at_end.wall_time
    end = run.ended_at or ended_at
    if not end or end < run.started_at:
        return None
    return max(end - run.started_at, run.last_sample.wall_time if run.last_sample else 0)


def _cpu_time(run: Run, wall_time: float | None) -> float | None:
    sampled = run.last_sample.cpu_time if run.last_sample else None
    counted = run.at_end.cpu_time if run.at_end else None
    # The kernel's sum may be missing, or lack processes that were not waited for, as when a shell is killed.
    if counted is None or counted < (sampled or 0) - _NOISE:
        counted = sampled if _is_covered(run, wall_time) else None
    if counted is None:
        return None
    seconds = counted + run.orphans_cpu_time
    return seconds if seconds >= _COVERED * (seconds + run.doubtful_cpu_time) else None


def _peak_memory(runs: Sequence[Run], walls: Sequence[float | None]) -> int | None:
    for run, wall_time in zip(runs, walls, strict=True):
        is_out_of_sight = run.nodes > 1 or (run.starts_steps and not run.saw_steps)
        if is_out_of_sight or not (run.at_end or _is_covered(run, wall_time)):
            return None
    return math.ceil(max(run.peak_kib for run in runs) / 1024) or None


def _is_covered(run: Run, wall_time: float | None) -> bool:
    """Whether the last sample on record can stand for the whole run."""
    if not run.last_sample or not wall_time:
        return False
    return wall_time >= _LONG_RUN or run.last_sample.wall_time >= _COVERED * wall_time


def _total(values: Iterable[float | None]) -> float | None:
    total = 0.0
    for value in values:
        if value is None:
            return None
        total += value
    return round(total, 2)

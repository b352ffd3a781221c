"""The content of the page's sections, as plain values and charts for the template."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

import attrs

from cerulean_async.campaigns.html_report import activity, advice, colours
from cerulean_async.campaigns.html_report.charts import timeline, usage
from cerulean_async.campaigns.html_report.data import CampaignData, Job, StageData
from cerulean_async.campaigns.html_report.measures import CPUS, MEMORY, TIME, Measure, samples_of
from cerulean_async.campaigns.reports import TaskState
from cerulean_async.jobs import Outcome


@attrs.frozen(kw_only=True)
class Timeline:
    cluster: str
    chart: str | None
    has_bars: bool
    legend: dict[str, str]
    """The name of each colour."""
    jobs: int
    under_way: int
    failed: int
    cancelled: int
    not_drawn: int
    median_wait: float | None


def timelines(
    data: CampaignData,
    spans: Sequence[activity.Span],
    periods: Sequence[activity.Period],
    stage_colours: Mapping[str, str],
) -> list[Timeline]:
    jobs_of, spans_of = defaultdict(list), defaultdict(list)
    for job in data.jobs:
        jobs_of[job.cluster].append(job)
    for span in spans:
        spans_of[span.job.cluster].append(span)
    found = []
    for index, (cluster, jobs) in enumerate(sorted(jobs_of.items())):
        own = spans_of[cluster]
        stages = {span.job.stage for span in own if span.job.started_at is not None}
        legend = {colour: stage for stage, colour in stage_colours.items() if stage in stages}
        if stages - stage_colours.keys():
            legend[colours.OTHER_STAGES] = "other stages"
        waits = [span.start - span.first for span in own if span.job.submitted_at and span.job.started_at]
        found.append(
            Timeline(
                cluster=cluster,
                chart=timeline.draw(f"cluster{index}", own, periods, stage_colours) if own else None,
                has_bars=len(own) <= timeline.MOST_BARS,
                legend=legend,
                jobs=len(jobs),
                under_way=sum(job.outcome is None for job in jobs),
                failed=sum(job.has_failed for job in jobs),
                cancelled=sum(job.outcome == Outcome.CANCELLED for job in jobs),
                not_drawn=len(jobs) - len(own),
                median_wait=median(waits) if waits else None,
            )
        )
    return found


@attrs.frozen(kw_only=True)
class Panel:
    """One resource of one stage."""

    measure: Measure
    chart: str | None
    median: float | None
    most: float | None
    unmeasured: int
    suggestion: advice.Suggestion


@attrs.frozen(kw_only=True)
class StageResources:
    stage: StageData
    ended: int
    """How many of its jobs have run and ended."""
    unfinished: int
    """How many of its tasks have no successful job."""
    line: str | None
    panels: list[Panel]


def stage_resources(index: int, stage: StageData) -> StageResources:
    by_measure = samples_of(stage.jobs)
    advised = advice.advise(by_measure, has_several_nodes=any(job.has_several_nodes for job in stage.jobs))
    suggestions = {TIME: advised.time, MEMORY: advised.memory, CPUS: advised.cpus}
    panels = []
    for position, (measure, suggestion) in enumerate(suggestions.items()):
        samples = by_measure[measure]
        used = [each.used for each in samples if each.used is not None]
        panels.append(
            Panel(
                measure=measure,
                chart=usage.draw(f"usage{index}-{position}", measure, samples, suggestion.value),
                median=median(used) if used else None,
                most=max(used, default=None),
                unmeasured=len(samples) - len(used),
                suggestion=suggestion,
            )
        )
    ran = (TaskState.FETCHING, TaskState.STALE)
    return StageResources(
        stage=stage,
        ended=len(by_measure[TIME]),
        unfinished=stage.status.total - stage.status.done - sum(stage.status.counts[state] for state in ran),
        line=advised.line,
        panels=panels,
    )


@attrs.frozen(kw_only=True)
class Ending:
    """The jobs that ended with one outcome other than success."""

    outcome: str
    jobs: int
    stages: list[str]
    recovered: int
    """How many were followed by a job of the same task that succeeded."""
    reserved_cpu_time: float | None
    unmeasured: int


def endings(jobs: Sequence[Job]) -> list[Ending]:
    last_success = {job.task: job.attempt for job in jobs if job.outcome == Outcome.SUCCEEDED}
    groups = defaultdict(list)
    for job in jobs:
        if job.outcome and job.outcome != Outcome.SUCCEEDED:
            groups[job.outcome].append(job)
    found = []
    for outcome, group in groups.items():
        costs = [job.wall_time * job.cpus for job in group if job.wall_time is not None and job.cpus]
        found.append(
            Ending(
                outcome=outcome,
                jobs=len(group),
                stages=[stage for stage, _ in Counter(job.stage for job in group).most_common()],
                recovered=sum(last_success.get(job.task, 0) > job.attempt for job in group),
                reserved_cpu_time=sum(costs) if costs else None,
                unmeasured=sum(not job.never_ran for job in group) - len(costs),
            )
        )
    return sorted(found, key=lambda ending: -ending.jobs)


def cpu_efficiency(jobs: Sequence[Job]) -> float | None:
    """Return the share of the reserved CPU time that was used, by the jobs for which both are known."""
    used = reserved = 0.0
    for job in jobs:
        if job.outcome and job.cpu_time is not None and job.wall_time and job.cpus:
            used += job.cpu_time
            reserved += job.wall_time * job.cpus
    return used / reserved if reserved else None

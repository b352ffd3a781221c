"""Fill `page.html`. Every value is made printable and escaped, unless the template marks it as safe."""

import re
import shlex
from collections import Counter
from importlib import resources

import jinja2

from cerulean_async.campaigns import reports, values
from cerulean_async.campaigns.html_report import activity, colours, sections, wording
from cerulean_async.campaigns.html_report.charts import stage_graph
from cerulean_async.campaigns.html_report.data import CampaignData
from cerulean_async.text import counted, printable

_LONGEST_TEXT = 2000
_COMMAND = re.compile(r"`((?:campaign|--rerun) [^`]*)`")


def render(data: CampaignData, title: str) -> str:
    status = data.status
    # Without a run, nobody knows whether the jobs that were last seen under way still are.
    until = max(activity.last_known(data.jobs), data.read_at if status.owner else 0)
    spans = activity.spans(data.jobs, until)
    periods = activity.periods(spans)
    stage_colours = colours.of_stages(data.stages)
    counts = sum((stage.counts for stage in status.stages), Counter[reports.TaskState]())
    return _template().render(
        title=title,
        data=data,
        status=status,
        verdict_parts=_COMMAND.split(reports.describe_status(status)),
        tone=_tone(status),
        counts=counts,
        done=sum(stage.done for stage in status.stages),
        under_way=sum(job.outcome is None for job in data.jobs),
        repeats=sum(job.attempt > 1 for job in data.jobs),
        former_jobs=sum(not job.is_current for job in data.jobs),
        efficiency=sections.cpu_efficiency(data.jobs),
        periods=periods,
        stage_colours=stage_colours,
        graph=stage_graph.draw(data.stages, stage_colours) if data.stages else None,
        legend=stage_graph.legend(data.stages),
        timelines=sections.timelines(data, spans, periods, stage_colours),
        endings=sections.endings(data.jobs),
        resources=[sections.stage_resources(index, stage) for index, stage in enumerate(data.stages)],
        css=_source("page.css"),
    )


def _tone(status: reports.Status) -> str:
    if status.succeeded:
        return "open" if status.maybe_stale else "good"
    return "bad" if status.failures or status.stopped else "open"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {"colours": colours, "describe_counts": reports.describe_counts}
    environment.filters |= {
        "count": "{:,}".format,
        "counted": counted,
        "hours": wording.hours,
        "duration": wording.duration,
        "memory": wording.memory,
        "moment": wording.moment,
        "outcome": wording.outcome,
        "share": wording.share,
        "as_text": values.as_text,
        "shell_word": shlex.quote,
    }
    return environment.from_string(_source("page.html"))


def _source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _as_text(value: object) -> object:
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return printable(value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}…")

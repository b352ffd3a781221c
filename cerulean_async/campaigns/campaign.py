"""The campaign, as Python callers hold it."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any, Literal, Self

import attrs

from cerulean_async.campaigns import campaign_file, connecting, export
from cerulean_async.campaigns.config import converters, keys
from cerulean_async.campaigns.model import Cluster, Properties, Stage, to_clusters, to_properties, to_stages
from cerulean_async.campaigns.plan.order import upstream_stages
from cerulean_async.campaigns.plan.stages import StagePlan, plan_stage, reaches_log_level
from cerulean_async.campaigns.plan.transfers import path_parts
from cerulean_async.campaigns.preview import preview_campaign
from cerulean_async.campaigns.reports import AlreadyDone, Event, StagePreview, Status, Task
from cerulean_async.campaigns.run import campaign_run, cancelling
from cerulean_async.campaigns.run.event_queue import EventQueue
from cerulean_async.campaigns.state import paths, status, task_table
from cerulean_async.campaigns.state.beginning import RunChoices
from cerulean_async.campaigns.values import Params, comparable_text
from cerulean_async.concurrency import wait_shielded
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.spelling import suggestion
from cerulean_async.log import campaign_log


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path)).absolute()


@attrs.frozen(field_transformer=keys.name_fields_in_errors)
class Campaign:
    """Stages that run over one or more clusters, and can be stopped and resumed at any moment.

    All that it knows is in the SQLite file `state_file`. Relative local paths start at `directory`.
    `connect_options` go to `connect` for every cluster: `prompt` and `passphrase`, for example.
    """

    stages: tuple[Stage, ...] = attrs.field(converter=to_stages)
    state_file: Path = attrs.field(converter=_absolute, kw_only=True)
    clusters: dict[str, Cluster] = attrs.field(default="direct", converter=to_clusters, kw_only=True)
    properties: Properties = attrs.field(factory=Properties, converter=to_properties, kw_only=True)
    directory: Path = attrs.field(factory=Path.cwd, converter=_absolute, kw_only=True)
    connect_options: dict[str, Any] = attrs.field(factory=dict, kw_only=True, repr=False)
    _source: Path | None = attrs.field(default=None, kw_only=True, repr=False, alias="_source")

    def __attrs_post_init__(self) -> None:
        """Refuse a wrong cluster, or a stage that names an unknown one, before anything is run."""
        for name, cluster in self.clusters.items():
            with keys.errors_under(f"{self._source}: clusters.{name}" if self._source else f"clusters.{name}"):
                connecting.scheduler_for(cluster, {})
        plan_stages(self, self._source)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, on: Cluster | str = "direct", **connect_options: Any) -> Self:
        """Read a campaign file. `on` is where it runs if it names no clusters.

        Among `connect_options`, `prefix`, `ssh_config` and `state_directory` serve the clusters that give none.
        """
        path = Path(path)
        directory = path.absolute().parent
        stages, properties, clusters = campaign_file.read_campaign_file(path)
        base = directory if clusters else Path.cwd()
        if not clusters:
            clusters = to_clusters(on)
            # `on` is checked here, as the constructor would blame a mistake in it on the file.
            connecting.scheduler_for(next(iter(clusters.values())), {})
        defaults = {key: connect_options.pop(key, None) for key in ("prefix", "ssh_config", "state_directory")}
        return cls(
            stages,
            clusters={name: campaign_file.with_defaults(cluster, defaults, base) for name, cluster in clusters.items()},
            state_file=paths.state_file_for(path),
            properties=properties,
            directory=directory,
            connect_options=connect_options,
            _source=path,
        )

    async def run(
        self,
        *,
        already_done: AlreadyDone | None = None,
        retry_failed: bool = False,
        rerun: str | Iterable[str] = (),
        rerun_params: Params | None = None,
    ) -> Status:
        """Do what is neither done nor under way, and wait for it all. Failed tasks are a result, not an error.

        `already_done` is awaited for each task when it has what it needs, and a true answer skips the task.
        `rerun` names stages whose tasks run again: all of them, or those that have the `rerun_params`.
        Cancelling this call detaches: the jobs go on, and the next run picks them up.
        """
        choices = self._choices(retry_failed, rerun, rerun_params)
        plans = plan_stages(self, self._source)

        def log(event: Event) -> None:
            if reaches_log_level(plans, event):
                campaign_log.log(event.level, "%s", event)

        async with _in_own_task(self._new_run(already_done, log, _no_wait).run(choices)) as running:
            return await asyncio.shield(running)

    async def events(
        self,
        *,
        already_done: AlreadyDone | None = None,
        retry_failed: bool = False,
        rerun: str | Iterable[str] = (),
        rerun_params: Params | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Run the campaign as `run` does, and yield what happens. Closing the iterator detaches.

        While thousands of events are unread, no further tasks are started.
        """
        choices = self._choices(retry_failed, rerun, rerun_params)
        events = EventQueue()
        async with _in_own_task(self._new_run(already_done, events.put, events.wait_for_room).run(choices)) as running:
            running.add_done_callback(lambda _: events.close())
            while event := await events.get():
                yield event
        running.result()

    async def preview(
        self, *, retry_failed: bool = False, rerun: str | Iterable[str] = (), rerun_params: Params | None = None
    ) -> list[StagePreview]:
        """Check the campaign, and return what `run` would do in each stage. It asks no cluster, and writes nothing."""
        choices = self._choices(retry_failed, rerun, rerun_params)
        plans = plan_stages(self, self._source)
        return await asyncio.to_thread(preview_campaign, self.state_file, plans, self.clusters, choices)

    async def status(self) -> Status:
        """Read how things stood when a run last looked. It asks no cluster, and works beside a run."""
        return await asyncio.to_thread(status.read_status, self.state_file)

    async def tasks(self) -> list[Task]:
        """Read every task, in order."""
        rows = await asyncio.to_thread(status.read_current, self.state_file, task_table.all_rows)
        return await asyncio.to_thread(list, map(task_table.to_task, rows))

    async def export(
        self, path: str | os.PathLike[str], *, format: Literal["csv", "json"] | None = None, totals: bool = False
    ) -> None:
        """Write a row for each task, or with `totals` the usage of each stage on each cluster.

        The format is CSV, unless `format` or the ending `.json` says otherwise.
        """
        if format not in (None, "csv", "json"):
            raise InvalidInputError("format", f"must be 'csv' or 'json', not {format!r}")
        as_json = format == "json" or (format is None and Path(path).suffix.lower() == ".json")
        await asyncio.to_thread(export.save_table, self.state_file, self._source, _absolute(path), as_json, totals)

    async def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page on what was run and what it cost. It needs `cerulean-async[report]`."""
        await asyncio.to_thread(export.save_report, self.state_file, self._source, _absolute(path))

    async def cancel(self) -> Status:
        """End the campaign's jobs, and any run of it, in this process or another."""
        async with _in_own_task(cancelling.cancel_campaign(self.state_file, self.connect_options)) as task:
            return await asyncio.shield(task)

    def _choices(self, retry_failed: bool, rerun: str | Iterable[str], rerun_params: Params | None) -> RunChoices:
        names = [stage.name for stage in self.stages]
        with keys.errors_under("rerun"):
            for name in (stages := converters.nonblank_texts(rerun)):
                if name not in names:
                    raise ValueError(f"there is no stage {name!r}; {suggestion(name, names)}")
        with keys.errors_under("rerun_params"):
            params = keys.mapping(rerun_params or {})
            if params and not stages:
                raise ValueError("needs rerun, which names the stage")
            return RunChoices(retry_failed, stages, {name: comparable_text(value) for name, value in params.items()})

    def _new_run(
        self,
        already_done: AlreadyDone | None,
        emit: Callable[[Event], None],
        wait_for_reader: Callable[[], Awaitable[None]],
    ) -> campaign_run.CampaignRun:
        name = (self._source or self.state_file).stem
        plans = plan_stages(self, self._source)
        return campaign_run.CampaignRun(
            name, plans, self.clusters, self.state_file, self.connect_options, already_done, emit, wait_for_reader
        )


def plan_stages(campaign: Campaign, source: Path | None = None) -> list[StagePlan]:
    """Give each stage what it inherits. `source` is the file that the campaign was read from, for errors to name."""
    key = f"{source}: jobs" if source else "stages"
    upstream_names = upstream_stages(campaign.stages, key)
    plans = []
    for index, stage in enumerate(campaign.stages):
        label = f"{key}[{index}]"
        for place, name in enumerate(stage.inputs):
            if campaign.state_file.is_relative_to(Path(*path_parts(campaign.directory, name))):
                problem = "holds the campaign's database, which changes all the time; name the files that count"
                raise InvalidInputError(f"{label}.inputs[{place}]", problem)
        upstream = tuple(other for other in campaign.stages if other.name in upstream_names[stage.name])
        plans.append(plan_stage(stage, upstream, campaign.properties, campaign.clusters, campaign.directory, label))
    return plans


async def _no_wait() -> None:
    pass


@contextlib.asynccontextmanager
async def _in_own_task(work: Coroutine[Any, Any, Status]) -> AsyncIterator[asyncio.Task[Status]]:
    """Run the work in a task. Leaving the block cancels it once, and waits for it.

    In the caller's own task, a cancelled anyio scope would also cancel each step of the work's clean-up.
    """
    task = asyncio.create_task(work, name="cerulean:campaign")
    try:
        yield task
    finally:
        task.cancel()
        await wait_shielded(task)

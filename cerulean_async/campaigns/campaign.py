"""The campaign, as Python callers hold it."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Any, Self

import anyio
import attrs

from cerulean_async.campaigns import database, queries
from cerulean_async.campaigns.documents import read_document
from cerulean_async.campaigns.model import Cluster, Properties, Stage, to_clusters, to_properties, to_stages
from cerulean_async.campaigns.planning import StagePlan, plan_stage
from cerulean_async.campaigns.reports import Event, Status, Task
from cerulean_async.campaigns.runner import Runner, is_shown
from cerulean_async.campaigns.session import cancel_campaign
from cerulean_async.campaigns.settings import check_keys, named, under
from cerulean_async.campaigns.site import scheduler_for
from cerulean_async.campaigns.stage_run import AlreadyDone
from cerulean_async.errors import InvalidInputError

_log = logging.getLogger(__package__)


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path)).absolute()


@attrs.frozen(field_transformer=named)
class Campaign:
    """Stages that run in order over one or more clusters, and can be stopped and resumed at any moment.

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
        for name, cluster in self.clusters.items():
            with under(self._label(f"clusters.{name}")):
                scheduler_for(cluster, {})
        self._plans()

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, on: Cluster | str = "direct", **connect_options: Any) -> Self:
        """Read a campaign file. `on` is where it runs if it names no clusters.

        Among `connect_options`, `prefix`, `ssh_config` and `state_directory` serve the clusters that give none.
        """
        path = Path(path)
        document = read_document(path)
        with under(str(path), ": "):
            if isinstance(document, dict):  # Keys that start with x- are a place for YAML anchors.
                document = {k: v for k, v in document.items() if v is not None and not k.startswith("x-")}
            keys = check_keys(document, ("jobs", "clusters", "properties"))
            if "jobs" not in keys:
                raise InvalidInputError("jobs", "is required")
            with under("jobs"):
                stages = to_stages(keys["jobs"])
            with under("properties"):
                properties = to_properties(keys.get("properties", {}))
            with under("clusters"):
                clusters = to_clusters(keys["clusters"]) if "clusters" in keys else {}
        if not clusters:  # A mistake in `on` is not the file's.
            clusters = to_clusters(on)
            scheduler_for(next(iter(clusters.values())), {})
        directory = path.absolute().parent
        defaults = {key: connect_options.pop(key, None) for key in ("prefix", "ssh_config", "state_directory")}
        base = directory if "clusters" in keys else Path.cwd()
        clusters = {name: _completed(cluster, defaults, base) for name, cluster in clusters.items()}
        return cls(
            stages,
            state_file=database.state_file_for(path),
            clusters=clusters,
            properties=properties,
            directory=directory,
            connect_options=connect_options,
            _source=path,
        )

    async def run(self, *, already_done: AlreadyDone | None = None, retry_failed: bool = False) -> Status:
        """Do what is neither done nor under way, and wait for it all. Failed tasks are a result, not an error.

        `already_done` is awaited for each waiting task when its stage starts, and a true answer skips the task.
        Cancelling this call detaches: the jobs go on, and the next run picks them up.
        """
        plans = self._plans()

        def log(event: Event) -> None:
            if is_shown(event, plans):
                _log.log(event.level, "%s", event)

        async with _in_own_task(self._runner(log, already_done).run(retry_failed)) as running:
            return await asyncio.shield(running)

    async def events(
        self, *, already_done: AlreadyDone | None = None, retry_failed: bool = False
    ) -> AsyncGenerator[Event, None]:
        """Run the campaign as `run` does, and yield what happens. Closing the iterator detaches."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        async with _in_own_task(self._runner(events.put_nowait, already_done).run(retry_failed)) as running:
            running.add_done_callback(lambda _: events.put_nowait(None))
            while event := await events.get():
                yield event
        running.result()

    async def status(self) -> Status:
        """Read how things stood when a run last looked. It asks no cluster, and works beside a run."""
        return await asyncio.to_thread(queries.read_status, self.state_file)

    async def tasks(self) -> list[Task]:
        """Read every task, in order."""
        rows = await asyncio.to_thread(database.read, self.state_file, queries.task_rows)
        return await asyncio.to_thread(list, map(queries.to_task, rows))

    async def cancel(self) -> Status:
        """End the campaign's jobs, and any run of it, in this process or another."""
        async with _in_own_task(cancel_campaign(self.state_file, self.connect_options)) as cancelling:
            return await asyncio.shield(cancelling)

    def _runner(self, listener: Callable[[Event], None], already_done: AlreadyDone | None) -> Runner:
        name = (self._source or self.state_file).stem
        return Runner(name, self._plans(), self.clusters, self.state_file, listener, already_done, self.connect_options)

    def _plans(self) -> list[StagePlan]:
        key = "jobs" if self._source else "stages"
        return [
            plan_stage(stage, self.properties, self.clusters, self.directory, self._label(f"{key}[{index}]"))
            for index, stage in enumerate(self.stages)
        ]

    def _label(self, key: str) -> str:
        return f"{self._source}: {key}" if self._source else key


@contextlib.asynccontextmanager
async def _in_own_task(work: Coroutine[Any, Any, Status]) -> AsyncIterator[asyncio.Task[Status]]:
    """Leaving the block cancels the work once, and waits. An anyio scope would cancel each step of its clean-up too."""
    task = asyncio.create_task(work, name="cerulean:campaign")
    try:
        yield task
    finally:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task])


def _completed(cluster: Cluster, defaults: dict[str, Any], base: Path) -> Cluster:
    """Make a cluster's settings whole, so that they reach it from any folder once they are in the database."""
    given = {key: value for key, value in defaults.items() if value and not getattr(cluster, key)}
    if config := cluster.ssh_config or given.get("ssh_config"):
        given["ssh_config"] = (base if cluster.ssh_config else Path.cwd()) / os.path.expanduser(config)
    return attrs.evolve(cluster, **given)

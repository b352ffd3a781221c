"""The blocking counterpart of `Campaign`."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from cerulean_async.blocking.wrapping import Wrapper, call, iterate, method, with_async_prompt, wrap_as
from cerulean_async.campaigns import Campaign as AsyncCampaign
from cerulean_async.campaigns import Cluster, Event, Properties, Stage, Status, Task


class Campaign(Wrapper[AsyncCampaign]):
    """`cerulean_async.campaigns.Campaign` with calls that block. `prompt` and `already_done` are plain functions."""

    def __init__(
        self,
        stages: Iterable[Stage],
        *,
        state_file: str | os.PathLike[str],
        clusters: Mapping[str, Cluster | str] | Cluster | str = "direct",
        properties: Properties | None = None,
        directory: str | os.PathLike[str] | None = None,
        connect_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._inner = AsyncCampaign(
            stages,
            state_file=state_file,
            clusters=clusters,
            properties=Properties() if properties is None else properties,
            directory=Path.cwd() if directory is None else directory,
            connect_options=with_async_prompt(connect_options or {}),
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, on: Cluster | str = "direct", **connect_options: Any) -> Self:
        """Read a campaign file. `on` is where it runs if it names no clusters."""
        return wrap_as(cls, AsyncCampaign.load(path, on=on, **with_async_prompt(connect_options)))

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self._inner.stages

    @property
    def state_file(self) -> Path:
        return self._inner.state_file

    @property
    def clusters(self) -> dict[str, Cluster]:
        return self._inner.clusters

    @property
    def properties(self) -> Properties:
        return self._inner.properties

    @property
    def directory(self) -> Path:
        return self._inner.directory

    @property
    def connect_options(self) -> dict[str, Any]:
        return self._inner.connect_options

    preview = method(AsyncCampaign.preview)
    status = method(AsyncCampaign.status)
    tasks = method(AsyncCampaign.tasks)
    export = method(AsyncCampaign.export)
    report = method(AsyncCampaign.report)
    cancel = method(AsyncCampaign.cancel)

    # The rest are written out, as `already_done` has another type than the async one.

    def run(
        self,
        *,
        already_done: Callable[[Task], bool] | None = None,
        retry_failed: bool = False,
        rerun: str | Iterable[str] = (),
        rerun_params: Mapping[str, Any] | None = None,
    ) -> Status:
        """Do what is neither done nor under way, and wait for it all. Ctrl-C detaches: the jobs go on."""
        choices: dict[str, Any] = {"retry_failed": retry_failed, "rerun": rerun, "rerun_params": rerun_params}
        return call(self._inner.run, already_done=already_done, **choices)

    def events(
        self,
        *,
        already_done: Callable[[Task], bool] | None = None,
        retry_failed: bool = False,
        rerun: str | Iterable[str] = (),
        rerun_params: Mapping[str, Any] | None = None,
    ) -> Generator[Event, None, None]:
        """Run the campaign as `run` does, and yield what happens. Leaving the loop detaches."""
        choices: dict[str, Any] = {"retry_failed": retry_failed, "rerun": rerun, "rerun_params": rerun_params}
        return iterate(self._inner.events, already_done=already_done, **choices)

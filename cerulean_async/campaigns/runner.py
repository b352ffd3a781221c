"""Run a campaign: check all of it, then take its stages in order."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from cerulean_async.campaigns import notifications, queries, store
from cerulean_async.campaigns.database import cancel_request
from cerulean_async.campaigns.descriptions import describe, overridden
from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.ledger import RETRY_HINT, Ledger
from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.parameters import parameter_files
from cerulean_async.campaigns.planning import StagePlan, Tasks, expand, expand_all
from cerulean_async.campaigns.reports import Event, Status, tally
from cerulean_async.campaigns.retries import Needs
from cerulean_async.campaigns.session import Session
from cerulean_async.campaigns.settings import under
from cerulean_async.campaigns.site import scheduler_for
from cerulean_async.campaigns.stage_run import CANCELLED, AlreadyDone, StageRun
from cerulean_async.campaigns.transfers import signature
from cerulean_async.campaigns.values import decode
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.spec import snapshot

# The campaign file's name for each field of a job that a scheduler may be unable to honour.
_KEYS = {
    "queue_name": "partition",
    "time_reserved": "time",
    "memory": "mem",
    "num_nodes": "nodes",
    "cpus_per_process": "cpus",
    "gpus_per_node": "gpus",
}


def is_shown(event: Event, plans: list[StagePlan]) -> bool:
    """Whether the event reaches the `log_level` of its stage, or of any stage if it has none."""
    levels = [plan.properties.log_level for plan in plans if event.stage in (None, plan.name)]
    return any(event.level >= logging.getLevelNamesMapping()[level] for level in levels)


def checked_tasks(plans: list[StagePlan]) -> dict[str, Tasks]:
    """Return the tasks of every stage whose inputs exist, or raise the first mistake. This blocks."""
    tasks = {}
    for plan, expanded in expand_all(plans):
        with under(f"{plan.label}.properties"):
            notifications.addresses(plan.properties)
        if expanded:
            _check_requests(plan, expanded)
            tasks[plan.name] = expanded
    return tasks


def _check_requests(plan: StagePlan, tasks: Tasks) -> None:
    params, stage = decode(next(iter(tasks.values()))), plan.stage
    for name, cluster in plan.clusters.items():
        scheduler = scheduler_for(cluster, {})
        for resources in [stage.resources, *(overridden(stage.resources, c.resources) for c in stage.special_cases)]:
            try:
                for field in snapshot(describe(plan, cluster, params, resources, Needs())).set_fields:
                    if not scheduler.supports(field):
                        raise InvalidInputError(field, "its scheduler has no such thing; set it only where there is")
            except InvalidInputError as error:
                key = _KEYS.get(error.field, error.field)
                raise InvalidInputError(f"{plan.label}: {key}, on cluster {name}", error.problem) from None


@attrs.define
class Runner:
    name: str
    plans: list[StagePlan]
    clusters: dict[str, Cluster]
    state_file: Path
    emit: Callable[[Event], None]
    already_done: AlreadyDone | None
    options: Mapping[str, Any]
    _cancel: asyncio.Event = attrs.field(init=False, factory=asyncio.Event)
    _inputs: dict[str, list[str]] = attrs.field(init=False, factory=dict)

    async def run(self, retry: bool) -> Status:
        options = {"poll_interval": min(plan.properties.poll_interval for plan in self.plans), **self.options}
        async with contextlib.AsyncExitStack() as stack:
            self._inputs = {plan.name: await _signatures(plan) for plan in self.plans}
            tasks = await asyncio.to_thread(checked_tasks, self.plans)
            session = await stack.enter_async_context(Session.opened(self.state_file, options, self.emit))
            session.clusters |= self.clusters
            await session.database.call(store.begin_run, self.plans, self.clusters)
            if retry:
                await session.database.call(store.reset_failed, [plan.name for plan in self.plans])
            await self._warn(deferred=[plan for plan in self.plans if plan.name not in tasks])
            for name in await session.database.call(store.stages_left_behind):
                message = f"{name} has left the campaign with jobs under way; cancelling the campaign ends them"
                self.emit(Event("warning", message))
            for name in list(tasks):
                await session.database.call(store.sync_stage, name, tasks.pop(name))
            stack.push_async_callback((helpers := OwnedTasks()).aclose)
            helpers.start(self._watch_for_cancel())
            for plan in self.plans:
                if await self._starved(session, plan) or not await self._run_stage(session, plan):
                    break
            return await session.status()

    async def _warn(self, deferred: list[StagePlan]) -> None:
        for plan in self.plans:
            warnings = await notifications.check(notifications.addresses(plan.properties))
            if plan in deferred:
                self._inputs.pop(plan.name)
            for warning in [*warnings, *await asyncio.to_thread(plan.warnings)]:
                self.emit(Event("warning", warning, plan.name))

    async def _watch_for_cancel(self) -> None:
        while not await asyncio.to_thread(cancel_request(self.state_file).exists):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        self._cancel.set()

    async def _starved(self, session: Session, plan: StagePlan) -> bool:
        """Stop if the stage lacks an input that a failed task may owe it, which is no mistake in the campaign."""
        if not (missing := await asyncio.to_thread(plan.missing_inputs)):
            return False
        earlier = (await session.status()).stages[: self.plans.index(plan)]
        if all(stage.done == stage.total for stage in earlier):
            return False
        reason = f"{plan.name} needs {missing[0]}, which the stages before it did not write. {RETRY_HINT}"
        await session.database.call(store.set_stopped, reason)
        self.emit(Event("stopped", f"stopped: {reason}", plan.name))
        await self._notify(plan, f"{self.name} stopped", reason)
        return True

    async def _run_stage(self, session: Session, plan: StagePlan) -> bool:
        """Return whether the campaign goes on."""
        ledger = Ledger(plan, session.database, self.emit)
        try:
            if self._inputs.get(plan.name) != await _signatures(plan):  # An earlier stage has written them.
                await session.database.call(store.sync_stage, plan.name, await asyncio.to_thread(expand, plan))
            worked = await StageRun(ledger, session.site, self.already_done, self._cancel).run()
        except Exception as error:
            with contextlib.suppress(CampaignStateError):  # The database may be what has failed.
                await session.database.call(store.set_stopped, str(error))
            await self._notify(plan, f"{self.name} stopped", f"{plan.name}: {error}")
            raise
        if stopped := ledger.stopped or ledger.in_doubt:
            await session.database.call(store.set_stopped, stopped)
        if ledger.stopped:
            await session.cancel(None if ledger.stopped == CANCELLED else plan.name)
        counts = tally((await session.database.call(queries.stage_status, plan.name)).counts)
        if stopped:
            self.emit(Event("stopped", f"stopped: {stopped}", plan.name))
            await self._notify(plan, f"{self.name} stopped", f"{plan.name}: {counts}. Stopped: {stopped}")
        elif worked:
            self.emit(Event("stage_ended", counts, plan.name))
            await self._notify(plan, f"{self.name}: {plan.name} ended", f"{plan.name}: {counts}")
        return not stopped

    async def _notify(self, plan: StagePlan, title: str, body: str) -> None:
        for warning in await notifications.send(notifications.addresses(plan.properties), title, body):
            self.emit(Event("warning", warning, plan.name))


async def _signatures(plan: StagePlan) -> list[str]:
    return [await signature(path) for path in parameter_files(plan.stage, plan.directory)]

"""What the stages of one run share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import attrs

from cerulean_async.campaigns.plan.digests import ContentDigests
from cerulean_async.campaigns.plan.inputs import InputDigests, InputPath
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.policy.needs import StageNeeds
from cerulean_async.campaigns.reports import AlreadyDone
from cerulean_async.campaigns.run.session import CampaignSession
from cerulean_async.campaigns.state import assessing, campaign_tables
from cerulean_async.campaigns.state.stage_table import StoredStage
from cerulean_async.concurrency import clock

_QUICK_READ = 0.05
_REUSE_FACTOR = 10
_LONGEST_REUSE = 30


@attrs.define
class RunContext:
    session: CampaignSession
    directory: Path
    stages: dict[str, StoredStage]
    """Each comes after those that it needs."""
    digests: ContentDigests
    already_done: AlreadyDone | None
    wait_for_reader: Callable[[], Awaitable[None]]
    """It returns when the caller can take more events."""
    needs: dict[str, StageNeeds] = attrs.Factory(dict)
    """Each stage's latest assessment."""
    cancel_requested: asyncio.Event = attrs.Factory(asyncio.Event)
    _subscribers: list[asyncio.Event] = attrs.field(init=False, factory=list)
    _recent_inputs: dict[str, tuple[float, InputDigests]] = attrs.field(init=False, factory=dict)

    def subscribe(self) -> asyncio.Event:
        """Return an event that is set whenever there may be something new to do."""
        self._subscribers.append(event := asyncio.Event())
        return event

    def notify(self) -> None:
        for event in self._subscribers:
            event.set()

    async def assess(self, name: str) -> None:
        """Find the stage's stale and blocked tasks. It must not be running, and those that it needs come first."""
        stage, database = self.stages[name], self.session.database
        digests = await self._read_inputs(name, await database.call(assessing.input_paths, stage))
        self.needs[name] = await database.call(assessing.assess_stage, stage, self.needs, digests)

    async def recent_inputs(self, plan: StagePlan, paths: set[InputPath]) -> InputDigests:
        """Return the digests for a submit. A large folder is not listed each time, unless a needed stage writes it."""
        valid_until, known = self._recent_inputs.get(plan.name, (0, {}))
        if clock.now() < valid_until and known.keys() >= paths:
            return known
        began = clock.now()
        found = await self._read_inputs(plan.name, paths)
        if (took := clock.now() - began) > _QUICK_READ and not any(map(plan.writers_of, plan.stage.inputs)):
            self._recent_inputs[plan.name] = clock.now() + min(_REUSE_FACTOR * took, _LONGEST_REUSE), found
        return found

    async def _read_inputs(self, stage: str, paths: Iterable[InputPath]) -> InputDigests:
        if not (inputs := self.stages[stage].inputs).excluded:
            return {}
        found = await asyncio.to_thread(inputs.read, paths, self.directory, self.digests)
        if large := self.digests.take_new():
            await self.session.database.call(campaign_tables.store_digests, large)
        return found

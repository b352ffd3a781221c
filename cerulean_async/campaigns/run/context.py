"""What the stages of one run share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import attrs

from cerulean_async.campaigns.plan.digests import ContentDigests
from cerulean_async.campaigns.plan.inputs import InputDigests, InputPath
from cerulean_async.campaigns.policy.needs import StageNeeds
from cerulean_async.campaigns.reports import AlreadyDone
from cerulean_async.campaigns.run.session import CampaignSession
from cerulean_async.campaigns.state import assessing, campaign_tables
from cerulean_async.campaigns.state.stage_table import StoredStage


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
        digests = await self.read_inputs(name, await database.call(assessing.input_paths, stage))
        self.needs[name] = await database.call(assessing.assess_stage, stage, self.needs, digests)

    async def read_inputs(self, stage: str, paths: Iterable[InputPath]) -> InputDigests:
        if not (inputs := self.stages[stage].inputs).excluded:
            return {}
        found = await asyncio.to_thread(inputs.read, paths, self.directory, self.digests)
        if large := self.digests.take_new():
            await self.session.database.call(campaign_tables.store_digests, large)
        return found

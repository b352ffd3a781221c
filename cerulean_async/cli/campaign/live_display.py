"""The progress of a run on a terminal, redrawn in place."""

import asyncio
from collections.abc import AsyncIterator

from rich.console import Group
from rich.live import Live

from cerulean_async.campaigns import Campaign, Event, Status
from cerulean_async.campaigns.command_interface import event_line
from cerulean_async.cli import job_format, output, prompt
from cerulean_async.cli.campaign.views import plain, progress_table
from cerulean_async.concurrency import clock

_REFRESH_INTERVAL = 0.5
# The styles of the events that stay on the screen, and of those of which only the latest few are shown.
_LASTING_EVENTS = {
    "warning": "yellow",
    "queue_full": "yellow",
    "cluster_down": "yellow",
    "cluster_up": "dim",
    "building": "dim",
}
_RECENT_EVENTS = {"failed": "red", "blocked": "red", "retrying": "yellow", "moved": "dim"}
_RECENT_LINES = 3


class LiveDisplay:
    """Shows a table of counts, with warnings above it and the latest failures below it."""

    def __init__(self) -> None:
        self.console = output.console()
        self._live: Live | None = None
        self._recent: list[Event] = []
        self._open_questions = 0

    async def ask(self, question: str) -> str:
        """Ask for a password or the like. The table makes way for the question, and the next refresh brings it back."""
        self._open_questions += 1
        self._clear()
        try:
            return await prompt.ask(question)
        finally:
            self._open_questions -= 1

    async def show(self, campaign: Campaign, events: AsyncIterator[Event]) -> None:
        """Show the run until its events end. The table begins with the first of them, when there is a database."""
        refreshing = None
        try:
            async for event in events:
                refreshing = refreshing or asyncio.create_task(self._keep_refreshing(campaign))
                if event.kind == "stale" and not event.task:
                    self.console.print(plain(str(event), "dim"))
                elif event.kind in _LASTING_EVENTS:
                    self.console.print(plain(str(event), _LASTING_EVENTS[event.kind]))
                elif event.kind in _RECENT_EVENTS:
                    self._recent = [*self._recent, event][-_RECENT_LINES:]
                elif event.kind == "stage_started":
                    self._recent = []
        finally:
            if refreshing:
                refreshing.cancel()
                await asyncio.gather(refreshing, return_exceptions=True)
            self._clear()

    async def _keep_refreshing(self, campaign: Campaign) -> None:
        began = clock.now()
        while True:
            asked = clock.now()
            status = await campaign.status()
            if not self._open_questions:
                self._draw(status, elapsed=int(asked - began))
            # A large campaign's status takes a while to read, and must not keep the database from the run.
            await asyncio.sleep(max(_REFRESH_INTERVAL, 10 * (clock.now() - asked)))

    def _draw(self, status: Status, elapsed: int) -> None:
        lines = [plain(event_line(event, self.console.width), _RECENT_EVENTS[event.kind]) for event in self._recent]
        for line in lines:
            line.truncate(self.console.width, overflow="ellipsis")
        hint = f"{job_format.duration(elapsed)}  Ctrl-C detaches, and the jobs go on."
        self._live = self._live or Live(console=self.console, auto_refresh=False, transient=True)
        self._live.start()
        self._live.update(Group(progress_table(status, brief=True), "", *lines, plain(hint, "dim")), refresh=True)

    def _clear(self) -> None:
        """Remove the table. Its `Live` is not used again, as it would erase what has been printed since."""
        if self._live:
            self._live.stop()
            self._live = None

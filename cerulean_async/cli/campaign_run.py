"""`cerulean campaign run`: live progress on a terminal, and plain lines in a pipe."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live

from cerulean_async.campaigns import Campaign, CampaignBusyError, CampaignStateError, Cluster, Event, database, queries
from cerulean_async.campaigns.documents import read_document
from cerulean_async.campaigns.preview import preview
from cerulean_async.campaigns.reports import event_line, tally
from cerulean_async.campaigns.runner import is_shown
from cerulean_async.cli import campaign_view, prompt
from cerulean_async.cli.campaign_state import as_wrong_use, show
from cerulean_async.cli.campaign_view import plain
from cerulean_async.cli.options import Connection
from cerulean_async.cli.output import console, note, print_json
from cerulean_async.cli.running import WORK_FAILED, WRONG_USE, Failure, execute
from cerulean_async.text import printable

_REFRESH = 0.5
_ABOVE_THE_TABLE = {"warning": "yellow", "queue_full": "yellow", "cluster_down": "yellow", "cluster_up": "dim"}
_LATEST = {"failed": "red", "retrying": "yellow", "moved": "dim"}
_LATEST_LINES = 3


def _load(file: Path, options: dict[str, Any]) -> Campaign:
    given = (connection := Connection.current()).given()
    on = Cluster(given.pop("url", "direct"), settings=connection.settings)
    campaign = Campaign.load(file, on=on, **given, **options)
    if connection.url is None and list(campaign.clusters) == ["direct"]:
        _check_it_runs_here(file, campaign.state_file)
    return campaign


def _check_it_runs_here(file: Path, state_file: Path) -> None:
    """A forgotten --on must not start the rest of a cluster's work on a laptop or a login node."""
    try:
        url = database.read(state_file, queries.latest_url)
    except CampaignStateError:
        return
    if url not in (None, "direct") and not read_document(file).get("clusters"):
        raise Failure(f"the campaign last ran elsewhere. Pass --on {url}, or --on direct for this machine.", WRONG_USE)


@as_wrong_use()
def dry_run(file: Path, as_json: bool) -> None:
    campaign = _load(file, {})
    stages = preview(campaign._plans(), campaign.state_file)
    for stage in stages:
        for warning in stage.warnings:
            note(f"{stage.name}: {warning}")
    if as_json:
        rows = [
            {"name": s.name, "clusters": s.clusters, "total": s.counts.total(), "commands": s.commands}
            | campaign_view.counts_json(s.counts)
            for s in stages
        ]
        print_json({"stages": rows})
        return
    for stage in stages:
        counts = tally(stage.counts) if stage.counts else "its inputs are yet to be written"
        print(printable(f"{stage.name}, on {', '.join(stage.clusters)}: {counts}"))
        for command in stage.commands:
            for number, line in enumerate(command.split("\n")):
                print("    " if number else "  $ ", printable(line), sep="")
    print("Nothing was submitted. Parameters are shown without the quoting that keeps them data.")


def run(file: Path, as_json: bool, retry_failed: bool) -> None:
    screen = _Screen(console())
    campaign = _load(file, {"prompt": screen.ask} if prompt.is_possible() else {})

    async def follow() -> None:
        try:
            async with contextlib.aclosing(campaign.events(retry_failed=retry_failed)) as events:
                if screen.console.is_interactive and not as_json:
                    await screen.show(campaign, events)
                else:
                    await _print_lines(campaign, events, to_stderr=as_json)
        except (CampaignBusyError, CampaignStateError) as error:
            raise Failure(error, WRONG_USE) from error

    try:
        execute(follow())
    except SystemExit:  # A signal has detached it, perhaps because the terminal has gone.
        with contextlib.suppress(CampaignStateError, OSError):
            show(queries.read_status(campaign.state_file), as_json)
        raise
    show(status := queries.read_status(campaign.state_file), as_json)
    if not status.succeeded:
        sys.exit(WORK_FAILED)


async def _print_lines(campaign: Campaign, events: AsyncGenerator[Event, None], to_stderr: bool) -> None:
    plans = campaign._plans()
    async for event in events:
        if is_shown(event, plans):
            print(time.strftime("%H:%M:%S"), event, file=sys.stderr if to_stderr else sys.stdout, flush=True)


class _Screen:
    def __init__(self, console: Console) -> None:
        self.console = console
        self._live: Live | None = None
        self._latest: list[Event] = []
        self._questions = 0

    async def ask(self, question: str) -> str:
        """The table makes way for the question, and the next refresh brings it back."""
        self._questions += 1
        self._clear()
        try:
            return await prompt.ask(question)
        finally:
            self._questions -= 1

    def _clear(self) -> None:
        if self._live:  # One that is started again would erase what has been printed since.
            self._live.stop()
            self._live = None

    async def show(self, campaign: Campaign, events: AsyncGenerator[Event, None]) -> None:
        painter = None
        try:
            async for event in events:
                painter = painter or asyncio.create_task(self._paint(campaign))
                if event.kind in _ABOVE_THE_TABLE:
                    self.console.print(plain(str(event), _ABOVE_THE_TABLE[event.kind]))
                elif event.kind in _LATEST:
                    self._latest = [*self._latest, event][-_LATEST_LINES:]
                elif event.kind == "stage_started":
                    self._latest = []
        finally:
            if painter:
                painter.cancel()
                await asyncio.gather(painter, return_exceptions=True)
            self._clear()

    async def _paint(self, campaign: Campaign) -> None:
        began = time.monotonic()
        while True:
            asked = time.monotonic()
            status = await campaign.status()
            minutes, seconds = divmod(int(asked - began), 60)
            lines = [plain(event_line(event, self.console.width), _LATEST[event.kind]) for event in self._latest]
            for line in lines:
                line.truncate(self.console.width, overflow="ellipsis")
            hint = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}  Ctrl-C detaches, and the jobs go on."
            if not self._questions:
                self._live = self._live or Live(console=self.console, auto_refresh=False, transient=True)
                self._live.start()
                self._live.update(
                    Group(campaign_view.progress(status, brief=True), "", *lines, plain(hint, "dim")), refresh=True
                )
            # A large campaign's status takes a while to read, and must not keep the database from the run.
            await asyncio.sleep(max(_REFRESH, 10 * (time.monotonic() - asked)))

"""`cerulean campaign run`, `retry` and `run --dry-run`."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Any

from cerulean_async.campaigns import Campaign, CampaignStateError, Cluster
from cerulean_async.campaigns.command_interface import CampaignFile
from cerulean_async.cli import errors, event_loop, options, output, prompt
from cerulean_async.cli.campaign import live_display, previews, state, views


def run(path: Path, as_json: bool, choices: dict[str, Any]) -> None:
    """Run the campaign, with live progress on a terminal and a line for each event in a pipe.

    `choices` are the keywords of `Campaign.run` that say which finished tasks run again.
    """
    file = CampaignFile(path)
    display = live_display.LiveDisplay()
    campaign = _load(file, {"prompt": display.ask} if prompt.is_possible() else {})

    async def show_events() -> None:
        with state.state_errors_as_wrong_use():
            async with contextlib.aclosing(campaign.events(**choices)) as events:
                if display.console.is_interactive and not as_json:
                    await display.show(campaign, events)
                    return
                is_shown = file.event_filter(campaign)
                async for event in events:
                    if is_shown(event):
                        print(time.strftime("%H:%M:%S"), event, file=sys.stderr if as_json else sys.stdout, flush=True)

    try:
        event_loop.execute(show_events())
    except SystemExit:  # A signal has detached the run. The terminal may have gone, so printing may fail.
        with contextlib.suppress(CampaignStateError, OSError):
            views.print_status(file.status(), as_json)
        raise
    views.print_status(status := file.status(), as_json)
    if not status.succeeded:
        sys.exit(errors.WORK_FAILED)


@state.state_errors_as_wrong_use()
def dry_run(path: Path, as_json: bool, choices: dict[str, Any]) -> None:
    stages = event_loop.execute(_load(CampaignFile(path), {}).preview(**choices))
    for stage in stages:
        for warning in stage.warnings:
            output.note(f"{stage.name}: {warning}")
    previews.print_preview(stages, as_json)


def _load(file: CampaignFile, login_options: dict[str, Any]) -> Campaign:
    """Read the campaign, with the connection options of the command line."""
    connection = options.ConnectionOptions.current()
    given = connection.given()
    on = Cluster(given.pop("url", "direct"), settings=connection.settings)
    campaign = Campaign.load(file.path, on=on, **given, **login_options)
    if connection.url is None and list(campaign.clusters) == ["direct"]:
        _refuse_if_it_ran_elsewhere(file)
    return campaign


def _refuse_if_it_ran_elsewhere(file: CampaignFile) -> None:
    """A forgotten --on must not start the rest of a cluster's work on a laptop or a login node."""
    with contextlib.suppress(CampaignStateError):
        if (place := file.latest_place()) not in (None, "direct") and not file.names_clusters():
            message = f"the campaign last ran elsewhere. Pass --on {place}, or --on direct for this machine."
            raise errors.CommandError(message, errors.WRONG_USE)

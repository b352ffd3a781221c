"""`cerulean campaign status`, `cancel`, `export` and `report`. They work from the database, and not from the file."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cerulean_async.campaigns import CampaignBusyError, CampaignStateError
from cerulean_async.campaigns.command_interface import CampaignFile, task_json
from cerulean_async.cli import errors, event_loop, prompt
from cerulean_async.cli.campaign.usage_views import print_tasks
from cerulean_async.cli.campaign.views import print_status, status_json
from cerulean_async.cli.output import print_json
from cerulean_async.text import printable


@contextlib.contextmanager
def state_errors_as_wrong_use() -> Iterator[None]:
    """Exit with the code for wrong use if the campaign is busy, or its database is missing or cannot be used."""
    try:
        yield
    except (CampaignBusyError, CampaignStateError) as error:
        raise errors.CommandError(error, errors.WRONG_USE) from error


def login_options() -> dict[str, Any]:
    return {"prompt": prompt.ask} if prompt.is_possible() else {}


@state_errors_as_wrong_use()
def status(path: Path, as_json: bool, with_tasks: bool) -> None:
    file = CampaignFile(path)
    if with_tasks and as_json:
        print_json(status_json(file.status()) | {"tasks": list(map(task_json, file.task_rows()))})
        return
    if with_tasks:
        print_tasks(map(file.to_task, file.task_rows()))
    print_status(file.status(), as_json, is_edited=file.is_edited_since_run())


def cancel(path: Path, as_json: bool) -> None:
    file = CampaignFile(path)
    with state_errors_as_wrong_use():  # A database that fails later, during the cancel, is no wrong use.
        file.status()
    print_status(event_loop.execute(file.cancel(login_options())), as_json)


@state_errors_as_wrong_use()
def export(path: Path, output: Path | None, as_json: bool, totals: bool) -> None:
    if output:
        CampaignFile(path).save_table(output, as_json, totals)
        return
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    CampaignFile(path).write_table(sys.stdout, as_json, totals)


@state_errors_as_wrong_use()
def report(path: Path, output: Path, as_json: bool) -> None:
    CampaignFile(path).save_report(output)
    if as_json:
        print_json({"report": output})
    else:
        print(printable(output))

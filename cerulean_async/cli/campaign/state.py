"""`cerulean campaign status`, `cancel` and `export`. They need only the database, whatever has become of the file."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cerulean_async.campaigns import CampaignBusyError, CampaignStateError
from cerulean_async.campaigns.command_interface import CampaignFile, write_csv, write_json
from cerulean_async.cli import errors, event_loop, prompt
from cerulean_async.cli.campaign.views import print_status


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
def status(path: Path, as_json: bool) -> None:
    print_status(CampaignFile(path).status(), as_json)


def cancel(path: Path, as_json: bool) -> None:
    file = CampaignFile(path)
    with state_errors_as_wrong_use():  # A database that fails later, during the cancel, is no wrong use.
        file.status()
    print_status(event_loop.execute(file.cancel(login_options())), as_json)


@state_errors_as_wrong_use()
def export(path: Path, output: Path | None, as_json: bool) -> None:
    file = CampaignFile(path)
    rows = file.task_rows()
    write = write_json if as_json else write_csv
    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        write(rows, sys.stdout)
    elif output.resolve() in (path.resolve(), file.state_file):
        raise errors.CommandError(f"-o {output} would overwrite the campaign", errors.WRONG_USE)
    else:
        with output.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            write(rows, stream)

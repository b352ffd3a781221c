"""The campaign subcommands that need only the database, and so work whatever has become of the file."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cerulean_async.campaigns import CampaignBusyError, CampaignStateError, Status, database, queries
from cerulean_async.campaigns.export import write_csv, write_json
from cerulean_async.campaigns.session import cancel_campaign
from cerulean_async.cli import campaign_view, prompt
from cerulean_async.cli.output import console, print_json
from cerulean_async.cli.running import WRONG_USE, Failure, execute


@contextlib.contextmanager
def as_wrong_use() -> Iterator[None]:
    try:
        yield
    except (CampaignBusyError, CampaignStateError) as error:
        raise Failure(error, WRONG_USE) from error


def login_options() -> dict[str, Any]:
    return {"prompt": prompt.ask} if prompt.is_possible() else {}


def show(status: Status, as_json: bool) -> None:
    if as_json:
        print_json(campaign_view.status_json(status))
    else:
        screen = console()
        screen.print(campaign_view.report(status, bars=screen.is_terminal))
        screen.print(campaign_view.verdict(status), soft_wrap=not screen.is_terminal)


@as_wrong_use()
def status(file: Path, as_json: bool) -> None:
    show(queries.read_status(database.state_file_for(file)), as_json)


def cancel(file: Path, as_json: bool) -> None:
    path = database.state_file_for(file)
    with as_wrong_use():
        queries.read_status(path)
    show(execute(cancel_campaign(path, login_options())), as_json)


@as_wrong_use()
def export(file: Path, output: Path | None, as_json: bool) -> None:
    path = database.state_file_for(file)
    rows = database.read(path, queries.task_rows)
    write = write_json if as_json else write_csv
    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        write(rows, sys.stdout)
    elif output.resolve() in (file.resolve(), path):
        raise Failure(f"-o {output} would overwrite the campaign", WRONG_USE)
    else:
        with output.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            write(rows, stream)

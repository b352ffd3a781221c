"""`cerulean clusters` and `cerulean clusters add`."""

import os
import shlex
from typing import Any

import click

from cerulean_async.cli import errors, event_loop, job_options, options, output, tables
from cerulean_async.errors import CeruleanError, InvalidInputError
from cerulean_async.jobs import check_defaults
from cerulean_async.schedulers import cluster_file, saved_clusters
from cerulean_async.schedulers.backend import ClusterInfo
from cerulean_async.schedulers.routes import read_settings
from cerulean_async.schedulers.saved_clusters import Destination, SavedClusters
from cerulean_async.text import printable


@click.group(invoke_without_command=True)
@options.json_option
@click.pass_context
def clusters(context: click.Context, as_json: bool) -> None:
    """List the saved clusters, and check the file that holds them. It logs in to none.

    The file is clusters.toml in your configuration folder, or the one that $CERULEAN_CONFIG names.
    """
    if context.invoked_subcommand:
        return
    saved = SavedClusters.load()
    entries, faults = [], []
    for name in saved.names:
        try:
            entries.append(_as_json(saved, name))
        except InvalidInputError as error:
            faults.append(error)
    if as_json:
        output.print_json(entries)
    elif entries:
        click.echo(tables.table([_row(entry) for entry in entries], tables.terminal_width()))
        output.note(f"They are saved in {saved.path}")
    elif not faults:
        output.note(f"No cluster is saved in {saved.path}. Add one with: cerulean clusters add NAME URL")
    errors.report_and_raise(faults)


@clusters.command()
@click.argument("name")
@click.argument("url")
@click.option("--default", "as_default", is_flag=True, help="Use it when no cluster is named.")
@job_options.queue_options
@options.json_option
@options.cluster_settings
@click.pass_context
def add(context: click.Context, /, name: str, url: str, as_default: bool, as_json: bool, **job: Any) -> None:
    """Log in to URL, check that its scheduler answers, and save it as NAME.

    The other options are saved with it. --queue, --account and --extra then serve the jobs that give none.
    """
    saved_clusters.check_name(name, "NAME")
    path = cluster_file.location()
    with errors.exit_on_error():  # Here an error can still name this subcommand's option.
        entry = _entry(url.strip(), job)

    def check(content: dict[str, Any]) -> Destination:
        return SavedClusters(path, content).get(name)

    destination = check(cluster_file.preview(path, name, entry, as_default=as_default))
    found = event_loop.execute(_describe(destination))
    cluster_file.add(path, name, entry, as_default=as_default, check=check)
    saved = SavedClusters.load()
    described = _as_json(saved, name)
    if as_json or (context.parent and context.parent.params["as_json"]):
        output.print_json([described])
        return
    click.echo(printable(f"Found {found.scheduler} {found.version}".rstrip() + f" on {found.host}."))
    settings = _row(described)["SETTINGS"]
    click.echo(printable(f"Saved {name} in {path}") + (f", with {settings}" if settings else ""))
    click.echo("It is the default." if saved.default == name else f"Use it with: --on {name}")
    if destination.route.transport:
        _note_local_home(entry.get("state_directory", ""))
    output.note(f"To check that it can also run jobs: cerulean --on {name} doctor")


def _entry(url: str, job: dict[str, Any]) -> dict[str, Any]:
    """Return what is to be saved, in the file's keys. Wrong values are refused here, and not blamed on the file."""
    connection = options.ConnectionOptions.current()
    given = {key: value for key, value in connection.given().items() if key != "url" and value}
    if "ssh_config" in given:
        given["ssh_config"] = os.path.abspath(os.path.expanduser(given["ssh_config"]))
    destination = Destination(url)
    settings = read_settings(destination.route, connection.settings)
    destination.connect(given | settings)
    job = {field: list(value) if isinstance(value, tuple) else value for field, value in job.items() if value}
    try:
        check_defaults(job, "job")
    except InvalidInputError as error:
        raise InvalidInputError(error.field.removeprefix("job."), error.problem) from None
    return {"url": url, **given, **settings, **({"job": job} if job else {})}


def _note_local_home(state_directory: str) -> None:
    """The shell turns an unquoted `~/` into the home on this machine, which is seldom the one on the cluster."""
    home = os.path.join(os.path.expanduser("~"), "")
    if state_directory.startswith(home):
        output.note(
            f"{state_directory} is in your home on this machine. If you meant the one on the cluster, "
            f"change it to ~/{state_directory.removeprefix(home)} in that file."
        )


async def _describe(destination: Destination) -> ClusterInfo:
    async with options.open_scheduler(destination) as scheduler:
        try:
            return await scheduler.describe()
        except CeruleanError:
            output.note(f"{destination.name} was not saved.")
            raise


def _as_json(saved: SavedClusters, name: str) -> dict[str, Any]:
    cluster = saved.get(name)
    settings = dict(cluster.options)
    job = settings.pop("job_defaults", {})
    return {"name": name, "url": cluster.url, "default": name == saved.default, "settings": settings, "job": job}


def _row(entry: dict[str, Any]) -> dict[str, str]:
    pairs = [f"{key}={_as_word(value)}" for key, value in (entry["settings"] | entry["job"]).items()]
    cells = {
        "NAME": entry["name"],
        "DEFAULT": "yes" if entry["default"] else "",
        "URL": entry["url"],
        "SETTINGS": " ".join(pairs),
    }
    return {heading: printable(cell) for heading, cell in cells.items()}


def _as_word(value: object) -> str:
    return shlex.quote(",".join(value) if isinstance(value, list | tuple) else str(value))

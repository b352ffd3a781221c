"""The subcommands and their options. Each imports its work when it is called, so that `--help` is quick."""

from pathlib import Path
from typing import Any

import click

from cerulean_async.cli.options import campaign_connection_options, json_option, together

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
_common_options = together(_file, json_option, campaign_connection_options)
_run_options = together(
    click.option("--dry-run", is_flag=True, help="Check the file, and show what would run and why."),
    click.option("--rerun", metavar="STAGE", multiple=True, help="Run this stage's tasks again. Repeatable."),
    click.option("--param", "params", metavar="NAME=VALUE", multiple=True, help="Narrow --rerun. Repeatable."),
    _common_options,
)


@click.group()
@campaign_connection_options
def campaign() -> None:
    """Run a command once for each set of parameters, over one or several clusters.

    FILE is the campaign's YAML file. Its state is kept beside it, so a campaign can be stopped and resumed at will.
    """


@campaign.command("run")
@_run_options
def run_or_resume(**options: Any) -> None:
    """Run or resume a campaign.

    It does what is neither done nor under way, and what has become stale. Ctrl-C detaches, and leaves the jobs running.
    """
    _run(retry_failed=False, **options)


@campaign.command()
@_run_options
def retry(**options: Any) -> None:
    """Run the failed tasks again, and all that is left."""
    _run(retry_failed=True, **options)


def _run(
    file: Path, as_json: bool, dry_run: bool, retry_failed: bool, rerun: tuple[str, ...], params: tuple[str, ...]
) -> None:
    from cerulean_async.cli.campaign import run

    values = {name: value for name, equals, value in (pair.partition("=") for pair in params) if equals}
    if len(values) < len(params):
        raise click.UsageError("--param takes NAME=VALUE, and each name once.")
    if values and not rerun:
        raise click.UsageError("--param narrows --rerun, which is missing.")
    choices = {"retry_failed": retry_failed, "rerun": rerun, "rerun_params": values}
    (run.dry_run if dry_run else run.run)(file, as_json, choices)


@campaign.command()
@click.option("--tasks", "with_tasks", is_flag=True, help="Also list each task, with its usage and why it waits.")
@_common_options
def status(file: Path, as_json: bool, with_tasks: bool) -> None:
    """Show progress, usage, and why tasks wait or have failed.

    It shows what a run last saw, and asks no cluster.
    """
    from cerulean_async.cli.campaign import state

    state.status(file, as_json, with_tasks)


@campaign.command()
@_file
@click.argument("task", type=click.IntRange(min=1), required=False)
@click.option("--stage", metavar="NAME", help="Choose among the tasks of this stage.")
@click.option("--param", "params", metavar="NAME=VALUE", multiple=True, help="Choose by a parameter. Repeatable.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Default: the latest.")
@click.option("--stdout", "stream", flag_value="stdout", help="Only standard output.")
@click.option("--stderr", "stream", flag_value="stderr", help="Only standard error.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job ends.")
@campaign_connection_options
def logs(
    file: Path,
    task: int | None,
    stage: str | None,
    params: tuple[str, ...],
    attempt: int | None,
    stream: str | None,
    follow: bool,
) -> None:
    """Print a task's output.

    TASK is its number. Without one, it is the first task that failed, or else the first that has had a job.
    """
    from cerulean_async.cli.campaign.logs import print_logs

    print_logs(file, task, stage, params, attempt, stream, follow)


@campaign.command()
@_common_options
def cancel(file: Path, as_json: bool) -> None:
    """End the campaign's jobs, and any run of it."""
    from cerulean_async.cli.campaign import state

    state.cancel(file, as_json)


@campaign.command()
@click.option("--format", "form", type=click.Choice(["csv", "json"]), help="Default: csv, unless -o ends in .json.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("--totals", is_flag=True, help="Write the usage of each stage and cluster instead.")
@_common_options
def export(file: Path, as_json: bool, form: str | None, output: Path | None, totals: bool) -> None:
    """Write each task's parameters, outcome, times and usage."""
    from cerulean_async.cli.campaign import state

    if as_json and form == "csv":
        raise click.UsageError("--json and --format csv contradict each other.")
    is_json_file = form is None and output is not None and output.suffix.lower() == ".json"
    state.export(file, output, as_json or form == "json" or is_json_file, totals)


@campaign.command()
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="report.html", show_default=True
)
@_common_options
def report(file: Path, as_json: bool, output: Path) -> None:
    """Write a web page on what was run and what it cost."""
    from cerulean_async.cli.campaign import state

    state.report(file, output, as_json)

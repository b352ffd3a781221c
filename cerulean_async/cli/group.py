"""The top of the command. It loads a subcommand only when that is called, so that `--help` is quick."""

import pkgutil
from typing import Any

import click

from cerulean_async.cli.options import connection_options
from cerulean_async.cli.output import tolerate_any_text
from cerulean_async.cli.running import explaining_errors

_COMMANDS = {
    "run": ("starting", "Run a job, stream its output, and exit with its code."),
    "submit": ("starting", "Submit a job, and print its id."),
    "status": ("jobs", "Show jobs, or list all that are on record."),
    "wait": ("jobs", "Wait for jobs to end."),
    "logs": ("streaming", "Print a job's output."),
    "cancel": ("jobs", "Cancel jobs."),
    "prune": ("jobs", "Remove the records and default output of old jobs."),
    "doctor": ("doctor", "Check that a cluster is ready for jobs."),
    "campaign": ("campaign", "Run a sweep over one or several clusters."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = pkgutil.resolve_name(f"{__package__}.{_COMMANDS[cmd_name][0]}:{cmd_name}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        tolerate_any_text()
        with explaining_errors():
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    commands={name: click.Command(name) for name in _COMMANDS},  # From these click suggests what a typo meant.
    context_settings={"help_option_names": ["-h", "--help"]},
)
@connection_options
@click.version_option(package_name="cerulean-async", message="cerulean %(version)s")
def main() -> None:
    """Run batch jobs on Slurm, Torque, HTCondor and Grid Engine, over SSH.

    \b
      export CERULEAN_ON=slurm+ssh://alpha
      cerulean doctor
      cerulean run --time 10m -- ./simulate --steps 1000
    """

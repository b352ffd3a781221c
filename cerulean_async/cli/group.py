"""The entry point of the command. It imports a subcommand only when that is called, so that `--help` is quick."""

import pkgutil
from typing import Any

import click
from click.shell_completion import CompletionItem

from cerulean_async.cli import errors, options, output

# Each subcommand's module, and its line in `--help`.
_COMMANDS = {
    "run": ("commands.run", "Run a job, stream its output, and exit with its code."),
    "submit": ("commands.submit", "Submit a job, and print its id."),
    "status": ("commands.status", "Show jobs, or list all that are on record."),
    "wait": ("commands.wait", "Wait for jobs to end."),
    "logs": ("commands.logs", "Print a job's output."),
    "cancel": ("commands.cancel", "Cancel jobs."),
    "hold": ("commands.hold", "Keep waiting jobs from starting."),
    "release": ("commands.hold", "Let held jobs start."),
    "signal": ("commands.signal", "Send a signal to running jobs."),
    "forward": ("commands.forward", "Open a local port that leads to a job's node."),
    "prune": ("commands.prune", "Remove the records and default output of old jobs."),
    "copy": ("commands.copy", "Copy files to, from or between clusters."),
    "queues": ("commands.queues", "Show the queues, with their limits and load."),
    "clusters": ("commands.clusters", "List the saved clusters, or add one."),
    "doctor": ("commands.doctor", "Check that a cluster is ready for jobs."),
    "campaign": ("campaign.commands", "Run a sweep over one or several clusters."),
}


class _LazyGroup(click.Group):
    """Imports its subcommands on demand, and turns the errors of any of them into a message and an exit code."""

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

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Click's own would import every subcommand, for its line of help."""
        names = [
            CompletionItem(name, help=line) for name, (_, line) in _COMMANDS.items() if name.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        output.escape_unencodable_text()
        with errors.exit_on_error():
            return super().invoke(ctx)


@click.group(
    cls=_LazyGroup,
    # These empty commands never run. Click needs their names to suggest what a typo meant.
    commands={name: click.Command(name) for name in _COMMANDS},
    context_settings={"help_option_names": ["-h", "--help"]},
)
@options.connection_options
@click.version_option(package_name="cerulean-async", message="cerulean %(version)s")
def main() -> None:
    """Run batch jobs on Slurm, PBS, Torque, HTCondor, Grid Engine and LSF, over SSH.

    \b
      cerulean clusters add alpha slurm+ssh://alpha --default
      cerulean doctor
      cerulean run --time 10m -- ./simulate --steps 1000
    """

"""Options that several subcommands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import click
from click.core import ParameterSource

from cerulean_async.cli import prompt

if TYPE_CHECKING:
    from cerulean_async.schedulers.scheduler import Scheduler

_Function = TypeVar("_Function", bound=Callable[..., Any])


@attrs.define
class Connection:
    """The connection options of this call, wherever on the line they stood. `None` means not given."""

    url: str | None = None
    prefix: str | None = None
    ssh_config: str | None = None
    state_directory: str | None = None

    @classmethod
    def current(cls) -> "Connection":
        connection: Connection = click.get_current_context().meta.setdefault(__name__, cls())
        return connection

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in attrs.asdict(self).items() if value is not None}

    def open(self) -> "Scheduler":
        from cerulean_async.schedulers.urls import connect  # `--help` does without the engine.

        if self.url is None:
            raise click.UsageError(
                "Say where: pass --on URL or set CERULEAN_ON, such as to slurm+ssh://HOST, "
                "or to direct for this machine."
            )
        settings = self.given()
        if "+ssh://" in self.url.lower() and prompt.is_possible():
            settings["prompt"] = prompt.ask
        return connect(**settings)


def together(*options: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    """One decorator for several options, which `--help` lists in this order."""

    def decorate(function: _Function) -> _Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _note(context: click.Context, option: click.Parameter, value: str | None) -> None:
    connection, name = Connection.current(), str(option.name)
    # The environment is read again for the subcommand, and must not undo what was typed before it.
    if getattr(connection, name) is None or context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
        setattr(connection, name, value)


def _connection_option(flag: str, name: str, metavar: str, text: str) -> Callable[[Any], Any]:
    variable = "CERULEAN_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, name, metavar=metavar, help=text, envvar=variable, expose_value=False, callback=_note)


connection_options = together(
    _connection_option("--on", "url", "URL", "The cluster, such as slurm+ssh://HOST. Default: $CERULEAN_ON."),
    _connection_option("--prefix", "prefix", "CODE", "Bash that puts the scheduler on PATH."),
    _connection_option("--ssh-config", "ssh_config", "FILE", "Read this in place of ~/.ssh/config."),
    _connection_option("--state-directory", "state_directory", "DIR", "Records on the cluster. Default: ~/.cerulean."),
)
"""For every group and command. They pass it no arguments: ask `Connection.current()`."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

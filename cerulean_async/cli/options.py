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
    settings: dict[str, str] = attrs.Factory(dict)

    @classmethod
    def current(cls) -> "Connection":
        connection: Connection = click.get_current_context().meta.setdefault(__name__, cls())
        return connection

    def given(self) -> dict[str, Any]:
        """All but `settings`."""
        return {name: value for name, value in attrs.asdict(self).items() if isinstance(value, str)}

    def open(self) -> "Scheduler":
        from cerulean_async.schedulers.urls import connect, read_settings  # `--help` does without the engine.

        if self.url is None:
            raise click.UsageError(
                "Say where: pass --on URL or set CERULEAN_ON, such as to slurm+ssh://HOST, "
                "or to direct for this machine."
            )
        settings = self.given() | read_settings(self.url, self.settings)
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


def _note_settings(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> None:
    settings = Connection.current().settings
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise click.BadParameter("write NAME=VALUE, such as command_timeout=120")
        if name not in settings or context.get_parameter_source("settings") is ParameterSource.COMMANDLINE:
            settings[name] = value


def _connection_option(flag: str, name: str, metavar: str, text: str) -> Callable[[Any], Any]:
    variable = "CERULEAN_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, name, metavar=metavar, help=text, envvar=variable, expose_value=False, callback=_note)


connection_options = together(
    _connection_option("--on", "url", "URL", "The cluster, such as slurm+ssh://HOST. Default: $CERULEAN_ON."),
    _connection_option("--prefix", "prefix", "CODE", "Bash that puts the scheduler on PATH."),
    _connection_option("--ssh-config", "ssh_config", "FILE", "Read this in place of ~/.ssh/config."),
    _connection_option("--state-directory", "state_directory", "DIR", "Records on the cluster. Default: ~/.cerulean."),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        help="A scheduler setting, such as command_timeout=120.",
        envvar="CERULEAN_SET",
        expose_value=False,
        callback=_note_settings,
    ),
)
"""For every group and command. They pass it no arguments: ask `Connection.current()`."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

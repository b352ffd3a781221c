"""The options that most subcommands share: those that choose the cluster, `--json`, and durations."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import click
from click.core import ParameterSource

from cerulean_async.cli import prompt
from cerulean_async.errors import InvalidInputError

if TYPE_CHECKING:
    from cerulean_async.schedulers.saved_clusters import Destination
    from cerulean_async.schedulers.scheduler import Scheduler

F = TypeVar("F", bound=Callable[..., Any])


@attrs.define
class ConnectionOptions:
    """Collects the options that choose the cluster, from before and after the subcommand. `None` means not given."""

    url: str | None = None
    prefix: str | None = None
    ssh_config: str | None = None
    state_directory: str | None = None
    settings: dict[str, str] = attrs.Factory(dict)
    """The pairs of `--set`."""
    typed: set[str] = attrs.Factory(set)
    """Which of the others are on the command line, and not from a variable."""

    @classmethod
    def current(cls) -> "ConnectionOptions":
        """Return those of the command line that is being run."""
        options: ConnectionOptions = click.get_current_context().meta.setdefault(__name__, cls())
        return options

    def given(self) -> dict[str, Any]:
        """Return those that were given, other than `settings`, as keywords of `connect`."""
        return {name: value for name, value in attrs.asdict(self).items() if isinstance(value, str)}


def open_scheduler(destination: "Destination | None" = None) -> "Scheduler":
    """Return the scheduler for `destination`, or else the one that the command line names. The caller closes it.

    A prefix or state directory that is exported beside CERULEAN_ON belongs to that cluster alone.
    """
    from cerulean_async.schedulers.routes import read_settings  # It is imported late so that `--help` is quick.

    options = ConnectionOptions.current()
    is_another = destination is not None and options.url not in (None, destination.name)
    destination = destination or _chosen_destination(options.url)
    keywords = options.given() | read_settings(destination.route, options.settings)
    keywords.pop("url", None)
    if is_another:
        for name in {"prefix", "state_directory"} - options.typed:
            keywords.pop(name, None)
    if destination.route.transport == "ssh" and prompt.is_possible():
        keywords["prompt"] = prompt.ask
    return destination.connect(keywords)


def _chosen_destination(place: str | None) -> "Destination":
    from cerulean_async.schedulers import saved_clusters  # It is imported late so that `--help` is quick.

    if place is None and not (saved := saved_clusters.SavedClusters.load()).default:
        advice = f"{saved.describe_names()}, but no default" if saved.names else "`cerulean clusters add` saves a name"
        raise click.UsageError(
            "Say where: pass --on or set CERULEAN_ON, such as to slurm+ssh://HOST, or to direct for this machine. "
            f"{advice}."
        )
    return saved_clusters.resolve(place)


def parse_duration(text: str) -> float:
    """Serve as the `type` of an option that takes a duration, and return its seconds."""
    from cerulean_async.jobs.units import read_duration  # It is imported late so that `--help` is quick.

    try:
        return read_duration(text, "")
    except InvalidInputError as error:
        raise click.BadParameter(error.problem) from None


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator for several options, which `--help` lists in this order."""

    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _store_option(context: click.Context, option: click.Parameter, value: str | None) -> None:
    options = ConnectionOptions.current()
    name = str(option.name)
    # The environment is read again for the subcommand, and must not undo what was typed before it.
    if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
        options.typed.add(name)
    elif name in options.typed:
        return
    setattr(options, name, value)


def _store_settings(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> None:
    settings = ConnectionOptions.current().settings
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise click.BadParameter("write NAME=VALUE, such as command_timeout=120")
        if name not in settings or context.get_parameter_source("settings") is ParameterSource.COMMANDLINE:
            settings[name] = value


def _complete_cluster(context: click.Context, option: click.Parameter, begun: str) -> list[str]:
    from cerulean_async.schedulers import cluster_file  # It is imported late so that `--help` is quick.

    try:
        names = cluster_file.read(cluster_file.location()).get("clusters")
    except InvalidInputError:  # A message would land in the middle of the line that is being typed.
        return []
    return [name for name in names if name.startswith(begun)] if isinstance(names, dict) else []


def _connection_option(flag: str, name: str, metavar: str, text: str, **more: Any) -> Callable[[Any], Any]:
    variable = "CERULEAN_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(
        flag, name, metavar=metavar, help=text, envvar=variable, expose_value=False, callback=_store_option, **more
    )


cluster_settings = together(
    _connection_option("--prefix", "prefix", "CODE", "Bash that puts the scheduler on PATH."),
    _connection_option(
        "--ssh-config", "ssh_config", "FILE", "Read this in place of ~/.ssh/config.", type=click.Path(readable=False)
    ),
    _connection_option("--state-directory", "state_directory", "DIR", "Records on the cluster. Default: ~/.cerulean."),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        help="A scheduler setting, such as command_timeout=120.",
        envvar="CERULEAN_SET",
        expose_value=False,
        callback=_store_settings,
    ),
)
"""The options that say how a cluster is used, but not which."""


def _with_cluster_option(text: str) -> Callable[[Any], Any]:
    return together(
        _connection_option("--on", "url", "CLUSTER", text, shell_complete=_complete_cluster), cluster_settings
    )


connection_options = _with_cluster_option(
    "A saved name, or a URL such as slurm+ssh://HOST. Default: $CERULEAN_ON, or else the saved default."
)
"""Every subcommand that uses a cluster takes these. Their values go to `ConnectionOptions.current()`."""

campaign_connection_options = _with_cluster_option(
    "A saved name or a URL, for a file that names no clusters. Default: $CERULEAN_ON, or else this machine."
)
"""The same for campaigns, which never take the saved default."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

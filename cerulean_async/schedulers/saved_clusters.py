"""What `clusters.toml` means: its checks, and each entry as a URL with keywords for `connect`."""

import contextlib
import datetime
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import DEFAULT_FIELDS, check_defaults, checks, spelling, units
from cerulean_async.schedulers import cluster_file
from cerulean_async.schedulers.routes import Route, build_scheduler, read_seconds, scheduler_names, split_url
from cerulean_async.schedulers.scheduler import Scheduler

# This list never grows. A name that somebody has saved must stay theirs when a scheduler of that name is added.
_RESERVED_NAMES = ("direct", "slurm", "torque", "condor", "gridengine")
_NAME = re.compile(r"\w[\w.-]*")
_SECRETS = ("password", "passphrase")
_COUNTS = ("num_nodes", "mpi_processes_per_node", "cpus_per_process", "gpus_per_node")
# What schedulers, ssh and our own command call the keys. Their spelling would not lead to them.
_OTHER_WORDS = {
    **dict.fromkeys(["host", "hostname", "scheduler", "on"], "url"),
    **dict.fromkeys(["partition", "queue"], "queue_name"),
    **dict.fromkeys(["time", "walltime", "time_limit"], "time_reserved"),
    **dict.fromkeys(["extra", "qos", "constraint"], "extra_scheduler_options"),
    "user": "username",
    "job_defaults": "job",
    "project": "account",
    "nodes": "num_nodes",
    "cpus": "cpus_per_process",
    "gpus": "gpus_per_node",
    "email": "notify_email",
}


@attrs.frozen
class Destination:
    """A URL, and what is saved with it if it came from the file."""

    url: str
    name: str | None = None
    options: dict[str, Any] = attrs.Factory(dict)
    """Keywords for `connect`, which JSON can hold. The table `job` is among them as `job_defaults`."""

    @property
    def route(self) -> Route:
        return split_url(self.url)

    def connect(self, given: Mapping[str, Any]) -> Scheduler:
        """Build the scheduler, with the caller's keywords on top of the saved ones. This does no I/O."""
        route, saved = self.route, self.options
        if self.name:  # What a saved URL sets gives way to an argument, like all else in the file.
            route, saved = route._replace(settings={}), route.settings | saved
        options = {**given, **{name: value for name, value in saved.items() if given.get(name) is None}}
        if "job_defaults" in saved and isinstance(own := given.get("job_defaults"), Mapping):
            replaced = ("memory", "memory_per_cpu") if own.get("memory") or own.get("memory_per_cpu") else ()
            kept = {field: value for field, value in saved["job_defaults"].items() if field not in replaced}
            options["job_defaults"] = {**kept, **own}
        return build_scheduler(route, options)


class SavedClusters:
    """The file as it was at one moment. An entry is checked when it is asked for, so a mistake spoils no other."""

    def __init__(self, path: Path, tables: Mapping[str, Any]) -> None:
        self.path = path
        with _errors_under(f"{path}: "):
            self._entries = _entries(tables)
            self.default = _default(tables, self._entries)

    @classmethod
    def load(cls) -> "SavedClusters":
        path = cluster_file.location()
        return cls(path, cluster_file.read(path))

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def get(self, name: str) -> Destination:
        with _errors_under(f"{self.path}: clusters.{name}."):
            return _read_entry(name, self._entries[name], self.path.parent)

    def describe_names(self) -> str:
        """Return the part of a message that says what is saved, and where."""
        return f"{self.path} has {', '.join(self.names)}" if self.names else f"no cluster is saved in {self.path}"


def resolve(place: str | None) -> Destination:
    """Take a URL, a saved name, or `None` for the default. For a URL, the file is not read."""
    if place is not None:
        place = checks.text(place, "url").strip()
        if place.lower() in _RESERVED_NAMES or not _NAME.fullmatch(place):
            return Destination(place)
    saved = SavedClusters.load()
    name = saved.default if place is None else place
    if name is None:
        raise InvalidInputError("url", f"is needed, as there is no default cluster; {saved.describe_names()}")
    if name in saved.names:
        return saved.get(name)
    if name.lower() in scheduler_names():
        return Destination(name)
    close = spelling.nearest(name, [*saved.names, *scheduler_names()])
    guess = f" (did you mean {close!r}?)" if close else ""
    raise InvalidInputError(
        "url",
        f"there is no cluster {name[:80]!r}{guess}; {saved.describe_names()}. "
        f"A URL is SCHEDULER or SCHEDULER+ssh://HOST, where SCHEDULER is one of {', '.join(scheduler_names())}",
    )


def check_name(name: str, field: str) -> None:
    if name.lower() in _RESERVED_NAMES:
        raise InvalidInputError(field, f"{name!r} is a scheduler's name, so it cannot name a cluster")
    if not _NAME.fullmatch(name):
        raise InvalidInputError(field, "a cluster's name may have only letters, digits, dots, dashes and underscores")


@contextlib.contextmanager
def _errors_under(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(place + error.field.replace("job_defaults.", "job.", 1), error.problem) from None


def _entries(tables: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    for key, value in tables.items():
        if key not in ("default", "clusters"):
            advice = spelling.suggestion(key, ("default", "clusters"))
            if isinstance(value, dict) and "url" in value:
                advice = f"write [clusters.{key}]"
            raise InvalidInputError(key, f"is not a known key; {advice}")
    entries = tables.get("clusters", {})
    if not isinstance(entries, dict):
        raise InvalidInputError("clusters", "must hold a table for each cluster, as in [clusters.alpha]")
    for name, entry in entries.items():
        check_name(name, f"clusters.{name}")
        if not isinstance(entry, dict):
            raise InvalidInputError(f"clusters.{name}", 'must be a table: write [clusters.NAME], and then url = "..."')
        if "default" in entry or (isinstance(entry.get("job"), dict) and "default" in entry["job"]):
            advice = 'write default = "NAME" at the top of the file, above every [table]'
            raise InvalidInputError(f"clusters.{name}.default", f"is not a known key; {advice}")
    return entries


def _default(tables: Mapping[str, Any], names: Collection[str]) -> str | None:
    if "default" not in tables:
        return None
    if (name := checks.text(tables["default"], "default")) not in names:
        raise InvalidInputError("default", f"there is no cluster {name[:80]!r}; {spelling.suggestion(name, names)}")
    return name


def _read_entry(name: str, entry: Mapping[str, Any], folder: Path) -> Destination:
    """Check an entry as far as that can be done without a login. Local paths start at `folder`."""
    for key in entry:
        if key.lower() in _SECRETS:
            raise InvalidInputError(key, "cannot be kept in this file; use a key, the agent, or the prompt")
    if "url" not in entry:
        if inner := next((key for key, value in entry.items() if isinstance(value, dict) and key != "job"), None):
            raise InvalidInputError(
                inner, f'is not a known key; for a name with a dot, write [clusters."{name}.{inner}"]'
            )
        if misspelt := next((key for key in entry if _meant(key, ["url"])), None):
            raise InvalidInputError(misspelt, "is not a known key; did you mean 'url'?")
        raise InvalidInputError("url", 'is required, as in url = "slurm+ssh://HOST"')
    url = checks.text(entry["url"], "url").strip()
    route = split_url(url)
    types = _key_types(route)
    options: dict[str, Any] = {}
    for key, value in entry.items():
        if key == "job":
            options["job_defaults"] = _read_job(name, value, types)
        elif key not in types:
            raise _unknown_key(key, types, DEFAULT_FIELDS, f"[clusters.{name}.job]")
        elif key != "url":
            options[key] = _read_setting(key, value, types[key], folder)
    try:
        build_scheduler(route, options)  # It does no I/O, and checks the values.
    except InvalidInputError as error:
        if error.field in ("host", "port", "username") and error.field not in entry:
            raise InvalidInputError("url", f"its {error.field} {error.problem}") from None
        raise
    return Destination(url, name, options)


def _key_types(route: Route) -> dict[str, object]:
    keywords = route.scheduler_keywords() | route.terminal_keywords()
    types = {key: kind for key, kind in keywords.items() if key not in (*_SECRETS, "prompt", "job_defaults")}
    return {"url": str, "prefix": str, "ssh_config": str, **types, "job": dict}


def _read_setting(key: str, value: object, kind: object, folder: Path) -> object:
    def local_path(path: object) -> str:
        return str(folder / os.path.expanduser(checks.path(path, key)))

    if key in ("ssh_config", "known_hosts"):
        return local_path(value)
    if key == "client_keys":
        return [local_path(path) for path in (value if isinstance(value, list) else [value])]
    if kind is float:
        return read_seconds(value, key) if isinstance(value, str) else units.seconds(_as_duration(value), key)
    if kind is bool and not isinstance(value, bool):
        raise InvalidInputError(key, "must be true or false, without quotes")
    return value if kind is bool else checks.text(value, key)


def _read_job(name: str, table: object, cluster_keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InvalidInputError("job", f"must be a table: write [clusters.{name}.job]")
    with _errors_under("job."):
        for key in table:
            if key not in DEFAULT_FIELDS:
                raise _unknown_key(key, DEFAULT_FIELDS, cluster_keys, f"[clusters.{name}]")
        fields = {key: _read_job_field(key, value) for key, value in table.items()}
    return check_defaults(fields, "job")


def _read_job_field(key: str, value: object) -> object:
    """Turn what people write in TOML into what a `JobDescription` takes."""
    if key == "time_reserved":
        return units.read_duration(value, key) if isinstance(value, str) else _as_duration(value)
    if key in _COUNTS and isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,10}\s*", value):
        return int(value)
    if key in ("queue_name", "account", "gpu_type") and type(value) is int:
        return str(value)
    if key in ("include_nodes", "exclude_nodes") and isinstance(value, str):
        return value.replace(",", " ").split()
    return value


def _as_duration(value: object) -> object:
    """TOML reads `02:00:00` without quotes as a time of day."""
    if isinstance(value, datetime.time):
        return datetime.timedelta(hours=value.hour, minutes=value.minute, seconds=value.second)
    return value


def _meant(key: str, choices: Collection[str]) -> str | None:
    word = key.lower().replace("-", "_")
    other = _OTHER_WORDS.get(word)
    return other if other in choices else spelling.nearest(word, choices)


def _unknown_key(key: str, here: Collection[str], there: Collection[str], other_table: str) -> InvalidInputError:
    """Name the nearest right key, which may be one of those that belong `there`, in `other_table`."""
    meant = _meant(key, [*here, *there])
    if meant is None:
        advice = f"the choices are {', '.join(here)}"
    elif meant in here:
        advice = f"did you mean {meant!r}?"
    else:
        advice = f"{meant!r} belongs under {other_table}"
    return InvalidInputError(key, f"is not a known key; {advice}")

"""The parts of a campaign, as plain checked data. Their fields are the campaign file's keys."""

import os
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import attrs
from attrs.converters import optional

from cerulean_async.campaigns.config import converters, keys
from cerulean_async.campaigns.config.converters import (
    count,
    megabytes,
    nonblank_text,
    nonblank_texts,
    optional_text,
    positive,
    text,
    time_limit,
)
from cerulean_async.campaigns.config.grids import Grid, to_grid
from cerulean_async.campaigns.values import Params
from cerulean_async.errors import InvalidInputError
from cerulean_async.files.sync.rules import Rules
from cerulean_async.jobs import pickles
from cerulean_async.jobs.code import shell_command
from cerulean_async.schedulers import saved_clusters

CONNECTION_KEYS = ("url", "prefix", "ssh_config", "state_directory")
"""The keys of a `Cluster` that are arguments of `connect`."""


def _url(value: str) -> str:
    if urlsplit(url := nonblank_text(value)).password is not None:
        raise ValueError("must not hold a password; use a key, or answer the prompt")
    return url


def _scheduler_options(value: str | Iterable[str]) -> str | tuple[str, ...]:
    return value if isinstance(value, str) else nonblank_texts(value)


def _texts(value: Mapping[str, Any]) -> dict[str, str]:
    return keys.each_value(text, value)


@attrs.frozen(field_transformer=keys.name_fields_in_errors)
class Cluster:
    """Where tasks can run, how many at a time, and what is particular to that site."""

    url: str = attrs.field(converter=_url)
    prefix: str = attrs.field(default="", converter=text, kw_only=True)
    ssh_config: str | None = attrs.field(default=None, converter=optional_text, kw_only=True)
    state_directory: str | None = attrs.field(default=None, converter=optional_text, kw_only=True)
    max_active: int | None = attrs.field(default=None, converter=optional(positive), kw_only=True)
    max_queued: int | None = attrs.field(default=None, converter=optional(positive), kw_only=True)
    partition: str | None = attrs.field(default=None, converter=optional_text, kw_only=True)
    account: str | None = attrs.field(default=None, converter=optional_text, kw_only=True)
    setup: str | None = attrs.field(default=None, converter=converters.lines, kw_only=True)
    working_directory: str | None = attrs.field(default=None, converter=optional_text, kw_only=True)
    extra_scheduler_options: str | tuple[str, ...] = attrs.field(default=(), converter=_scheduler_options, kw_only=True)
    max_time: timedelta | None = attrs.field(default=None, converter=time_limit, kw_only=True)
    max_mem: int | None = attrs.field(default=None, converter=megabytes, kw_only=True)
    settings: dict[str, str] = attrs.field(factory=dict, converter=_texts, kw_only=True, hash=False)


@attrs.frozen
class NamedCluster(Cluster):
    """A cluster that was given by a saved name. It has the URL and the keywords that the name had at that moment.

    The database keeps them, so its jobs can be reached whatever becomes of `clusters.toml`.
    """

    saved_name: str = attrs.field(kw_only=True)
    saved_options: dict[str, Any] = attrs.field(kw_only=True, hash=False)


def destination_of(cluster: Cluster) -> saved_clusters.Destination:
    if isinstance(cluster, NamedCluster):
        return saved_clusters.Destination(cluster.url, cluster.saved_name, cluster.saved_options)
    return saved_clusters.Destination(cluster.url)


def _with_saved_settings(cluster: Cluster) -> Cluster:
    """Look the cluster up in `clusters.toml`, if its `url` is a name."""
    if isinstance(cluster, NamedCluster):
        return cluster
    try:
        saved = saved_clusters.resolve(cluster.url)
    except (
        InvalidInputError
    ) as error:  # A mistake in that file has a path of its own, which must not be joined to ours.
        raise InvalidInputError("url", error.problem if error.field == "url" else str(error)) from None
    if not saved.name:
        return cluster
    own: dict[str, Any] = attrs.asdict(cluster, recurse=False) | {"url": saved.url}
    return NamedCluster(**own, saved_name=saved.name, saved_options=saved.options)


def host_of(cluster: Cluster) -> str | None:
    """Return the host that a cluster's URL names, or `None` for this machine."""
    return urlsplit(cluster.url).hostname


@attrs.frozen(kw_only=True, field_transformer=keys.name_fields_in_errors)
class Resources:
    """What one task asks for. Memory is megabytes or has a unit; a bare `time` is minutes."""

    cpus: int | None = attrs.field(default=None, converter=optional(positive))
    mem: int | None = attrs.field(default=None, converter=megabytes)
    time: timedelta | None = attrs.field(default=None, converter=time_limit)
    partition: str | None = attrs.field(default=None, converter=optional_text)
    gpus: int | None = attrs.field(default=None, converter=optional(count))
    nodes: int | None = attrs.field(default=None, converter=optional(positive))
    gpu_type: str | None = attrs.field(default=None, converter=optional_text)
    memory_per_cpu: int | None = attrs.field(default=None, converter=megabytes)

    def __attrs_post_init__(self) -> None:
        if self.mem and self.memory_per_cpu:
            raise InvalidInputError("memory_per_cpu", "cannot be given together with mem")

    def __getstate__(self) -> dict[str, Any]:
        return pickles.state_of(self, ("gpu_type", "memory_per_cpu"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.restore(self, state)


def _resources(value: Resources | Mapping[str, Any]) -> Resources:
    return keys.build(Resources, value)


@attrs.frozen(field_transformer=keys.name_fields_in_errors)
class InputSize:
    """Bounds, in bytes and inclusive, on the size of a file, folder or glob on the cluster."""

    path: str = attrs.field(converter=nonblank_text)
    size_min: int = attrs.field(default=0, converter=count, kw_only=True)
    size_max: int | None = attrs.field(default=None, converter=optional(count), kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.size_max is not None and self.size_max < self.size_min:
            raise InvalidInputError("size_max", "is less than size_min, so nothing can match")


def _input_size(value: InputSize | Mapping[str, Any] | None) -> InputSize | None:
    return None if value is None else keys.build(InputSize, value)


@attrs.frozen(kw_only=True, field_transformer=keys.name_fields_in_errors)
class SpecialCase:
    """Other resources for the tasks whose input is of a certain size."""

    name: str = attrs.field(default="", converter=text)
    files: InputSize | None = attrs.field(default=None, converter=_input_size)
    resources: Resources = attrs.field(factory=Resources, converter=_resources)


@attrs.frozen(field_transformer=keys.name_fields_in_errors)
class Transfer:
    """A file or folder to copy. `target` names the copy itself. `exclude` and `delete` are as for `copy`."""

    source: str = attrs.field(converter=nonblank_text)
    target: str | None = attrs.field(default=None, converter=optional_text)
    exclude: tuple[str, ...] = attrs.field(default=(), converter=nonblank_texts, kw_only=True)
    delete: bool = attrs.field(default=False, converter=converters.boolean, kw_only=True)

    def __attrs_post_init__(self) -> None:
        Rules(self.exclude)  # This refuses a faulty pattern.
        if self.delete and os.path.normpath(self.target or self.source) == ".":
            raise InvalidInputError("delete", "would empty the working directory; upload to a folder in it")
        if self.target and self.target.endswith("/") and not self.source.endswith("/"):
            name = self.source.rpartition("/")[2]
            raise InvalidInputError("target", f"names the copy itself, not its folder; write {self.target + name!r}")

    def __getstate__(self) -> dict[str, Any]:
        return pickles.state_of(self, ("exclude", "delete"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.restore(self, state)


@attrs.frozen(field_transformer=keys.name_fields_in_errors)
class Need:
    """A stage whose tasks must have succeeded first: all of them, or those whose `by` parameters equal a task's own."""

    stage: str = attrs.field(converter=nonblank_text)
    by: tuple[str, ...] = attrs.field(default=(), converter=nonblank_texts, kw_only=True)


def _selector(value: str) -> str:
    return converters.choice(value, "first", "random")


def _log_level(value: str) -> str:
    value = "WARN" if text(value).upper() == "WARNING" else value
    return converters.choice(value, "DEBUG", "INFO", "WARN", "ERROR")


def _slack(value: Mapping[str, str | None] | None) -> dict[str, str] | None:
    settings = keys.check_keys({} if value is None else value, ("channel", "token"))
    given = {key: text(item) for key, item in settings.items() if item}
    # slurm-pipeline's files switch Slack off by leaving either one empty.
    return given if len(given) == 2 else None


def _requirements(value: str | os.PathLike[str] | Iterable[str]) -> str | tuple[str, ...]:
    """One text names a file, and a list holds the requirements themselves."""
    return nonblank_text(value) if isinstance(value, str | os.PathLike) else nonblank_texts(value)


def _init_from_given_only(cls: type, fields: list[Any]) -> list[Any]:
    """An attrs field transformer that makes `_given` the only `init` field.

    `attrs.evolve` passes on every `init` field, after which every key would count as given.
    """
    return [field.evolve(init=field.name == "_given") for field in keys.name_fields_in_errors(cls, fields)]


@attrs.frozen(kw_only=True, field_transformer=_init_from_given_only)
class Properties:
    """How a campaign or one stage is run. A stage's properties override the campaign's, key by key."""

    conda_env: str | None = attrs.field(default=None, converter=optional_text)
    account: str | None = attrs.field(default=None, converter=optional_text)
    max_retries: int = attrs.field(default=3, converter=count)
    exp_backoff_factor: float = attrs.field(default=4, converter=converters.factor)
    failure_threshold: float = attrs.field(default=0.25, converter=converters.fraction)
    failure_threshold_activation: int = attrs.field(default=50, converter=positive)
    canary_count: int = attrs.field(default=0, converter=count)
    canary_selector: str = attrs.field(default="first", converter=_selector)
    canary_wait_time: float | None = attrs.field(default=None, converter=optional(converters.seconds))
    poll_interval: float = attrs.field(default=30, converter=converters.poll_interval)
    download_wait_time: float = attrs.field(default=60, converter=converters.seconds)
    keep_work_dir: bool = attrs.field(default=False, converter=converters.boolean)
    log_level: str = attrs.field(default="INFO", converter=_log_level)
    slack: dict[str, str] | None = attrs.field(default=None, converter=_slack, repr=False)
    notify: tuple[str, ...] = attrs.field(default=(), converter=nonblank_texts, repr=False)
    requirements: str | tuple[str, ...] = attrs.field(default=(), converter=_requirements, repr=False)
    _given: dict[str, Any] = attrs.field(factory=dict, alias="_given", eq=frozenset, repr=False)
    """The keys that were given, with their values. Only these override, even where a value is the default."""

    if not TYPE_CHECKING:  # Type checkers go by the fields above.

        def __init__(self, *, _given=(), **given):
            self.__attrs_init__()
            fields = attrs.fields_dict(Properties)
            for key, value in dict(_given, **given).items():
                if key not in fields:
                    raise TypeError(f"Properties() got an unexpected keyword argument {key!r}")
                self._given[key] = fields[key].converter(value)
                object.__setattr__(self, key, self._given[key])

    def __or__(self, other: "Properties") -> "Properties":
        return Properties(**self._given | other._given)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.state_of(self, ("requirements",))

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.restore(self, state)


def is_given(properties: Properties, key: str) -> bool:
    """Whether somebody chose the key's value, even if that is the default."""
    return key in properties._given  # noqa: SLF001 - A method would be part of the public class.


def to_properties(value: Properties | Mapping[str, Any]) -> Properties:
    return keys.build(Properties, value)


def _params(value: Mapping[str, Iterable[Any]] | Iterable[Params]) -> Grid | tuple[Params, ...]:
    if isinstance(value, Iterable) and not isinstance(value, Mapping | str):
        return keys.each_item(keys.mapping, value)
    return to_grid(value)


def _special_cases(values: Iterable[SpecialCase | Mapping[str, Any]]) -> tuple[SpecialCase, ...]:
    return keys.each_item(lambda value: keys.build(SpecialCase, value), values)


def _transfers(values: str | Iterable[str | os.PathLike[str] | Transfer]) -> tuple[Transfer, ...]:
    def transfer(value: Any) -> Transfer:
        is_path = isinstance(value, str | os.PathLike)
        return Transfer(value) if is_path else keys.build(Transfer, value)

    return keys.each_item(transfer, values)


def _needs(values: str | Need | Iterable[str | Need | Mapping[str, Any]]) -> tuple[Need, ...]:
    def need(value: Any) -> Need:
        return keys.build(Need, value) if isinstance(value, Need | Mapping) else Need(nonblank_text(value))

    needs = keys.each_item(need, values)
    names = [each.stage for each in needs]
    for index, name in enumerate(names):
        if names.index(name) < index:
            raise InvalidInputError(f"[{index}]", f"names {name!r} a second time")
    return needs


def _options_by_cluster(
    value: str | Iterable[str] | Mapping[str, str | Iterable[str]],
) -> str | tuple[str, ...] | dict[str, str | tuple[str, ...]]:
    return keys.each_value(_scheduler_options, value) if isinstance(value, Mapping) else _scheduler_options(value)


def _command(value: str | os.PathLike[str]) -> str:
    return shell_command(value, "") if isinstance(value, os.PathLike) else nonblank_text(value)


def _warning_time(value: float | str | timedelta) -> float:
    return converters.seconds(value, low=1)


def _exit_codes(values: int | Iterable[int]) -> tuple[int, ...]:
    return keys.each_item(positive, values)


def _retried_codes(values: int | Iterable[int]) -> tuple[int, ...]:
    if max(codes := _exit_codes(values), default=0) > 255:
        raise ValueError(f"has {max(codes)}, but exit codes go up to 255")
    return codes


def _environment(value: Mapping[str, Any]) -> dict[str, str]:
    for name in (environment := _texts(value)):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise InvalidInputError(name, "is no variable name; use letters, digits and underscores")
    return environment


_LATER_STAGE_KEYS = (
    *("warn_before", "requeue_on", "max_requeues", "hold", "extra_scheduler_options", "requirements"),
    *("needs", "inputs", "retry_on_exit_codes", "input_files", "output_files"),
)


@attrs.frozen(kw_only=True, field_transformer=keys.name_fields_in_errors)
class Stage:
    """One command, run once for each set of parameters, or just once if it has none."""

    name: str = attrs.field(converter=nonblank_text)
    command: str | None = attrs.field(default=None, converter=optional(_command))
    script: str | None = attrs.field(default=None, converter=optional(nonblank_text))
    params: Grid | tuple[Params, ...] | None = attrs.field(default=None, converter=optional(_params), repr=False)
    param_generator_file: str | None = attrs.field(default=None, converter=optional_text)
    param_files: tuple[str, ...] = attrs.field(default=(), converter=nonblank_texts)
    n: int | None = attrs.field(default=None, converter=optional(count))
    resources: Resources = attrs.field(factory=Resources, converter=_resources)
    special_cases: tuple[SpecialCase, ...] = attrs.field(default=(), converter=_special_cases)
    log_dir: str | None = attrs.field(default=None, converter=optional_text)
    environment: dict[str, str] = attrs.field(factory=dict, converter=_environment, repr=False)
    setup: str | None = attrs.field(default=None, converter=converters.lines)
    notify_email: str | None = attrs.field(default=None, converter=optional_text)
    warn_before: float | None = attrs.field(default=None, converter=optional(_warning_time))
    requeue_on: tuple[int, ...] = attrs.field(default=(), converter=_exit_codes)
    max_requeues: int | None = attrs.field(default=None, converter=optional(positive))
    clusters: tuple[str, ...] = attrs.field(default=(), converter=nonblank_texts)
    upload: tuple[Transfer, ...] = attrs.field(default=(), converter=_transfers)
    download: tuple[Transfer, ...] = attrs.field(default=(), converter=_transfers)
    skip_if_exists: str | None = attrs.field(default=None, converter=optional_text)
    properties: Properties = attrs.field(factory=Properties, converter=to_properties)
    needs: tuple[Need, ...] | None = attrs.field(default=None, converter=optional(_needs))
    inputs: tuple[str, ...] = attrs.field(default=(), converter=nonblank_texts)
    retry_on_exit_codes: tuple[int, ...] = attrs.field(default=(), converter=_retried_codes)
    hold: bool = attrs.field(default=False, converter=converters.boolean)
    extra_scheduler_options: str | tuple[str, ...] | dict[str, str | tuple[str, ...]] = attrs.field(
        default=(), converter=_options_by_cluster
    )
    requirements: str | tuple[str, ...] | None = attrs.field(
        default=None, converter=optional(_requirements), repr=False
    )
    input_files: tuple[str, ...] = attrs.field(default=(), converter=nonblank_texts)
    output_files: tuple[str, ...] = attrs.field(default=(), converter=nonblank_texts)

    def __attrs_post_init__(self) -> None:
        if not self._one_of("command", "script"):
            raise InvalidInputError("command", "is required, or else script")
        for index, download in enumerate(self.download):
            for key in ("exclude", "delete"):
                if getattr(download, key):
                    raise InvalidInputError(f"download[{index}].{key}", "is only for uploads")
        self._one_of("params", "param_generator_file", "param_files")
        if self.requirements is not None and is_given(self.properties, "requirements"):
            raise InvalidInputError("requirements", "cannot be given together with properties.requirements")

    def __getstate__(self) -> dict[str, Any]:
        return pickles.state_of(self, _LATER_STAGE_KEYS)

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.restore(self, state)

    def _one_of(self, *names: str) -> bool:
        """Return whether one of these keys is given. Several are refused."""
        given = [key for key in names if getattr(self, key) not in (None, ())]
        if len(given) > 1:
            raise InvalidInputError(given[1], f"cannot be given together with {given[0]}")
        return bool(given)


def to_stages(values: Iterable[Stage]) -> tuple[Stage, ...]:
    if not (stages := keys.each_item(lambda value: keys.build(Stage, value), values)):
        raise ValueError("needs at least one stage")
    names = [stage.name for stage in stages]
    for index, name in enumerate(names):
        if names.index(name) < index:
            raise InvalidInputError(f"[{index}].name", f"{name!r} names an earlier stage too")
    return stages


def to_clusters(value: Cluster | str | Iterable[Cluster | str] | Mapping[str, Cluster | str]) -> dict[str, Cluster]:
    """Return clusters by name. One that is given none is called by its saved name, its host or its scheduler."""

    def cluster(item: object) -> Cluster:
        return _with_saved_settings(Cluster(item) if isinstance(item, str) else keys.build(Cluster, item))

    if isinstance(value, Mapping):
        clusters = keys.each_value(cluster, value)
    else:
        clusters = {}
        for each in [cluster(value)] if isinstance(value, Cluster | str) else keys.each_item(cluster, value):
            if (name := destination_of(each).name or host_of(each) or each.url) in clusters:
                raise ValueError(f"has {name!r} twice; write a mapping, which gives each cluster a name of its own")
            clusters[name] = each
    if not clusters:
        raise ValueError("needs at least one cluster")
    return clusters

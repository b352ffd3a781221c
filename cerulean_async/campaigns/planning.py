"""Expand each stage into tasks, and find every mistake that can be found without a cluster."""

import hashlib
import posixpath
from collections.abc import Iterator
from pathlib import Path

import attrs

from cerulean_async.campaigns.model import Cluster, Properties, Stage
from cerulean_async.campaigns.parameters import MAX_TASKS, grid_size, parameter_files, parameter_sets, table_warnings
from cerulean_async.campaigns.settings import suggestion, under
from cerulean_async.campaigns.templates import fill, placeholders, shell_template
from cerulean_async.campaigns.transfers import download_paths, upload_paths
from cerulean_async.campaigns.values import Params, encode, encode_twice, summary
from cerulean_async.errors import InvalidInputError

MAX_PARAMS_BYTES = 100_000

Tasks = dict[bytes, str]
"""Each task's parameters as JSON, by its identity, in order."""


@attrs.frozen
class StagePlan:
    """A stage, with all that it inherits from its campaign."""

    stage: Stage
    properties: Properties
    clusters: dict[str, Cluster]
    directory: Path
    label: str
    """How errors refer to the stage."""

    @property
    def name(self) -> str:
        return self.stage.name

    def missing_inputs(self) -> list[Path]:
        uploads = [upload_paths(transfer, self.directory)[0] for transfer in self.stage.upload]
        return [path for path in [*parameter_files(self.stage, self.directory), *uploads] if not path.exists()]

    def warnings(self) -> list[str]:
        """Return what may be a mistake in a stage that has passed its checks. This blocks."""
        stage = self.stage
        if missing := self.missing_inputs():
            warnings = [f"there is no {path} yet; an earlier stage must write it" for path in missing]
        else:
            warnings = list(table_warnings(stage, self.directory, _used(stage)))
        if stage.n and not stage.param_files:
            warnings.append("n has no effect: it applies only to param_files")
        return warnings


def plan_stage(
    stage: Stage, properties: Properties, clusters: dict[str, Cluster], directory: Path, label: str
) -> StagePlan:
    for name in stage.clusters:
        if name not in clusters:
            raise InvalidInputError(f"{label}.clusters", f"there is no cluster {name!r}; {suggestion(name, clusters)}")
    own = {name: clusters[name] for name in stage.clusters or clusters}
    return StagePlan(stage, properties | stage.properties, own, directory, label)


def expand_all(plans: list[StagePlan]) -> Iterator[tuple[StagePlan, Tasks | None]]:
    """Yield each stage's tasks, or `None` for one whose input an earlier stage may yet write."""
    room = MAX_TASKS
    for plan in plans:  # Grids that are too large together are refused before any is expanded.
        if isinstance(plan.stage.params, dict):
            with under(f"{plan.label}.params"):
                room -= grid_size(plan.stage.params, room)
    room = MAX_TASKS
    may_be_written = False
    for plan in plans:
        tasks = None if may_be_written and plan.missing_inputs() else expand(plan, room)
        room -= len(tasks or ())
        # slurm-pipeline reads parameter files only when their stage starts, and its users' scripts rely on that.
        may_be_written = may_be_written or bool(plan.stage.script or plan.stage.download)
        yield plan, tasks


def expand(plan: StagePlan, room: int = MAX_TASKS) -> Tasks:
    stage = plan.stage
    tasks: Tasks = {}
    with under(plan.label):
        _check_uploads(plan)
        _check_downloads(stage)
        checker = _Checker(stage)
        stem = hashlib.sha256(encode([stage.name, stage.command, stage.script]).encode())
        for number, params in enumerate(parameter_sets(stage, plan.directory, checker.used), 1):
            if number > room:
                raise ValueError(f"takes the campaign past the limit of {MAX_TASKS:,} tasks")
            text, canonical = checker.checked(number, params)
            identity = stem.copy()
            identity.update(canonical.encode())
            tasks.setdefault(identity.digest()[:16], text)
        if not tasks:
            raise ValueError("has no tasks: its parameters hold no rows")
    return tasks


def _check_uploads(plan: StagePlan) -> None:
    for index, transfer in enumerate(plan.stage.upload):
        source, target = upload_paths(transfer, plan.directory)
        with under(f"upload[{index}]"):
            if placeholders(transfer.source + target):
                raise ValueError("cannot hold a {{param}}: uploads are sent once, for all tasks")
            if not source.exists():
                raise ValueError(f"there is no {source}")


def _check_downloads(stage: Stage) -> None:
    for index, transfer in enumerate(stage.download):
        if "*" in fill(transfer.source, dict.fromkeys(placeholders(transfer.source), "")):
            raise InvalidInputError(f"download[{index}]", "takes no glob; name each file, or their folder")


def _templates(stage: Stage) -> Iterator[tuple[str, str | None]]:
    for key in ("command", "script", "setup", "log_dir", "skip_if_exists"):
        yield key, getattr(stage, key)
    for name, value in stage.environment.items():
        yield f"environment.{name}", value
    for index, case in enumerate(stage.special_cases):
        yield f"special_cases[{index}].files.path", case.files.path if case.files else None
    for index, transfer in enumerate(stage.download):
        yield f"download[{index}]", transfer.source + (transfer.target or "")


def _used(stage: Stage) -> dict[str, str]:
    """Return each placeholder, with a key that holds it."""
    return {name: key for key, template in _templates(stage) for name in placeholders(template or "")}


class _Checker:
    """Holds each task's parameters against all the places in which the stage uses them."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.used = _used(stage)
        self._sources: dict[str, str] = {}
        name = posixpath.basename((stage.skip_if_exists or "").rstrip("/"))
        self._result_name = name if placeholders(name) else None
        self._arithmetic = {}
        for key in ("command", "setup"):
            with under(key):
                if (template := shell_template(getattr(stage, key) or "")).in_arithmetic:
                    self._arithmetic[key] = template

    def checked(self, number: int, params: Params) -> tuple[str, str]:
        """Return the parameters as JSON: as given, and with sorted keys."""
        try:
            text, canonical = encode_twice(params)
        except ValueError as error:
            problem = error.problem if isinstance(error, InvalidInputError) else error
            raise ValueError(f"a parameter of task {number} {problem}") from None
        if len(text) > MAX_PARAMS_BYTES:
            raise ValueError(f"task {number} has over {MAX_PARAMS_BYTES // 1000} kB of parameters; pass them as a file")
        for name, key in self.used.items():
            if name not in params:
                raise InvalidInputError(
                    key,
                    f"{{{{{name}}}}} is not a parameter of task {number} ({summary(params)}); "
                    + suggestion(name, list(params)),
                )
        for key, template in self._arithmetic.items():
            with under(key):
                template.check(params)
        if self._result_name and posixpath.normpath(fill(self._result_name, params)) in (".", "..", "/"):
            problem = f"names only a folder, which all tasks share, for task {number} ({summary(params)})"
            raise InvalidInputError("skip_if_exists", problem)
        for index, transfer in enumerate(self._stage.download):
            with under(f"download[{index}]"):
                source, target = download_paths(transfer, params)
                if (other := self._sources.setdefault(target, source)) != source:
                    raise ValueError(f"{other!r} and {source!r} would both be saved as {target!r}")
        return text, canonical

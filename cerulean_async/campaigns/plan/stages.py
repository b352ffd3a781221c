"""A stage together with all that it inherits from its campaign."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from cerulean_async.campaigns.model import Cluster, Properties, Stage, destination_of
from cerulean_async.campaigns.plan import parameters, templates, transfers
from cerulean_async.campaigns.reports import Event
from cerulean_async.environments import Requirements, read_requirements
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.spelling import suggestion


@attrs.frozen
class StagePlan:
    """A stage, with its merged properties and the clusters that may run it."""

    stage: Stage
    properties: Properties
    clusters: dict[str, Cluster]
    directory: Path
    """Where relative local paths start."""
    label: str
    """How errors refer to the stage."""
    upstream: tuple[Stage, ...]
    """The stages that it needs or follows, directly or through others."""

    @property
    def name(self) -> str:
        return self.stage.name

    def used_parameters(self) -> dict[str, str]:
        """Return the name in each `{{placeholder}}`, with one of the stage's keys that holds it."""
        return {
            name: key for key, template in _templates(self.stage) for name in templates.placeholders(template or "")
        }

    def requirements(self) -> Requirements:
        """Return the packages that the stage's tasks need. This blocks."""
        given = self.properties.requirements
        if given and self.properties.conda_env:
            problem = "cannot be given together with conda_env, whose packages it would hide"
            raise InvalidInputError("requirements", f"{problem}; to use only conda's Python, activate it in setup")
        if not isinstance(given, str):
            return read_requirements(given, folder=self.directory)
        if not (path := parameters.local_path(self.directory, given)).exists():
            missing = "a URL names no file here" if "://" in given else f"there is no file {path}"
            raise InvalidInputError("requirements", f"{missing}; packages go in a list, as in [numpy, scipy]")
        return read_requirements(path.absolute())

    def writers_of(self, path: str) -> set[str]:
        """Return the upstream stages that may download to this local path, which may hold placeholders."""
        return {stage.name for stage in self.upstream if transfers.may_download_to(stage, path, self.directory)}

    def possible_writers(self) -> set[str]:
        """Return the upstream stages that may write a parameter file or an upload without naming it.

        slurm-pipeline reads parameter files only when their stage starts, and its users' scripts rely on that.
        """
        return {stage.name for stage in self.upstream if stage.script or (stage.download and self.stage.needs is None)}

    def parameter_writers(self) -> set[str]:
        """Return the upstream stages that must have ended before the parameter files can be read. This blocks."""
        writers = set()
        for path in parameters.parameter_files(self.stage, self.directory):
            writers |= self.writers_of(str(path)) or (set() if path.exists() else self.possible_writers())
        return writers

    def missing_parameter_files(self) -> list[Path]:
        return [path for path in parameters.parameter_files(self.stage, self.directory) if not path.exists()]

    def missing_files(self) -> list[Path]:
        """Return the missing parameter files, and the missing uploads and inputs that all tasks share. This blocks."""
        names = [*(upload.source for upload in self.stage.upload), *self.stage.inputs]
        shared = [parameters.local_path(self.directory, name) for name in names if not templates.placeholders(name)]
        return [*self.missing_parameter_files(), *(path for path in shared if not path.exists())]

    def warnings(self) -> list[str]:
        """Return what may be a mistake in a stage that has passed its checks. This blocks."""
        unexplained = [path for path in self.missing_files() if not self.writers_of(str(path))]
        warnings = [f"there is no {path} yet; an earlier stage must write it" for path in unexplained]
        if not self.missing_parameter_files():
            warnings += parameters.table_warnings(self.stage, self.directory, self.used_parameters())
        if self.stage.n and not self.stage.param_files:
            warnings.append("n has no effect: it applies only to param_files")
        return warnings


def plan_stage(
    stage: Stage,
    upstream: tuple[Stage, ...],
    properties: Properties,
    clusters: dict[str, Cluster],
    directory: Path,
    label: str,
) -> StagePlan:
    options = stage.extra_scheduler_options
    named = {"clusters": stage.clusters, "extra_scheduler_options": options if isinstance(options, dict) else ()}
    for key, names in named.items():
        for name in names:
            if name not in clusters:
                problem = f"there is no cluster {name!r}; {suggestion(name, clusters)}"
                raise InvalidInputError(f"{label}.{key}", problem)
    properties |= stage.properties
    if stage.requirements is not None:
        properties |= Properties(requirements=stage.requirements)
    own = {name: _with_stage_options(name, clusters[name], stage) for name in stage.clusters or clusters}
    return StagePlan(stage, properties, own, directory, label, upstream)


def saved_defaults(cluster: Cluster) -> dict[str, Any]:
    """Return the fields that the cluster's scheduler fills in, where a job leaves them unset."""
    return dict(destination_of(cluster).options.get("job_defaults", {}))


def _with_stage_options(name: str, cluster: Cluster, stage: Stage) -> Cluster:
    """Add the stage's native options to the cluster's. A job's own replace the saved ones, so those are repeated."""
    options = stage.extra_scheduler_options
    if not (added := options.get(name) if isinstance(options, dict) else options):
        return cluster
    saved = saved_defaults(cluster).get("extra_scheduler_options", ())
    parts = (cluster.extra_scheduler_options or saved, added)
    lines = [line for part in parts for line in ([part] if isinstance(part, str) else part) if line.strip()]
    return attrs.evolve(cluster, extra_scheduler_options=lines)


def reaches_log_level(plans: list[StagePlan], event: Event) -> bool:
    """Whether the event reaches the `log_level` of its stage, or of any stage if it has none."""
    levels = [plan.properties.log_level for plan in plans if event.stage in (None, plan.name)]
    return any(event.level >= logging.getLevelNamesMapping()[level] for level in levels)


def _templates(stage: Stage) -> Iterator[tuple[str, str | None]]:
    """Yield each key that may hold placeholders, with its text."""
    for key in ("command", "script", "setup", "log_dir", "skip_if_exists"):
        yield key, getattr(stage, key)
    for name, value in stage.environment.items():
        yield f"environment.{name}", value
    for index, case in enumerate(stage.special_cases):
        yield f"special_cases[{index}].files.path", case.files.path if case.files else None
    for key in ("upload", "download"):
        for index, transfer in enumerate(getattr(stage, key)):
            yield f"{key}[{index}]", transfer.source + (transfer.target or "")
    for key in ("inputs", "input_files", "output_files"):
        for index, path in enumerate(getattr(stage, key)):
            yield f"{key}[{index}]", path

"""A stage together with all that it inherits from its campaign."""

import logging
from collections.abc import Iterator
from pathlib import Path

import attrs

from cerulean_async.campaigns.model import Cluster, Properties, Stage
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

    def missing_inputs(self) -> list[Path]:
        """Return the parameter files and uploads that do not exist. This blocks."""
        uploads = [transfers.upload_paths(transfer, self.directory)[0] for transfer in self.stage.upload]
        return [
            path for path in [*parameters.parameter_files(self.stage, self.directory), *uploads] if not path.exists()
        ]

    def warnings(self) -> list[str]:
        """Return what may be a mistake in a stage that has passed its checks. This blocks."""
        if missing := self.missing_inputs():
            warnings = [f"there is no {path} yet; an earlier stage must write it" for path in missing]
        else:
            warnings = list(parameters.table_warnings(self.stage, self.directory, self.used_parameters()))
        if self.stage.n and not self.stage.param_files:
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
    for index, transfer in enumerate(stage.download):
        yield f"download[{index}]", transfer.source + (transfer.target or "")

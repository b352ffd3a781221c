"""A stage's `inputs`: which local paths each task's result depends on, and what they hold now."""

import functools
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import attrs

from cerulean_async.campaigns.model import Stage
from cerulean_async.campaigns.plan import parameters, templates
from cerulean_async.campaigns.plan.digests import ContentDigests
from cerulean_async.campaigns.values import Params
from cerulean_async.files.sync.rules import Rules

InputPath = tuple[str, str]
"""An input as the stage names it, and the same with a task's parameters filled in."""
InputDigests = dict[InputPath, str | None]

_NEVER_INPUT = ("__pycache__/", ".git")  # Python and git write these while the code stays as it is.


@attrs.frozen(slots=False)
class StageInputs:
    """The inputs of one stage. The database holds `excluded`, so that the status can check them without the file."""

    excluded: dict[str, list[str]]
    """For each input, the patterns of what does not count: those of the stage's upload of the same path."""

    @classmethod
    def of(cls, stage: Stage) -> Self:
        patterns = {posixpath.normpath(upload.source): list(upload.exclude) for upload in stage.upload}
        return cls({name: patterns.get(name, []) for name in map(posixpath.normpath, stage.inputs)})

    @functools.cached_property
    def parameter_names(self) -> frozenset[str]:
        return frozenset(name for template in self.excluded for name in templates.placeholders(template))

    def paths(self, params: Params) -> tuple[InputPath, ...]:
        """Return a task's inputs. A task from before an edit may lack a parameter, and then they are not found."""
        if not self.parameter_names.issubset(params):
            return tuple((name, name) for name in self.excluded)
        return tuple((name, templates.fill(name, params)) for name in self.excluded)

    def read(self, paths: Iterable[InputPath], directory: Path, digests: ContentDigests) -> InputDigests:
        """Return the digest of each of these paths. This blocks."""
        rules = {name: Rules([*patterns, *_NEVER_INPUT]) for name, patterns in self.excluded.items()}
        return {(name, path): digests.of(parameters.local_path(directory, path), rules[name]) for name, path in paths}

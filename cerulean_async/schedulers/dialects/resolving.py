"""From a job as its caller wrote it to the one that is submitted, with its native options and its defaults."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from cerulean_async.jobs import JobSpec, check_combinations, with_defaults
from cerulean_async.schedulers.dialects.base import Dialect
from cerulean_async.schedulers.dialects.options.directives import FIELD, prefix_of

_COMMENT = re.compile(r"^[ \t]*(#.*)", re.MULTILINE)


def resolve(
    dialect: Dialect, written: JobSpec, defaults: Mapping[str, Any], words: Sequence[str] | None = None
) -> JobSpec:
    """Return the checked job. `words` are its native options, if bash on the cluster has had a say in them.

    A field wins over a native option, and a native option over a default.
    """
    spec = written
    if FIELD in defaults and not (spec.resources.extra_scheduler_options or spec.script):
        spec = attrs.evolve(spec, resources=attrs.evolve(spec.resources, extra_scheduler_options=defaults[FIELD]))
    if spec.script:
        spec = dialect.interpret_script(spec, tuple(words or ()))
    else:
        spec = dialect.interpret(spec) if words is None else dialect.interpret_words(spec, tuple(words))
    if defaults and not spec.unexpanded:
        spec = with_defaults(spec, defaults, [FIELD, *dialect.fields_in_options(spec.resources)])
    if not spec.unexpanded:
        check_combinations(spec.resources, spec.resources.warn_before and dialect.time_limit(spec.resources))
    dialect.check(spec)
    if warnings := _about_directives(written):
        spec = attrs.evolve(spec, warnings=(*spec.warnings, *warnings))
    return spec if spec is written else attrs.evolve(spec, written=written)


def _about_directives(spec: JobSpec) -> tuple[str, ...]:
    """Return a warning if the command looks like a batch script. Bash takes its directives for comments."""
    for field, code in (("command", spec.command), ("setup", spec.setup or "")):
        if (
            "#" in code
            and not spec.script
            and (prefix := next(filter(None, map(prefix_of, _COMMENT.findall(code))), None))
        ):
            return (f"The {prefix} lines in {field} have no effect; use submit_script, or move them to {FIELD}",)
    return ()

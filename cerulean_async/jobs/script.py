"""A batch script that its user wrote for the scheduler, as `submit_script` is given it."""

import attrs


@attrs.frozen(kw_only=True, repr=False)
class BatchScript:
    """A script's text, and how it is to be called. It has no `repr`, as the text may hold secrets."""

    path: str
    """Where it was read, here or on the cluster. Its last part is the job's default name."""
    text: str
    arguments: tuple[str, ...] = ()
    working_directory: str | None = None
    default_requests: str = ""
    """What the scheduler's own command would have read besides, in files on the cluster."""


@attrs.frozen(kw_only=True, repr=False)
class ScriptSpec:
    """What a dialect has read in a batch script."""

    source: BatchScript
    options: tuple[str, ...]
    """The words of its directives, with the scheduler's defaults written out."""
    passed_options: tuple[str, ...] = ()
    """The words that the scheduler gets as they are, such as those for the array."""
    kept_lines: str = ""
    """Directives that the scheduler is to read in job.sh."""
    indices: str | None = None
    """The indices of its array, as in `1,5-9:2`."""
    task_suffix: str = ""
    """What a task adds to the name of an output file that the scheduler chooses. It may hold placeholders."""

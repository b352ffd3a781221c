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

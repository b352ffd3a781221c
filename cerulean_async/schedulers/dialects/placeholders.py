"""The parts of an output file's name that are known only later, as Slurm's `%j` is.

A placeholder stands in the path between two NULs. No path can hold one, so users' text is never taken for it.
Records hold such paths, so the names here are part of their format.
"""

import enum
import re
from collections.abc import Callable, Mapping

_PLACEHOLDER = re.compile(r"\0([0-9]*)([a-z_]+)\0")


class Placeholder(enum.StrEnum):
    """What a placeholder stands for."""

    NAME = "name"
    USER = "user"
    NUMBER = "number"
    """The number of the job, or of its whole array."""
    OWN_ID = "own_id"
    """The id that the job gives itself. A task of an array may get it only when it starts."""
    INDEX = "index"
    """A task's place in its array, from 0."""
    INDEX_FROM_ONE = "index_from_one"
    HOST = "host"
    """The job's first node, as the scheduler calls it."""
    SHORT_HOST = "short_host"
    """The same node, as its kernel calls it, without the domain."""

    def mark(self, width: int = 0) -> str:
        """Return the placeholder as it stands in a path. Its value will be padded with zeros to `width`."""
        return f"\0{width or ''}{self.value}\0"


def used_in(path: str) -> set[str]:
    """Return the names of the placeholders in a path."""
    return {name for _, name in _PLACEHOLDER.findall(path)}


def fill(path: str, values: Mapping[Placeholder, object]) -> str:
    """Put these values into a path. A placeholder whose value is missing or `None` stays."""

    def value_of(match: re.Match[str]) -> str:
        value = next((value for name, value in values.items() if name == match[2]), None)
        return match[0] if value is None else str(value).zfill(int(match[1] or 0))

    return _PLACEHOLDER.sub(value_of, path)


def of_task(
    path: str,
    *,
    owner: str | None,
    is_array: bool,
    task: int,
    own_id: str | None,
    host: str | None,
    machine: str | None,
) -> str | None:
    """Return the file of one task, from what its record holds, or `None` while a part of the name is not known."""
    if "\0" not in path:
        return path
    values = {
        Placeholder.NUMBER: owner and owner.partition(".")[0],
        Placeholder.OWN_ID: own_id or (None if is_array else owner),
        Placeholder.INDEX: task,
        Placeholder.INDEX_FROM_ONE: task + 1,
        Placeholder.HOST: host,
        Placeholder.SHORT_HOST: machine and machine.partition(".")[0],
    }
    filled = fill(path, values)
    return None if "\0" in filled else filled


def render(path: str, native: Mapping[Placeholder, str], escape: Callable[[str], str] = str) -> str:
    """Return the path in a scheduler's own notation. `{width}` in a `native` form stands for the width, if any."""
    first, *rest = _PLACEHOLDER.split(path)
    parts = [escape(first)]
    for width, name, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        parts += [native[Placeholder(name)].replace("{width}", width), escape(text)]
    return "".join(parts)


def differs_by_task(path: str) -> bool:
    """Whether no two tasks get the same file, be they of one array or of several."""
    names = used_in(path)
    indexed = Placeholder.INDEX in names or Placeholder.INDEX_FROM_ONE in names
    return Placeholder.OWN_ID in names or (Placeholder.NUMBER in names and indexed)

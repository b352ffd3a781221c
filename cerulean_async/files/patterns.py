"""Glob patterns. The shell, whose locale cannot be relied on, only narrows the search, and the client decides."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks

# This matches the part of a name from its first wildcard to its last.
_WILDCARDS = re.compile(r"[*?\[](.*[*?\]])?", re.DOTALL)


class GlobPattern:
    """A pattern of `RemotePath.glob`: the steps of the search on the cluster, and the test of what that finds."""

    def __init__(self, text: str) -> None:
        self._segments = [segment for segment in checks.filled(text, "pattern").split("/") if segment not in ("", ".")]
        if text.startswith("/") or not self._segments:
            raise InvalidInputError("pattern", "must name something below the folder, such as `*.csv`")
        self.steps = [name if name == "**" else _WILDCARDS.sub("/", name, 1) for name in self._segments]
        """The arguments of `_glob` in paths.sh, in which a slash stands for any text."""
        if text.endswith("/"):
            self.steps.append(".")  # A final slash asks for folders, and only a folder holds ".".

    def matches(self, path: str) -> bool:
        return _matches([name for name in path.split("/") if name != "."], self._segments)


def _matches(names: Sequence[str], segments: Sequence[str]) -> bool:
    if not segments:
        return not names
    if segments[0] == "**":
        return any(_matches(names[skipped:], segments[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], segments[0]) and _matches(names[1:], segments[1:])

"""Glob patterns. The shell, whose locale cannot be relied on, only narrows the search, and the client decides."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks

_WILD_STRETCH = re.compile(r"[*?\[](.*[*?\]])?", re.DOTALL)


class Pattern:
    def __init__(self, text: str) -> None:
        self._segments = [segment for segment in checks.filled(text, "pattern").split("/") if segment not in ("", ".")]
        if text.startswith("/") or not self._segments:
            raise InvalidInputError("pattern", "must name something below the folder, such as `*.csv`")
        self.steps = [name if name == "**" else _WILD_STRETCH.sub("/", name, 1) for name in self._segments]
        """For `_glob` in paths.sh."""
        if text.endswith("/"):
            self.steps.append(".")  # Only a folder has one.

    def matches(self, path: str) -> bool:
        return _matches([name for name in path.split("/") if name != "."], self._segments)


def _matches(names: Sequence[str], segments: Sequence[str]) -> bool:
    if not segments:
        return not names
    if segments[0] == "**":
        return any(_matches(names[skipped:], segments[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], segments[0]) and _matches(names[1:], segments[1:])

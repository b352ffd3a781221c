"""Which places of a tree are excluded, by patterns that mean what they do in a .gitignore."""

import contextlib
import errno
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cerulean_async.errors import InvalidInputError
from cerulean_async.files.entries import Parts
from cerulean_async.files.os_errors import os_error
from cerulean_async.files.scripts import as_remote_name

# pathspec lets a pattern match all below a folder too, which is wrong once "!" has taken that folder back. With this
# last step on both the pattern and the path, only the path itself can match.
_END = "/\0"
_TRAILING_SPACES = re.compile(r"((?:\\.|[^\\])*?) *", re.DOTALL)
# Git knows these names within brackets, and pathspec does not.
_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:blank:]": " \t",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": " \t\n\r",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}
# This matches all that `find` might read in another way than git does.
_UNSURE = re.compile(r"\[.*\]|\*\*+/?|\\.|[?\[\\]", re.DOTALL)


class _Pattern(NamedTuple):
    text: str
    regex: re.Pattern[str]
    excludes: bool
    only_folders: bool
    anchored: bool


class Rules:
    """The caller's patterns, and below them in rank those of any .gitignore files.

    `also_excludes` is for single places, of which there may be too many to try a pattern for each.
    """

    def __init__(self, patterns: Iterable[str], also_excludes: Callable[[Parts], bool] | None = None) -> None:
        self._also_excludes = also_excludes
        self._own: list[_Pattern] = []
        self._by_folder: dict[Parts, list[_Pattern]] = {}
        for position, line in enumerate(patterns):
            try:
                if line.removeprefix("!").startswith(("./", "../")):
                    raise ValueError("it would match nothing; the top of the tree is a leading slash, as in /build")
                if "\n" in line.rstrip("\r\n"):
                    raise ValueError("it has several lines; give a list of patterns")
                self._own += _parse(as_remote_name(line).rstrip("\r\n"))
            except ValueError as error:
                raise InvalidInputError(f"exclude[{position}]", f"cannot use {line!r}: {error}") from None

    def add_file(self, folder: Parts, content: bytes, filename: str) -> None:
        """Take the .gitignore of a folder. As git does, this passes over lines that are no patterns."""
        if b"\0" in content:  # Git would ignore nothing, and so would we send all that was meant to stay.
            raise os_error(errno.EINVAL, filename, "Git cannot read UTF-16 or other text with NULs; save it as UTF-8")
        patterns = self._by_folder[folder] = []
        for line in content.decode("utf-8-sig", "surrogateescape").split("\n"):
            with contextlib.suppress(ValueError):
                patterns += _parse(line.removesuffix("\r"))

    def excludes(self, parts: Parts, *, is_folder: bool) -> bool:
        """Whether this place is excluded, given that the folders above it are not."""
        if self._also_excludes and self._also_excludes(parts):
            return True
        verdict = _verdict(self._own, parts, is_folder)
        depth = len(parts) if self._by_folder else 0
        while verdict is None and depth:
            depth -= 1
            verdict = _verdict(self._by_folder.get(parts[:depth], ()), parts[depth:], is_folder)
        return bool(verdict)

    def stops(self) -> list[tuple[str, str]]:
        """Tests for `find`, one of which every excluded folder passes. Other folders may pass them too."""
        tests = set()
        for folder, patterns in [((), self._own), *self._by_folder.items()]:
            above = "".join(re.sub(r"[?\[\\]", "*", name) + "/" for name in folder)
            for pattern in patterns:
                wide = _UNSURE.sub("*", pattern.text)
                if pattern.excludes and (pattern.anchored or folder):
                    tests.add(("-path", f"./{above}{'' if pattern.anchored else '*'}{wide}"))
                elif pattern.excludes:
                    tests.add(("-name", wide))
        return sorted(tests)


def _verdict(patterns: Sequence[_Pattern], parts: Parts, is_folder: bool) -> bool | None:
    """What the last pattern that matches says, if any does."""
    if patterns:
        path = as_remote_name("/".join(parts)) + _END
        name = path[path.rfind("/", 0, -len(_END)) + 1 :]
        for _, regex, excludes, only_folders, anchored in reversed(patterns):
            if (is_folder or not only_folders) and regex.match(path if anchored else name):
                return excludes
    return None


def _parse(line: str) -> list[_Pattern]:
    """The pattern on a line, or none for a blank one or a comment. A faulty one raises `ValueError`."""
    from pathspec import GitIgnoreSpec  # It is imported late, as most programs have no use for it.

    if line.startswith("#"):
        return []
    if not (trimmed := _TRAILING_SPACES.fullmatch(line)):
        raise ValueError("it ends in a backslash")
    body = trimmed[1].removeprefix("!").removesuffix("/")
    if not (text := body.removeprefix("/")):
        return []
    glob = re.sub(r"\[:\w+:\]", lambda name: _CLASSES.get(name[0], name[0]), text)
    if glob.rpartition("/")[2] == "**":  # At the end it stands for at least one name.
        glob += "/*"
    try:
        regexes = [each.regex for each in GitIgnoreSpec.from_lines([f"/{glob}{_END}"]).patterns if each.regex]
    except (ValueError, re.error):
        regexes = []
    if not regexes:
        raise ValueError("it is no gitignore pattern")
    regex = re.compile(regexes[0].pattern, re.DOTALL)  # A name may hold a newline.
    return [_Pattern(text, regex, not line.startswith("!"), trimmed[1].endswith("/"), "/" in body)]

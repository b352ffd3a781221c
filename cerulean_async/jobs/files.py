"""`input_files` and `output_files`: their checks, and where each input lies for a job that runs in a scratch folder."""

import posixpath
from collections.abc import Iterable
from pathlib import PurePosixPath

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks


def input_path(value: object, field: str) -> str:
    path = checks.path(value, field)
    if "://" in path:
        raise InvalidInputError(field, f"{path[:80]!r} is a URL; name a file or a folder on the cluster")
    return posixpath.normpath(path)


def output_path(value: object, field: str) -> str:
    path = input_path(value, field)
    if path == "." or is_outside(path):
        raise InvalidInputError(field, f"{path[:80]!r} is not a relative path into the working directory")
    return path


def is_outside(path: str) -> bool:
    """Whether a normalised path starts anywhere but in the working directory."""
    return path.partition("/")[0] in ("", "~", "..")


def folders_above(path: str) -> list[str]:
    """Return the folders that hold a relative path, from the nearest up to `.`."""
    return [str(folder) for folder in PurePosixPath(path).parents]


def outermost(paths: Iterable[str]) -> list[str]:
    """Return the paths, less those in the working directory that lie within another."""
    named = dict.fromkeys(paths)
    return [path for path in named if is_outside(path) or not any(each in named for each in folders_above(path))]


def place_in_scratch(path: str) -> str:
    """A relative path stays as it is. Anything from outside the working directory lies at the top, by its name."""
    return posixpath.basename(path) if is_outside(path) else path

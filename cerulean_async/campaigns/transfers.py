"""Where uploads and downloads go."""

import asyncio
import hashlib
import itertools
import posixpath
from pathlib import Path, PurePosixPath

from cerulean_async.campaigns.model import Transfer
from cerulean_async.campaigns.parameters import local_path
from cerulean_async.campaigns.templates import fill
from cerulean_async.campaigns.values import Params
from cerulean_async.files.disk import walk


def default_target(source: str) -> str:
    """A relative path stays as it is. Any other keeps its part from the first placeholder on, or else its name."""
    path = PurePosixPath(source)
    if not (source.startswith(("/", "~")) or ".." in path.parts):
        return source
    return "/".join(itertools.dropwhile(lambda part: "{{" not in part, path.parts)) or path.name


def download_paths(transfer: Transfer, params: Params) -> tuple[str, str]:
    """Return the path on the cluster and the local one, which no parameter can lead out of its folder."""
    template = transfer.target or default_target(transfer.source)
    target = fill(template, params)
    if "{{" in template:
        fixed = template[: template.index("{{")].rpartition("/")
        rest = target[len(fixed[0] + fixed[1]) :]
        if ".." in rest.split("/") or posixpath.normpath(rest) == "." or (not fixed[1] and rest[0] in "/~"):
            raise ValueError(f"a parameter leads the download out of its folder, to {target!r}")
    return fill(transfer.source, params), posixpath.normpath(target)


def upload_paths(transfer: Transfer, directory: Path) -> tuple[Path, str]:
    return local_path(directory, transfer.source), transfer.target or default_target(transfer.source)


async def signature(path: Path) -> str:
    """Return what changes when a file, or anything in a folder, does."""
    return await asyncio.to_thread(_signature, path)


def _signature(path: Path) -> str:
    digest = hashlib.sha256()
    for entry in sorted(Path(found) for found, _, _ in walk(str(path))) if path.is_dir() else [path]:
        if entry.is_file():
            status = entry.stat()
            digest.update(repr((str(entry.relative_to(path)), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()

"""Where uploads and downloads go, and how a change to a local file is noticed."""

import hashlib
import itertools
import posixpath
from pathlib import Path, PurePosixPath

from cerulean_async.campaigns.model import Transfer
from cerulean_async.campaigns.plan import parameters, templates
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
    target = templates.fill(template, params)
    if "{{" in template:
        folder, slash, _ = template[: template.index("{{")].rpartition("/")
        rest = target[len(folder + slash) :]
        if ".." in rest.split("/") or posixpath.normpath(rest) == "." or (not slash and rest[0] in "/~"):
            raise ValueError(f"a parameter leads the download out of its folder, to {target!r}")
    return templates.fill(transfer.source, params), posixpath.normpath(target)


def upload_paths(transfer: Transfer, directory: Path) -> tuple[Path, str]:
    """Return the local path and the one on the cluster."""
    return parameters.local_path(directory, transfer.source), transfer.target or default_target(transfer.source)


def signature(path: Path) -> str:
    """Return a digest of the names, sizes and times of a file, or of all files in a folder. This blocks."""
    digest = hashlib.sha256()
    entries = sorted(Path(found) for found, _, _ in walk(str(path))) if path.is_dir() else [path]
    for entry in entries:
        if entry.is_file():
            status = entry.stat()
            digest.update(repr((str(entry.relative_to(path)), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()

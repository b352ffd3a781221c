"""Where uploads and downloads go, and which local files a stage's downloads write."""

import functools
import itertools
import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from cerulean_async.campaigns.model import Stage, Transfer
from cerulean_async.campaigns.plan import parameters, templates
from cerulean_async.campaigns.values import Params, decode


@functools.lru_cache(maxsize=256)
def default_target(source: str) -> str:
    """A relative path stays as it is. Any other keeps its part from the first placeholder on, or else its name."""
    path = PurePosixPath(source)
    if not (source.startswith(("/", "~")) or ".." in path.parts):
        return source
    return "/".join(itertools.dropwhile(lambda part: "{{" not in part, path.parts)) or path.name


def target_of(transfer: Transfer) -> str:
    return transfer.target or default_target(transfer.source)


def is_per_task(upload: Transfer) -> bool:
    return bool(templates.placeholders(upload.source + target_of(upload)))


def download_paths(transfer: Transfer, params: Params) -> tuple[str, str]:
    """Return the path on the cluster and the local one."""
    return filled_paths(transfer, params, "download")


def upload_paths(transfer: Transfer, params: Params) -> tuple[str, str]:
    """Return the local path and the one on the cluster."""
    return filled_paths(transfer, params, "upload") if is_per_task(transfer) else (transfer.source, target_of(transfer))


def filled_paths(transfer: Transfer, params: Params, kind: str) -> tuple[str, str]:
    """Return the source, and the target, which no parameter can lead out of its folder."""
    template = target_of(transfer)
    target = templates.fill(template, params)
    if "{{" in template:
        folder, slash, _ = template[: template.index("{{")].rpartition("/")
        rest = target[len(folder + slash) :]
        if ".." in rest.split("/") or posixpath.normpath(rest) == "." or (not slash and rest[0] in "/~"):
            raise ValueError(f"a parameter leads the {kind} out of its folder, to {target!r}")
    source = target if transfer.source == template else templates.fill(transfer.source, params)
    return source, posixpath.normpath(target)


def path_parts(directory: Path, path: str) -> tuple[str, ...]:
    """Return the parts of a local path, in a form that can be compared with another's."""
    return Path(os.path.normpath(parameters.local_path(directory, path))).parts


def download_owners(stage: Stage, directory: Path, tasks: Iterable[tuple[int, str]]) -> dict[str, list[int]]:
    """Return the numbers of the tasks that download to each local path. `tasks` have their parameters as JSON."""
    owners: dict[str, list[int]] = {}
    for number, text in tasks:
        for download in stage.download:
            target = os.path.join(directory, os.path.expanduser(download_paths(download, decode(text))[1]))
            owners.setdefault(os.path.normpath(target), []).append(number)
    return owners


def may_download_to(stage: Stage, path: str, directory: Path) -> bool:
    """Whether a download of the stage may be this local path, hold it, or lie in it. Either may hold placeholders."""
    wanted = path_parts(directory, path)
    targets = (path_parts(directory, target_of(download)) for download in stage.download)
    return any(all(map(_may_be_same_name, target, wanted)) for target in targets)


def _may_be_same_name(first: str, second: str) -> bool:
    fewer, more = sorted(map(templates.text_around_placeholders, (first, second)), key=len)
    if len(fewer) == 1:
        return bool(re.fullmatch(".*".join(map(re.escape, more)), fewer[0], re.DOTALL))
    starts_fit = fewer[0].startswith(more[0]) or more[0].startswith(fewer[0])
    return starts_fit and (fewer[-1].endswith(more[-1]) or more[-1].endswith(fewer[-1]))

"""Turning a function and its items into the files of a map. It all blocks, so it runs in a thread."""

import functools
import importlib.util
import io
import json
import marshal
import os
import platform
import secrets
import sys
import types
import zipfile
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import Any

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.functions import worker
from cerulean_async.functions.fingerprint import fingerprint
from cerulean_async.functions.own_code import compiled, sources_of
from cerulean_async.functions.pickling import Needs, Pickler, closed_over, used_globals

FORMAT_VERSION = 1
PYTHON = f"{platform.python_implementation()} {sys.version_info.major}.{sys.version_info.minor}"


@attrs.frozen(kw_only=True)
class Manifest:
    """What a map's folder holds."""

    format: int = FORMAT_VERSION
    identity: str = attrs.Factory(lambda: secrets.token_hex(10))
    """Its jobs' keys start with this, so a key that is forgotten and used again gets new jobs."""
    python: str = PYTHON
    count: int
    chunk_size: int
    offsets: list[int]
    """Where each chunk starts in the file of items."""
    function: str | None
    """A fingerprint, like `items`. Only a map with a key has them."""
    items: str | None


@attrs.frozen
class Package:
    path: Path
    manifest: Manifest
    classes: Mapping[str, type]


@attrs.frozen
class Work:
    function: Callable[[Any], Any]
    items: Sequence[object]
    parts: Mapping[str, object] | None = None
    """What the caller passed, by name, if that is not `function` and `items`."""


def pack(work: Work, path: Path, chunk_size: int, *, keyed: bool) -> Package:
    needs, offsets = Needs(), []
    with (path / "items").open("wb") as items, (path / "function").open("wb") as function:
        try:
            for start in range(0, len(work.items), chunk_size):
                offsets.append(items.tell())
                Pickler(items, needs).dump(work.items[start : start + chunk_size])
            _rehearse(work.function, needs)
            classes = needs.named_classes()
            Pickler(function, needs).dump((work.function, classes))
        except Exception as error:
            raise _blame(work) or error from None
    sources = sources_of(needs.imports)
    (path / "worker.zip").write_bytes(_archive(sources))
    code = {name: compiled(source, name) for name, source in sources.items() if keyed}
    manifest = Manifest(
        count=len(work.items),
        chunk_size=chunk_size,
        offsets=offsets,
        function=_fingerprint((work.function, code), "function") if keyed else None,
        items=_fingerprint(work.items, "items") if keyed else None,
    )
    (path / "manifest").write_text(json.dumps(attrs.asdict(manifest)))
    return Package(path, manifest, classes)


def _fingerprint(value: object, field: str) -> str:
    try:
        return fingerprint(value)
    except RecursionError:
        raise InvalidInputError(field, "is nested too deeply to be compared under a key") from None


def _rehearse(value: object, needs: Needs) -> None:
    with open(os.devnull, "wb") as nowhere:
        Pickler(nowhere, needs).dump(value)


def _trouble(value: object) -> Exception | None:
    try:
        _rehearse(value, Needs())
    except Exception as error:
        return error
    return None


def _blame(work: Work) -> InvalidInputError | None:
    """Name the first thing that cannot be pickled."""
    parts = work.parts or {"function": work.function, **{f"items[{at}]": item for at, item in enumerate(work.items)}}
    for field, value in parts.items():
        if error := _trouble(value):
            what = type(value).__qualname__
            if isinstance(value, types.FunctionType):
                variables = closed_over(value) | used_globals(value)
                culprit = next(
                    (name for name, content in variables.items() if content is not value and _trouble(content)), ""
                )
                what = f"{value.__qualname__} uses `{culprit}`, which" if culprit else value.__qualname__
            else:
                what = f"this {what}"
            return InvalidInputError(
                field, f"{what} cannot be pickled ({error}); make such things inside the function instead"
            )
    return None


def _archive(sources: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO(_bare_archive())
    with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED) as archive:
        # Without an entry of its own, a package that has no __init__.py is not found.
        for folder in {str(parent) for name in sources for parent in PurePosixPath(name).parents[:-1]}:
            archive.mkdir(folder)
        for name, source in sources.items():
            archive.writestr(name, source)
    return buffer.getvalue()


@functools.cache
def _bare_archive() -> bytes:
    """The worker and cloudpickle are compiled here, once, instead of in every job."""
    ours, buffer = resources.files(__package__), io.BytesIO()
    modules = {f"{worker.NAME_ON_NODES}.py": ours / "worker.py"}
    modules |= {f"cloudpickle/{file.name}": file for file in resources.files("cloudpickle").iterdir()}
    unchecked = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # The header of PEP 552.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", (ours / "boot.py").read_bytes())
        for name, file in modules.items():
            if name.endswith(".py"):
                archive.writestr(f"{name}c", unchecked + marshal.dumps(compiled(file.read_bytes(), name)))
    return buffer.getvalue()

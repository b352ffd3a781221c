"""Writing the four files that a map uploads: `items`, `function`, `worker.zip` and `manifest`."""

import json
import os
import pickle
import platform
import secrets
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.functions.packing.fingerprint import fingerprint
from cerulean_async.functions.packing.own_code import own_sources, try_compile
from cerulean_async.functions.packing.pickling import ByValuePickler, PickleDependencies, closed_over, used_globals
from cerulean_async.functions.packing.worker_zip import build_worker_zip

FORMAT_VERSION = 1
PYTHON = f"{platform.python_implementation()} {sys.version_info.major}.{sys.version_info.minor}"


@attrs.frozen(kw_only=True)
class Manifest:
    """What a map's folder holds. It is stored as JSON, so the names of its fields are part of the format."""

    format: int = FORMAT_VERSION
    identity: str = attrs.Factory(lambda: secrets.token_hex(10))
    """The keys of its jobs contain this, so a map's key that is forgotten and used again gets new jobs."""
    python: str = PYTHON
    count: int
    chunk_size: int
    offsets: list[int]
    """The file of items has a pickled list for every `chunk_size` items. This is where each starts."""
    function: str | None
    """A fingerprint, like `items`. Only a map with a key has them."""
    items: str | None


@attrs.frozen
class PackedMap:
    """A local folder that is ready to be uploaded."""

    path: Path
    manifest: Manifest
    classes: Mapping[str, type]
    """The caller's classes that go by value, by the names under which results will refer to them."""


@attrs.frozen
class MapInput:
    """The function and the items of a map."""

    function: Callable[[Any], Any]
    items: Sequence[object]


def name_of(function: object, default: str = "map") -> str:
    """The name of the caller's function, also if it is inside a `functools.partial`."""
    return str(getattr(getattr(function, "func", function), "__name__", default)).strip("<>")


def pack(work: MapInput, path: Path, chunk_size: int, *, keyed: bool) -> PackedMap:
    """Write the map's files into the folder `path`. What cannot be pickled raises `InvalidInputError`."""
    dependencies = PickleDependencies()
    offsets = []
    with (path / "items").open("wb") as items, (path / "function").open("wb") as function:
        try:
            for start in range(0, len(work.items), chunk_size):
                offsets.append(items.tell())
                ByValuePickler(items, dependencies).dump(work.items[start : start + chunk_size])
            # The function is stored with the table of all classes, so a first pass must find those that it uses.
            _pickle_and_discard(work.function, dependencies)
            classes = dependencies.named_classes()
            ByValuePickler(function, dependencies).dump((work.function, classes))
        except Exception as error:
            named_items = {f"items[{position}]": item for position, item in enumerate(work.items)}
            raise find_unpicklable({"function": work.function, **named_items}) or error from None
    sources = own_sources(dependencies.imports)
    (path / "worker.zip").write_bytes(build_worker_zip(sources))
    code = {name: try_compile(source, name) for name, source in sources.items() if keyed}
    manifest = Manifest(
        count=len(work.items),
        chunk_size=chunk_size,
        offsets=offsets,
        function=_fingerprint((work.function, code), "function") if keyed else None,
        items=_fingerprint(work.items, "items") if keyed else None,
    )
    (path / "manifest").write_text(json.dumps(attrs.asdict(manifest)))
    return PackedMap(path, manifest, classes)


def finish_call_map(
    path: Path, function: object, offsets: list[int], classes: Mapping[str, type], imports: Iterable[str]
) -> PackedMap:
    """Write the other files of a map whose `items` has one call for each job. `function` makes such a call."""
    (path / "function").write_bytes(pickle.dumps((function, {})))
    (path / "worker.zip").write_bytes(build_worker_zip(own_sources(imports)))
    manifest = Manifest(count=len(offsets), chunk_size=1, offsets=offsets, function=None, items=None)
    (path / "manifest").write_text(json.dumps(attrs.asdict(manifest)))
    return PackedMap(path, manifest, classes)


def _fingerprint(value: object, field: str) -> str:
    try:
        return fingerprint(value)
    except RecursionError:
        raise InvalidInputError(field, "is nested too deeply to be compared under a key") from None


def _pickle_and_discard(value: object, dependencies: PickleDependencies) -> None:
    with open(os.devnull, "wb") as nowhere:
        ByValuePickler(nowhere, dependencies).dump(value)


def _pickling_error(value: object) -> Exception | None:
    try:
        _pickle_and_discard(value, PickleDependencies())
    except Exception as error:
        return error
    return None


def find_unpicklable(values: Mapping[str, object]) -> InvalidInputError | None:
    """An error that names the first of these that cannot be pickled."""
    for field, value in values.items():
        if error := _pickling_error(value):
            return InvalidInputError(
                field,
                f"{_name_unpicklable(value)} cannot be pickled ({error}); make such things inside the function instead",
            )
    return None


def _name_unpicklable(value: object) -> str:
    """The subject of the error's sentence. For a function, it names the variable that is at fault."""
    if not isinstance(value, types.FunctionType):
        return f"this {type(value).__qualname__}"
    for name, content in (closed_over(value) | used_globals(value)).items():
        if content is not value and _pickling_error(content):
            return f"{value.__qualname__} uses `{name}`, which"
    return value.__qualname__

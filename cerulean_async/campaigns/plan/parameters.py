"""Turn a stage's grid or parameter files into one mapping for each task."""

import itertools
import math
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from cerulean_async.campaigns.config import csv_files, documents, keys
from cerulean_async.campaigns.config.grids import Grid, to_grid
from cerulean_async.campaigns.model import Stage
from cerulean_async.campaigns.values import Params, encode
from cerulean_async.errors import InvalidInputError

MAX_TASKS = 1_000_000
MAX_GRID_BYTES = 500_000_000

_DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")
_ROWS_INSPECTED = 10_000


def local_path(directory: Path, path: str) -> Path:
    return directory / os.path.expanduser(path)


def parameter_files(stage: Stage, directory: Path) -> list[Path]:
    names = [stage.param_generator_file] if stage.param_generator_file else stage.param_files
    return [local_path(directory, name) for name in names]


def parameter_sets(stage: Stage, directory: Path, used: Collection[str]) -> Iterator[Params]:
    """Yield the tasks' parameters in order. `used` holds the stage's placeholders. Errors name the key at fault."""
    files = parameter_files(stage, directory)
    if isinstance(stage.params, tuple):
        yield from stage.params
    elif stage.params is not None:
        with keys.errors_under("params"):
            yield from _product(stage.params)
    elif stage.param_generator_file:
        with keys.errors_under("param_generator_file", ": "):
            document = _document(files[0], _DOCUMENT_SUFFIXES)
            with keys.errors_under(str(files[0]), ": "):
                yield from _product(to_grid(document))
    elif not files:
        yield {}
    else:
        for index, path in enumerate(files):
            with keys.errors_under(f"param_files[{index}]", ": "):
                yield from itertools.islice(_rows(path, used), stage.n or None)


def table_warnings(stage: Stage, directory: Path, used: Collection[str]) -> Iterator[str]:
    """Yield a warning for each row of the stage's tables that may not be meant as a task."""
    for path in parameter_files(stage, directory):
        if path.suffix.lower() in _TABLE_SUFFIXES:
            rows = list(
                itertools.islice(csv_files.read_table(path, used), min(stage.n or _ROWS_INSPECTED, _ROWS_INSPECTED))
            )
            for suspicion in csv_files.suspicious_rows(rows):
                yield f"{path}: {suspicion}. It is run as a task; remove it if it is none."


def grid_size(grid: Grid, room: int = MAX_TASKS) -> int:
    """Return how many tasks the grid has, which must not be more than `room`."""
    sizes = [len(values[: MAX_TASKS + 1]) for values in grid.values()]  # len() overflows on a huge range.
    if (total := math.prod(sizes)) > room:
        shape = " x ".join(f"{size:,}" for size in sizes)
        raise ValueError(f"{shape} values take the campaign past the limit of {MAX_TASKS:,} tasks")
    return total


def _product(grid: Grid) -> Iterator[Params]:
    """Return every combination of the values, after checking that they would fit in memory."""
    total = grid_size(grid)
    size = 0
    for name, values in grid.items():
        with keys.errors_under(name):
            size += sum(len(name) + len(encode(value)) for value in values) * (total // len(values))
        if size > MAX_GRID_BYTES:
            raise ValueError(f"expands past the limit of {MAX_GRID_BYTES // 10**6} MB; pass large values as files")
    return (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))


def _document(path: Path, suffixes: tuple[str, ...]) -> object:
    if path.suffix.lower() not in suffixes:
        raise InvalidInputError(str(path), f"must be saved as one of {', '.join(suffixes)}")
    return documents.read_document(path)


def _rows(path: Path, used: Collection[str]) -> Iterable[Params]:
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return csv_files.read_table(path, used)
    rows = _document(path, _DOCUMENT_SUFFIXES + _TABLE_SUFFIXES)
    if not isinstance(rows, list):
        hint = "; a mapping of lists belongs in param_generator_file" if isinstance(rows, dict) else ""
        raise InvalidInputError(str(path), f"must hold a list with one mapping for each task{hint}")
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise InvalidInputError(f"{path}: [{index}]", "must be a mapping of names to values")
    return rows

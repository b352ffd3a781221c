"""Build checked objects from mappings, so that every error names its key's path, as in `jobs[0].resources.cpus`."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.spelling import suggestion

T = TypeVar("T")


@contextlib.contextmanager
def errors_under(key: str, separator: str = ".") -> Iterator[None]:
    """Put `key` before the path of any `InvalidInputError` raised within. A plain `ValueError` gets it as its path."""
    try:
        yield
    except InvalidInputError as error:
        if not error.field or error.field.startswith("["):
            separator = ""
        raise InvalidInputError(key + separator + error.field, error.problem) from None
    except ValueError as error:
        raise InvalidInputError(key, str(error)) from None


def name_fields_in_errors(_: type, fields: list[Any]) -> list[Any]:
    """An attrs field transformer that makes each converter's errors name its field."""
    return [
        field.evolve(converter=errors_under(field.name)(field.converter)) if field.converter else field
        for field in fields
    ]


def build(cls: type[T], given: object) -> T:
    """Return `given` if it is a `cls`, or else the `cls` that this mapping describes. A null key takes its default."""
    if isinstance(given, cls):
        return given
    fields = {field.name: field for field in attrs.fields(cls) if field.name[0] != "_"}  # type: ignore[arg-type]
    keys = check_keys(given, fields)
    for name, field in fields.items():
        if field.default is attrs.NOTHING and keys.get(name) is None:
            raise InvalidInputError(name, "is required")
    return cls(**{key: value for key, value in keys.items() if value is not None or fields[key].default is None})


def check_keys(given: object, known: Collection[str]) -> dict[str, Any]:
    """Return `given` as a mapping, all of whose keys are known."""
    for key in (keys := mapping(given)):
        if key not in known:
            raise InvalidInputError(key, f"is not a known key; {suggestion(key, known)}")
    return keys


def mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        hint = "; put an ordinary space after each colon" if isinstance(value, str) and ":" in value else ""
        raise ValueError(f"must be a mapping of keys to values, not {kind_of(value)}{hint}")
    return {str(key): item for key, item in value.items()}


def each_value(convert: Callable[[Any], T], values: object) -> dict[str, T]:
    """Convert every value of a mapping."""
    converted = {}
    for name, value in mapping(values).items():
        with errors_under(name):
            converted[name] = convert(value)
    return converted


def each_item(convert: Callable[[Any], T], values: object) -> tuple[T, ...]:
    """Convert every item of a list. One item may stand alone."""
    listed = values if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]
    items = []
    for index, value in enumerate(listed):
        with errors_under(f"[{index}]"):
            items.append(convert(value))
    return tuple(items)


def kind_of(value: object) -> str:
    """Describe a value without showing it, as it may be a secret."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    return "nothing" if value is None else "a single value"

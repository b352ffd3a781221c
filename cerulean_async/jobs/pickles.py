"""Keeping the pickles of a class valid when it gains fields.

Maps store pickles, and bind their keys to the state of each argument. So a later field is left out of the state while
it is unset, and gets its default when an older state is loaded.
"""

from collections.abc import Collection, Mapping
from typing import Any

import attrs


def state_of(instance: attrs.AttrsInstance, later_fields: Collection[str]) -> dict[str, Any]:
    state = {}
    for field in attrs.fields(type(instance)):
        value, default = getattr(instance, field.name), _default(field)
        if not (field.name in later_fields and type(value) is type(default) and value == default):
            state[field.name] = value
    return state


def restore(instance: attrs.AttrsInstance, state: Mapping[str, Any]) -> None:
    for field in attrs.fields(type(instance)):
        object.__setattr__(instance, field.name, state[field.name] if field.name in state else _default(field))


def _default(field: "attrs.Attribute[Any]") -> object:
    factory = getattr(field.default, "factory", None)
    return factory() if factory else field.default

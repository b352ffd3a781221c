"""What a running map hands to the pool: the results of items, or an error that ends the whole map."""

from typing import Any, NamedTuple

from cerulean_async.errors import SetupError


class ItemResult(NamedTuple):
    """What the function returned for the item at `position`. If the item `failed`, the value is the exception."""

    position: int
    value: Any
    failed: bool = False


class UnfitPythonError(SetupError):
    """The nodes' Python cannot run this map, so no retry would help."""

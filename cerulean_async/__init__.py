"""Run batch jobs on remote clusters from asyncio: never twice, and never with a guessed ending."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cerulean_async.exports import *  # noqa: F403

    __version__: str
else:
    # They are loaded when the first is asked for, so that `cerulean --help` need not wait for them.

    def __getattr__(name):
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("cerulean-async")
        exports = importlib.import_module("cerulean_async.exports")
        globals().update({export: getattr(exports, export) for export in exports.__all__}, __all__=exports.__all__)
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")

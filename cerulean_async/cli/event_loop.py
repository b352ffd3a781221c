"""Runs a subcommand's async work, so that signals cancel it and the library's warnings are shown."""

import asyncio
import functools
import logging
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from cerulean_async.cli import errors, output
from cerulean_async.log import log

T = TypeVar("T")

_CANCELLING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_REPEAT_WARNING_AFTER = 300


def execute(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but Ctrl-C, SIGTERM and a hang-up cancel `work`, and the command then exits with 128+n."""
    received: list[int] = []

    async def run_until_signal() -> T:
        task = asyncio.ensure_future(work)

        def on_signal(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in _CANCELLING_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # One that is ignored, as under nohup, stays so.
                asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        return await task

    printer = _WarningPrinter()
    log.addHandler(printer)
    try:
        # The group does this too, but only here is the subcommand still current, so that messages can name its options.
        with errors.exit_on_error():
            return asyncio.run(run_until_signal())
    except asyncio.CancelledError:
        if not received:
            raise
        sys.exit(128 + received[0])
    finally:
        log.removeHandler(printer)


def blocking(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Decorate an async subcommand, so that click can call it. It runs through `execute`."""

    @functools.wraps(command)
    def call(**arguments: object) -> None:
        execute(command(**arguments))

    return call


class _WarningPrinter(logging.Handler):
    """Prints the library's warnings, but each kind only once in five minutes.

    An outage is logged at every try, and by each part that meets it. So warnings that quote errors of the same class
    count as one kind, whatever their words.
    """

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._printed_at: dict[object, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        error_classes = [type(argument) for argument in record.args or () if isinstance(argument, Exception)]
        kind = error_classes[0] if error_classes else record.getMessage()
        if kind not in self._printed_at or record.created - self._printed_at[kind] > _REPEAT_WARNING_AFTER:
            self._printed_at[kind] = record.created
            output.note_if_possible(record.getMessage())

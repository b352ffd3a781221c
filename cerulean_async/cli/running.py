"""From a coroutine to an exit code: errors become messages, signals cancel, and warnings are plain lines."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import time
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

import click

from cerulean_async.cli.output import note, one_line, wrapped
from cerulean_async.errors import (
    CeruleanError,
    Hint,
    InvalidInputError,
    KeyConflictError,
    Message,
    UnknownJobError,
)

_Result = TypeVar("_Result")

WORK_FAILED, WRONG_USE = 1, 2
_REPEAT_AFTER = 300

# The library's advice names keywords, where a shell has options.
_HINTS_IN_SHELL_TERMS = {
    "prefix": '--prefix "{0}"',
    "key": "--key {0!r}",
    "free_key": "or free this one with: cerulean prune --key KEY",
    "state_directory": "--state-directory",
    "password": "run this on a terminal",
    "passphrase": "run this on a terminal",
    "password_in_url": "it is asked for on the terminal",
}


class Failure(click.ClickException):
    """Ends the command with a message, and no usage text."""

    def __init__(self, message: object, exit_code: int = WORK_FAILED) -> None:
        super().__init__(wrapped(one_line(message), len("Error: "), sys.stderr))
        self.exit_code = exit_code  # type: ignore[misc]


def explain(error: Exception) -> str:
    """An error's message, in the terms of the command that is running."""
    message = Message(error)
    if isinstance(error, InvalidInputError):
        if flag := _flag_of(error.field):
            message = Message(f"{flag}: ", error.problem)
        elif error.field == "job_id":  # An argument has no name on the command line.
            message = Message(error.problem)
    return one_line("".join(_in_shell_terms(part) for part in message.parts))


def _flag_of(field: str) -> str | None:
    """The option of the running command that sets this field."""
    context = click.get_current_context(silent=True)
    for option in context.command.params if context else ():
        if isinstance(option, click.Option) and option.name == field.partition("[")[0]:
            return option.opts[-1]
    return None


def _in_shell_terms(part: str | Hint) -> str:
    return _HINTS_IN_SHELL_TERMS[part.topic].format(part.value) if isinstance(part, Hint) else part


@contextlib.contextmanager
def explaining_errors() -> Iterator[None]:
    """In force for every subcommand."""
    try:
        yield
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InvalidInputError, KeyConflictError, UnknownJobError) as error:
        raise Failure(explain(error), WRONG_USE) from error
    except (CeruleanError, OSError) as error:
        raise Failure(explain(error)) from error


def execute(work: Coroutine[Any, Any, _Result]) -> _Result:
    """`asyncio.run`, where Ctrl-C, SIGTERM and a hang-up cancel `work`, and the command then exits with 128+n."""
    received: list[int] = []

    async def interruptible() -> _Result:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

        def interrupt(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                loop.add_signal_handler(number, interrupt, number)
        return await task

    log, warnings = logging.getLogger("cerulean_async"), _Warnings(logging.WARNING)
    log.addHandler(warnings)
    try:
        with explaining_errors():
            return asyncio.run(interruptible())
    except asyncio.CancelledError:
        if not received:
            raise
        sys.exit(128 + received[0])
    finally:
        log.removeHandler(warnings)


class _Warnings(logging.Handler):
    """An outage is logged at every try, and by each part that meets it. Once in a while is enough for a person."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._shown: dict[object, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        errors = [type(argument) for argument in record.args or () if isinstance(argument, Exception)]
        topic, now = errors[0] if errors else record.getMessage(), time.monotonic()
        if topic not in self._shown or now - self._shown[topic] > _REPEAT_AFTER:
            self._shown[topic] = now
            with contextlib.suppress(OSError):
                note(record.getMessage())

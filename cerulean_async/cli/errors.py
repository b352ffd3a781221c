"""How an error ends the command: the wording of its message, and the exit code."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence

import click

from cerulean_async.cli.output import note, one_line, wrapped
from cerulean_async.errors import (
    CeruleanError,
    Hint,
    InvalidInputError,
    JobStateError,
    KeyConflictError,
    Message,
    UnknownJobError,
)

# The exit codes. Signal n gives 128+n, as in a shell.
WORK_FAILED = 1
WRONG_USE = 2

# The library's hints name Python keywords. These take their place, by `Hint.topic`.
_HINTS_IN_SHELL_TERMS = {
    "prefix": '--prefix "{0}"',
    "key": "--key {0!r}",
    "free_key": "or free this one with: cerulean prune --key KEY",
    "state_directory": "--state-directory",
    "password": "run this on a terminal",
    "passphrase": "run this on a terminal",
    "password_in_url": "it is asked for on the terminal",
}


class CommandError(click.ClickException):
    """Ends the command with a message and an exit code. Unlike `click.UsageError`, it prints no usage text."""

    def __init__(self, message: object, exit_code: int = WORK_FAILED) -> None:
        super().__init__(wrapped(one_line(message), len("Error: "), sys.stderr))
        self.exit_code = exit_code  # type: ignore[misc]


def report_and_raise(failures: Sequence[BaseException]) -> None:
    """Print all errors but the last, and raise that one, so that it decides the exit code."""
    for error in failures[:-1]:
        note(explain(error))
    if failures:
        raise failures[-1]


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn the library's errors, a closed pipe and Ctrl-C into an exit, with no traceback."""
    try:
        yield
    except BrokenPipeError:
        # Python flushes both streams once more as it exits, and would complain of the pipe again.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InvalidInputError, JobStateError, KeyConflictError, UnknownJobError) as error:
        raise CommandError(explain(error), WRONG_USE) from error
    except (CeruleanError, OSError) as error:
        raise CommandError(explain(error)) from error


def explain(error: BaseException) -> str:
    """Return an error's message, with the running subcommand's options in place of Python's fields and keywords."""
    message = Message(error)
    if isinstance(error, InvalidInputError):
        if flag := _flag_of(error.field):
            message = Message(f"{flag}: ", error.problem)
        elif error.field == "job_id":  # It is an argument, which has no name on the command line.
            message = Message(error.problem)
    parts = (
        _HINTS_IN_SHELL_TERMS[part.topic].format(part.value) if isinstance(part, Hint) else part
        for part in message.parts
    )
    return one_line("".join(parts))


def _flag_of(field: str) -> str | None:
    """Return the option of the running subcommand that sets a field, such as `--env` for `environment['A']`."""
    context = click.get_current_context(silent=True)
    for option in context.command.params if context else ():
        if isinstance(option, click.Option) and option.name == field.partition("[")[0]:
            return option.opts[-1]
    return None

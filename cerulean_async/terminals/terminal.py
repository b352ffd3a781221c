"""`Terminal`, the base class of all terminals, with its `run` and `forward`."""

import abc
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs import StrPath, checks, units
from cerulean_async.jobs.code import check_takes_arguments, shell_command
from cerulean_async.terminals import addresses
from cerulean_async.terminals.links.base import Link
from cerulean_async.terminals.quoting import encode, join, quote_path
from cerulean_async.terminals.transport import Transport

# Linux limits each argument of a program to 128 KiB, and `run` may add this much to the command.
_MAX_WORD_SIZE = 2**17 - len(' "$@"\0')


class CommandResult(NamedTuple):
    """What a command did. Bytes that are not UTF-8 read as U+FFFD."""

    exit_code: int
    stdout: str
    stderr: str


class Terminal(abc.ABC):
    """Runs commands on one machine, over one connection, for any number of tasks.

    It connects on first use, and again after a lost link, `aclose` or a new `asyncio.run`.
    One that is dropped unclosed closes itself, with a `ResourceWarning`.
    Subclassing is not supported.
    """

    def __init__(self, where: str) -> None:
        self._where = where
        # The reference is weak, so that the pool does not keep a dropped terminal alive.
        log_in: Callable[[], Any] = weakref.WeakMethod(self._log_in)
        self._transport = Transport(where, lambda: log_in()(), owner=repr(self))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self._where}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """End the connection, every command under way and every forward."""
        await self._transport.aclose()

    async def run(
        self,
        command: StrPath,
        arguments: Iterable[object] = (),
        *,
        stdin: str | bytes | None = None,
        working_directory: StrPath | None = None,
        timeout: float | None = 60,
    ) -> CommandResult:
        """Run `command`, which is bash code, with `arguments` appended as data, in the login environment.

        A non-zero exit code is a result. A lost link raises `ConnectionLostError`, and running out of time
        `DeadlineError`; both end the command, as does cancelling the task.
        """
        script = _script(shell_command(command, "command"), checks.words(arguments, "arguments"))
        if working_directory is not None:
            script = f"cd {quote_path(checks.path(working_directory, 'working_directory'))} || exit\n{script}"
        exit_code, stdout, stderr = await self._transport.request(
            script,
            _input(stdin),
            timeout=None if timeout is None else units.seconds(timeout, "timeout"),
            reserved=False,
        )
        return CommandResult(exit_code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    def forward(self, port: int, host: str = "localhost") -> contextlib.AbstractAsyncContextManager[int]:
        """For `async with`: a port on 127.0.0.1 that leads to `port` on `host`, as the terminal's machine sees it.

        It uses the terminal's connection. The port survives a reconnect, but connections that are open do not.
        Entering raises `SetupError` if the server forbids the forward. Nothing has to listen at the target yet.
        """
        return self._forward(addresses.host(host), addresses.port(port))

    @contextlib.asynccontextmanager
    async def _forward(self, host: str, port: int) -> AsyncIterator[int]:
        async def find_hosts() -> list[str]:
            return [host]

        async with contextlib.aclosing(await self._transport.open_forward(find_hosts, port)) as forward:
            yield forward.number

    @abc.abstractmethod
    async def _log_in(self) -> Link:
        """Make a new link to the machine."""


def transport_of(terminal: Terminal) -> Transport:
    """The interface through which the layers above use a terminal. Keep the terminal for as long as you use it."""
    return terminal._transport  # noqa: SLF001 - This is the one way in, so that the attribute stays private to users.


def _script(code: str, arguments: Sequence[str]) -> str:
    """A script that runs the code in a bash of its own, so that not even `$$` leads to the pool's shell."""
    fields = {"command": code} | {f"arguments[{index}]": argument for index, argument in enumerate(arguments)}
    for field, word in fields.items():
        if len(encode(word)) > _MAX_WORD_SIZE:
            raise InvalidInputError(field, "is longer than the 128 KiB that a program can be given; use stdin")
    if arguments:
        check_takes_arguments(code, "command")
    return 'exec "$BASH" --norc -c ' + join([f'{code} "$@"' if arguments else code, "bash", *arguments])


def _input(stdin: object) -> bytes:
    if not isinstance(stdin, str | bytes | None):
        raise WrongTypeError("stdin", "a string or bytes", stdin)
    try:
        return encode(stdin) if isinstance(stdin, str) else stdin or b""
    except UnicodeEncodeError:
        raise InvalidInputError("stdin", "contains a lone surrogate, which is not text") from None

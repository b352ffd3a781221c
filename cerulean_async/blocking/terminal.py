"""The blocking counterpart of `Terminal`."""

from typing import Self

from cerulean_async.blocking.wrapping import Wrapper, close, context_method, method
from cerulean_async.errors import WrongTypeError
from cerulean_async.terminals import Terminal


class BlockingTerminal(Wrapper[Terminal]):
    """A `Terminal` whose calls block. A scheduler has one, and `BlockingTerminal(SshTerminal(...))` makes another."""

    def __init__(self, terminal: Terminal) -> None:
        if not isinstance(terminal, Terminal):
            raise WrongTypeError("terminal", "a Terminal", terminal)
        self._inner = terminal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the connection and every command under way."""
        close(self._inner.aclose)

    run = method(Terminal.run)
    forward = context_method(Terminal.forward)

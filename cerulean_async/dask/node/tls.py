"""Dask's `Security`, with sockets whose failures do not spread to other connections. The client uses it too.

Newer versions of OpenSSL put a broken pipe in the thread's queue of errors, and Python leaves it there. The next read
that has to wait then raises it, on whichever connection that is: https://github.com/python/cpython/issues/148594
"""

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any

from distributed import Security


class IsolatingSecurity(Security):
    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_our_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_our_sockets(super().get_listen_args(role))


def _with_our_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    if context := arguments["ssl_context"]:
        context.sslsocket_class = _Socket
    return arguments


class _Socket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        with self._leaving_no_error():
            super().do_handshake(block)
        self._clear_errors()  # A server's handshake succeeds even if the client has gone before the last message.

    def read(self, *arguments: Any, **keywords: Any) -> Any:
        with self._leaving_no_error():
            return super().read(*arguments, **keywords)

    def send(self, *arguments: Any, **keywords: Any) -> int:
        with self._leaving_no_error():
            return super().send(*arguments, **keywords)

    @contextlib.contextmanager
    def _leaving_no_error(self) -> Iterator[None]:
        try:
            yield
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise
        except OSError:
            self._clear_errors()
            raise

    @staticmethod
    def _clear_errors() -> None:
        """Python has no call for this, but does it when it refuses a list of ciphers."""
        with contextlib.suppress(ssl.SSLError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).set_ciphers("no-such-cipher")

"""The client's half of the protocol by which a shell takes requests. serve.sh is the other half, and has the format.

A reply begins and ends with a nonce, which is a random marker that the client chooses for each request.
"""

import enum
import secrets

from cerulean_async.errors import ConnectionLostError, OutputLimitError
from cerulean_async.terminals.links.base import Channel
from cerulean_async.terminals.quoting import encode, shell_file

MAX_OUTPUT = 64 * 2**20
_MAX_NOISE = 2000  # So many bytes of what comes before a reply are kept for error messages.
# These are the tools that serve.sh runs. Without them no output arrives, so the exit code must tell which one fails.
_TOOLS = {11: "cat", 12: "head -c 1"}
_CHECK_TOOLS = "".join(f"{tool} </dev/null &>/dev/null || exit {code}\n" for code, tool in _TOOLS.items())


class NeverStartedError(ConnectionLostError):
    """The shell was gone before it read the request, so the request can safely go to another."""


class Input(enum.Enum):
    """A request's input that is not sent with it. The values are those of SIZE in serve.sh."""

    STREAM = "-"
    """It goes by `write` until `close_input`, which ends the shell too."""
    STOP_LINE = "stop"
    """It is one line, which `ask_to_stop` sends."""


class ReplyParser:
    """Finds one reply in one stream, however it is split and whatever comes before or after it."""

    def __init__(self, nonce: bytes) -> None:
        self._nonce = nonce
        self._pending = b""
        self.noise = b""
        """The end of what came before the reply, such as a profile's banner."""
        self.begun = False
        self.trailer: bytes | None = None
        """What followed the closing nonce on its line; `None` until the reply is whole."""

    def feed(self, data: bytes) -> bytes:
        """Take the next bytes of the stream, and return those that are now known to be output."""
        if self.trailer is not None:
            return b""
        data = self._pending + data if self._pending else data
        if not self.begun:
            noise, found, data = data.partition(self._nonce + b"\n")
            if not found:
                self.noise = self._pending = noise[-_MAX_NOISE:]
                return b""
            self.begun = True
        end = data.find(self._nonce)
        if end < 0:
            end = self._start_of_partial_nonce(data)
        else:
            trailer, newline, _ = data[end + len(self._nonce) :].partition(b"\n")
            if newline:
                self.trailer = trailer
        self._pending = data[end:]
        return data[:end]

    def _start_of_partial_nonce(self, data: bytes) -> int:
        """Where the end of `data` may be the start of a nonce, and so must be held back."""
        start = data.rfind(self._nonce[:1], -len(self._nonce))  # A nonce has its first byte only once.
        return start if start >= 0 and self._nonce.startswith(data[start:]) else len(data)


class Exchange:
    """One request to a shell, and its reply."""

    def __init__(
        self, channel: Channel, where: str, script: str, stdin: bytes | Input, preamble: str = "", *, own_pipes: bool
    ) -> None:
        """Send the request."""
        nonce = b"~" + secrets.token_hex(12).encode()
        self._channel = channel
        self._where = where
        self._streamed = stdin is Input.STREAM
        self._owes_stop_line = stdin is Input.STOP_LINE
        self._stdout = ReplyParser(nonce)
        self._stderr = ReplyParser(nonce)
        self._error_output = bytearray()
        self.reusable = False
        """Whether the reply has been read and acknowledged, so that the shell can take another request."""
        code = encode(script)
        size, data = (stdin.value, b"") if isinstance(stdin, Input) else (str(len(stdin)), stdin)
        header = f" {size} {len(code)} {'own' if own_pipes else 'shared'}\n"
        channel.write(b"".join([encode(preamble), nonce, encode(header), code, b"\0", data]))

    @property
    def exit_code(self) -> int:
        """The script's exit code, which is known once `read` has returned nothing."""
        assert self._stdout.trailer is not None
        return int(self._stdout.trailer)

    @property
    def stderr(self) -> bytes:
        return bytes(self._error_output)

    @property
    def early_output(self) -> str:
        """What the shell printed before its reply. It may say why no reply came."""
        return (self._stdout.noise + self._stderr.noise).decode(errors="replace").strip()

    async def write(self, data: bytes) -> None:
        self._channel.write(data)
        await self._channel.drain()
        if self._channel.closed:
            raise self._lost_error()

    def close_input(self) -> None:
        self._channel.write_eof()

    def ask_to_stop(self) -> None:
        if self._owes_stop_line:
            self._owes_stop_line = False
            self._channel.write(b"\n")

    async def read(self) -> bytes:
        """The next piece of standard output, or nothing once the script has ended."""
        while self._stdout.trailer is None or self._stderr.trailer is None:
            chunk = await self._channel.receive()
            if chunk is None:
                raise self._lost_error()
            is_stderr, data = chunk
            if is_stderr:
                self._error_output += self._stderr.feed(data)
                _check_size(len(self._error_output))
            elif output := self._stdout.feed(data):
                return output
        if not self._streamed and not self.reusable:
            self.reusable = True
            self.ask_to_stop()
            self._channel.write(b"\n")
        return b""

    async def read_all(self) -> bytes:
        output = bytearray()
        while data := await self.read():
            output += data
            _check_size(len(output) + len(self._error_output))
        return bytes(output)

    def _lost_error(self) -> ConnectionLostError:
        if self._channel.exited and not self._stdout.begun:
            return NeverStartedError(f"the shell on {self._where} ended before it took the command")
        return ConnectionLostError(
            f"the link to {self._where} was lost during a command, which may or may not have run; "
            "the next call reconnects"
        )


def start_handshake(channel: Channel, where: str) -> Exchange:
    """Send serve.sh to a new bash, with a first request. Its reply comes after all that the profile prints."""
    blank_lines = "\n" * 8  # A profile that reads from standard input gets these.
    preamble = f"{blank_lines}\\unalias -a\n{{\n{shell_file(__package__, 'serve.sh')}_cerulean_serve\n}}\n"
    return Exchange(channel, where, _CHECK_TOOLS, b"", preamble, own_pipes=False)


def failed_tool(handshake: Exchange) -> str | None:
    """The command that a shell needs and cannot run, once its handshake has been read."""
    return _TOOLS.get(handshake.exit_code)


def _check_size(size: int) -> None:
    if size > MAX_OUTPUT:
        raise OutputLimitError(
            f"the command printed more than {MAX_OUTPUT >> 20} MiB and was stopped; "
            "send its output to a file, and copy that"
        )

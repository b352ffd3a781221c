"""A warm bash on a channel: the client's half of the protocol in serve.sh."""

import secrets

from cerulean_async.errors import ConnectionLostError, OutputLimitError
from cerulean_async.terminals.channel import Channel
from cerulean_async.terminals.quoting import encode, shell_file

MAX_OUTPUT = 64 * 2**20
_MAX_NOISE = 2000
# The tools that serve.sh runs. Without them no output arrives, so the exit code must tell which one fails.
_TOOLS = {11: "cat", 12: "head -c 1"}
_CHECK_TOOLS = "".join(f"{tool} </dev/null &>/dev/null || exit {code}\n" for code, tool in _TOOLS.items())


class NeverStartedError(ConnectionLostError):
    """The shell was gone before it read the request, so the request can safely go to another."""


class Frame:
    """Finds one reply in one stream, however it is split and whatever comes before or after it."""

    def __init__(self, nonce: bytes) -> None:
        self._nonce = nonce
        self._pending = b""
        self.noise = b""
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
        start = data.rfind(self._nonce[:1], -len(self._nonce))  # Its first byte occurs in it only once.
        return start if start >= 0 and self._nonce.startswith(data[start:]) else len(data)


class Exchange:
    """One request and its reply."""

    def __init__(self, channel: Channel, where: str, script: str, stdin: bytes | None, preamble: str = "") -> None:
        """With `stdin=None` the input is streamed until `close_input`, which spends the shell."""
        nonce = b"~" + secrets.token_hex(12).encode()
        self._channel, self._where = channel, where
        self._streamed = stdin is None
        self._stdout, self._stderr = Frame(nonce), Frame(nonce)
        self._errors = bytearray()
        self._acknowledged = False
        size = b"-" if stdin is None else b"%d" % len(stdin)
        code = encode(script)
        channel.write(b"%s%s %s %d\n%s\0%s" % (encode(preamble), nonce, size, len(code), code, stdin or b""))

    @property
    def finished(self) -> bool:
        return self._stdout.trailer is not None and self._stderr.trailer is not None

    @property
    def reusable(self) -> bool:
        return self._acknowledged

    @property
    def exit_code(self) -> int:
        """Known once `read` has returned nothing."""
        assert self._stdout.trailer is not None
        return int(self._stdout.trailer)

    @property
    def stderr(self) -> bytes:
        return bytes(self._errors)

    @property
    def last_words(self) -> str:
        """What a shell that never began its reply printed."""
        return (self._stdout.noise + self._stderr.noise).decode(errors="replace").strip()

    async def write(self, data: bytes) -> None:
        self._channel.write(data)
        await self._channel.drain()
        if self._channel.closed:
            raise self._lost()

    def close_input(self) -> None:
        self._channel.write_eof()

    async def read(self) -> bytes:
        """The next piece of standard output; empty when the command has ended."""
        while not self.finished:
            chunk = await self._channel.receive()
            if chunk is None:
                raise self._lost()
            is_stderr, data = chunk
            if is_stderr:
                self._errors += self._stderr.feed(data)
                _check_size(len(self._errors))
            elif output := self._stdout.feed(data):
                return output
        if not self._streamed and not self._acknowledged:
            self._acknowledged = True
            self._channel.write(b"\n")
        return b""

    async def read_all(self) -> bytes:
        output = bytearray()
        while data := await self.read():
            output += data
            _check_size(len(output) + len(self._errors))
        return bytes(output)

    def _lost(self) -> ConnectionLostError:
        if self._channel.exited and not self._stdout.begun:
            return NeverStartedError(f"the shell on {self._where} ended before it took the command")
        return ConnectionLostError(
            f"the link to {self._where} was lost during a command, which may or may not have run; "
            "the next call reconnects"
        )


def greeting(channel: Channel, where: str) -> Exchange:
    """Turn a new bash into a warm shell. Its first reply comes after all that the profile prints."""
    blank_lines = "\n" * 8  # For a profile that reads from standard input.
    preamble = f"{blank_lines}\\unalias -a\n{{\n{shell_file(__package__, 'serve.sh')}_cerulean_serve\n}}\n"
    return Exchange(channel, where, _CHECK_TOOLS, b"", preamble)


def failed_tool(greeting: Exchange) -> str | None:
    """The command that a shell needs and cannot run, once its greeting has been read."""
    return _TOOLS.get(greeting.exit_code)


def _check_size(size: int) -> None:
    if size > MAX_OUTPUT:
        raise OutputLimitError(
            f"the command printed more than {MAX_OUTPUT >> 20} MiB and was stopped; "
            "send its output to a file, and copy that"
        )

"""Calling the functions in `shell/`, and reading what they print."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal

from cerulean_async.files.entries import Parts
from cerulean_async.files.os_errors import remote_error
from cerulean_async.files.refresh import refresh_script
from cerulean_async.terminals import Terminal, encode, quote_path, shell_file, transport_of

Library = Literal["paths.sh", "pieces.sh", "striping.sh", "sync.sh", "transfer.sh"]


def script(library: Library | None, function: str, *paths: str, rest: str = "") -> str:
    """A script that refreshes the paths, and calls `function` with them and with `rest`, which is already quoted."""
    names = ("common.sh", "merging.sh" if library == "transfer.sh" else None, library)
    functions = "".join(shell_file(f"{__package__}.shell", name) for name in names if name)
    return functions + refresh_script(paths) + " ".join([function, *map(quote_path, paths), rest])


async def run_script(
    terminal: Terminal, code: str, path: str, second_path: str | None = None, *, stdin: bytes = b"", timeout: float
) -> bytes:
    """The output of a script, in one round trip. If it fails, the `OSError` names these paths."""
    transport = transport_of(terminal)
    exit_code, stdout, stderr = await transport.request(code, stdin, timeout=timeout, reserved=False, own_pipes=False)
    if exit_code:
        raise remote_error(stderr, transport.where, path, second_path)
    return stdout


def name_list(places: Iterable[Parts], tag: str = "") -> bytes:
    """Places as input for a script: each is `tag`, a path that starts with a dot, and a NUL."""
    return encode("".join(tag + "/".join((".", *parts)) + "\0" for parts in places))


def touch_time(seconds: int) -> str:
    """A time as `TZ=UTC0 touch -t` takes it."""
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds):%Y%m%d%H%M.%S}"


def decode_name(name: bytes) -> str:
    """A file's name as text. Bytes that are not UTF-8 become lone surrogates, as in `os`."""
    return name.decode(errors="surrogateescape")


def as_remote_name(name: str) -> str:
    """A local name as a cluster would list it. They differ where Python takes this machine's names for ASCII."""
    return name if name.isascii() else decode_name(encode(name))


def parse_time(field: bytes) -> int:
    """The nanoseconds of a time that `stat` has printed. BusyBox prints whole seconds."""
    return int(field.replace(b".", b"")) if b"." in field else int(field) * 10**9


def parse_stat(line: bytes) -> os.stat_result:
    """Read a line of `_describe` in common.sh, such as `81a4 393 65024 1 1000 1000 12 1700000000.250000000 ...`."""
    mode, *fields = line.split()
    nanoseconds = [parse_time(field) for field in fields[6:]]
    times: dict[str, float] = {}
    for name, value in zip(("st_atime", "st_mtime", "st_ctime"), nanoseconds, strict=True):
        times |= {name: value // 10**9 + value % 10**9 * 1e-9, f"{name}_ns": value}
    return os.stat_result((int(mode, 16), *map(int, fields[:6]), *(value // 10**9 for value in nanoseconds)), times)

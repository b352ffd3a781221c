"""Reading the file of a batch script, here or on a cluster."""

import asyncio
import codecs
from pathlib import Path

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs.code import code

_MAX_BYTES = 2**20


async def read_script(script: Path | RemotePath) -> str:
    """Return its text, without a byte-order mark and with LF line ends. Bytes that are not UTF-8 stay as they are."""
    if not isinstance(script, Path | RemotePath):
        raise WrongTypeError("script", "a pathlib.Path on this machine, or a RemotePath", script)
    try:
        data = await _read_remote(script) if isinstance(script, RemotePath) else await asyncio.to_thread(_read, script)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        if not error.errno:  # A refused login is a PermissionError too.
            raise
        where = " on the cluster" if isinstance(script, RemotePath) else ""
        raise InvalidInputError("script", f"{script} cannot be read{where}: {error.strerror}") from error
    if data is None or len(data) > _MAX_BYTES:
        raise InvalidInputError("script", f"{script} is larger than 1 MiB; upload its data as a file")
    if b"\0" in data:
        kind = "is in UTF-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "has NUL bytes"
        raise InvalidInputError("script", f"{script} {kind}; save it as text in UTF-8")
    text = code(data.decode("utf-8-sig", "surrogateescape"), "script")
    if not text.strip():
        raise InvalidInputError("script", f"{script} is empty")
    if "\r" in text.partition("\n")[0]:
        raise InvalidInputError("script", f"{script} has lines that end in CR alone; save it with LF line ends")
    return text if text.endswith("\n") else f"{text}\n"


def _read(path: Path) -> bytes:
    with path.expanduser().open("rb") as file:
        return file.read(_MAX_BYTES + 1)


async def _read_remote(path: RemotePath) -> bytes | None:
    return await path.read_bytes() if (await path.stat()).st_size <= _MAX_BYTES else None

"""Calling the functions of this package's shell files, and reading their complaints as the errors of `os`."""

import errno
import os
import posixpath
import re
from typing import Literal

from cerulean_async.errors import SetupError
from cerulean_async.files.refresh import refresh_script
from cerulean_async.terminals.quoting import quote_path, shell_file

REWRITTEN = "The file was rewritten while it was being copied"

# As Linux and macOS put it. The client's own `os.strerror` may use other words.
_ERRNOS = {
    "No such file or directory": errno.ENOENT,
    "Permission denied": errno.EACCES,
    "Operation not permitted": errno.EPERM,
    "File exists": errno.EEXIST,
    "Not a directory": errno.ENOTDIR,
    "Is a directory": errno.EISDIR,
    "Directory not empty": errno.ENOTEMPTY,
    "Too many levels of symbolic links": errno.ELOOP,
    "File name too long": errno.ENAMETOOLONG,
    "No space left on device": errno.ENOSPC,
    "Disk quota exceeded": errno.EDQUOT,
    "Disc quota exceeded": errno.EDQUOT,
    "File too large": errno.EFBIG,
    "Read-only file system": errno.EROFS,
    "Invalid cross-device link": errno.EXDEV,
    "Device or resource busy": errno.EBUSY,
    "Resource busy": errno.EBUSY,
    "Stale file handle": errno.ESTALE,
    "Too many links": errno.EMLINK,
    "Invalid argument": errno.EINVAL,
    "Not a regular file": errno.EINVAL,
    REWRITTEN: errno.EIO,
}
_COMPLAINT = re.compile(rf"(?:\0([^\0]*)\0)?: ({'|'.join(_ERRNOS)})$", re.MULTILINE)

# tar: ./sub/file: Cannot open: Permission denied
_UNREADABLE = re.compile(r"(?:tar: |find: ')\./([^\\\n]*?)(?:: Cannot open|'): Permission denied$", re.MULTILINE)
_BUSYBOX_USAGE = re.compile(r"^BusyBox v.*\s+Usage: (\S+)", re.MULTILINE)


def script(library: Literal["paths.sh", "transfer.sh"] | None, function: str, *paths: str, rest: str = "") -> str:
    """A request that calls `function` with the paths, and then with `rest`, which is already quoted."""
    functions = "".join(shell_file(__package__, name) for name in ("common.sh", library) if name)
    return functions + refresh_script(paths) + " ".join([function, *map(quote_path, paths), rest])


def decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def remote_error(
    stderr: bytes, where: str, filename: str, filename2: str | None = None, *, source: str = ""
) -> OSError | SetupError:
    """The first complaint counts, since later ones are its consequences. `source` is what is being read, if any."""
    said = decode(stderr[:4000])
    if tools := " and ".join(sorted(set(_BUSYBOX_USAGE.findall(said)))):
        return SetupError(f"BusyBox's {tools} on {where} cannot handle {filename}; put GNU's first on the PATH there")
    if source and (unreadable := _UNREADABLE.match(said)):
        error = os_error(errno.EACCES, posixpath.join(source, unreadable[1]))
    elif complaint := _COMPLAINT.search(said):
        culprit, words = complaint.groups()
        if words == REWRITTEN:
            filename = source
        filename = posixpath.join(filename, culprit.rstrip("/")) if culprit else filename
        error = OSError(_ERRNOS[words], words, filename, None, filename2)
    else:
        error = OSError(errno.EIO, said.strip().partition("\n")[0] or "The command failed", filename, None, filename2)
    detail = "" if "\0" in said else stderr[:1000].decode(errors="replace").strip()
    error.add_note(f"on {where}: {detail}" if detail else f"on {where}")
    return error


def os_error(code: int, filename: str, words: str | None = None) -> OSError:
    return OSError(code, words or os.strerror(code), filename)


def parse_stat(line: bytes) -> os.stat_result:
    """From what `_describe` prints, such as `81a4 393 65024 1 1000 1000 12 1700000000.250000000 ...`."""
    mode, *fields = line.split()
    # BusyBox prints whole seconds.
    nanoseconds = [int(field.replace(b".", b"")) if b"." in field else int(field) * 10**9 for field in fields[6:]]
    times: dict[str, float] = {}
    for name, value in zip(("st_atime", "st_mtime", "st_ctime"), nanoseconds, strict=True):
        times |= {name: value // 10**9 + value % 10**9 * 1e-9, f"{name}_ns": value}
    return os.stat_result((int(mode, 16), *map(int, fields[:6]), *(value // 10**9 for value in nanoseconds)), times)

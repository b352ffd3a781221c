"""The errors that pathlib would raise, made from what the tools on the cluster print."""

import errno
import os
import posixpath
import re

from cerulean_async.errors import SetupError

_REWRITTEN = "The file was rewritten while it was being copied"

# These are the words of Linux and macOS. The client's own `os.strerror` may use others.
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
    "The file was replaced while it was open": errno.ESTALE,
    _REWRITTEN: errno.EIO,
}
# A tool's message ends in one of those. `_fail` in common.sh puts a name before it, between two NULs.
_KNOWN_ERROR = re.compile(rf"(?:\0([^\0]*)\0)?: ({'|'.join(_ERRNOS)})$", re.MULTILINE)

# An example is: tar: ./sub/file: Cannot open: Permission denied
_UNREADABLE = re.compile(r"(?:tar: |find: ')\./([^\\\n]*?)(?:: Cannot open|'): Permission denied$", re.MULTILINE)
_BUSYBOX_USAGE = re.compile(r"^BusyBox v.*\s+Usage: (\S+)", re.MULTILINE)


def remote_error(
    stderr: bytes, where: str, filename: str, filename2: str | None = None, *, source: str = ""
) -> OSError | SetupError:
    """The error for a failed script. The first message counts, since later ones are its consequences.

    `source` is the path that the script was reading, if any. Errors of reading name that, and not `filename`.
    """
    text = stderr[:4000].decode(errors="surrogateescape")
    if tools := " and ".join(sorted(set(_BUSYBOX_USAGE.findall(text)))):
        return SetupError(f"BusyBox's {tools} on {where} cannot handle {filename}; put GNU's first on the PATH there")
    if source and (unreadable := _UNREADABLE.match(text)):
        error = os_error(errno.EACCES, posixpath.join(source, unreadable[1]))
    elif known := _KNOWN_ERROR.search(text):
        name_in_tree, strerror = known.groups()
        if strerror == _REWRITTEN:
            filename = source
        if name_in_tree:
            filename = posixpath.join(filename, name_in_tree.rstrip("/"))
        error = OSError(_ERRNOS[strerror], strerror, filename, None, filename2)
    else:
        error = OSError(errno.EIO, text.strip().partition("\n")[0] or "The command failed", filename, None, filename2)
    detail = "" if "\0" in text else stderr[:1000].decode(errors="replace").strip()  # `_fail` has no more to tell.
    error.add_note(f"on {where}: {detail}" if detail else f"on {where}")
    return error


def os_error(code: int, filename: str, strerror: str | None = None) -> OSError:
    return OSError(code, strerror or os.strerror(code), filename)


def shrank_error(filename: str) -> OSError:
    return os_error(errno.EIO, filename, "The file shrank while it was being copied")


def rewritten_error(filename: str) -> OSError:
    return os_error(errno.EIO, filename, _REWRITTEN)

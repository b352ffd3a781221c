"""The `uploads` and `uploaded_files` tables: what has been sent to each place on a cluster."""

import os
import posixpath
from collections.abc import Iterable
from sqlite3 import Connection
from typing import NamedTuple

from cerulean_async.campaigns.plan.digests import Stamp, Stamps


class SentFile(NamedTuple):
    source: str
    """The local file, from the campaign's folder."""
    stamp: Stamp


class Upload(NamedTuple):
    """What a file or folder on a cluster was last sent."""

    cluster: str
    target: str
    signature: str | None
    files: dict[str, SentFile]
    """By their paths within the target, where `.` is the target itself."""


def last_upload(db: Connection, cluster: str, target: str) -> Upload:
    row = db.execute("SELECT signature FROM uploads WHERE cluster = ? AND target = ?", [cluster, target]).fetchone()
    top = _path(target, ".")
    # In byte order, all that lies in a folder comes between its name with "/" and its name with "0".
    rows = db.execute(
        "SELECT path, source, stamp FROM uploaded_files WHERE cluster = ? AND path >= ? AND path < ?",
        [cluster, top, top + b"0"],
    )
    files = {
        os.fsdecode(path[len(top) + 1 :]) or ".": SentFile(os.fsdecode(source), Stamp.parse(stamp))
        for path, source, stamp in rows
        if path == top or path.startswith(top + b"/")
    }
    return Upload(cluster, target, row[0] if row else None, files)


def note_upload(
    db: Connection, before: Upload, source: str, signature: str, stamps: Stamps, removed: Iterable[str]
) -> None:
    cluster, target = before.cluster, before.target
    db.execute("INSERT OR REPLACE INTO uploads VALUES (?, ?, ?)", [cluster, target, signature])
    files = ((path, SentFile(os.fsdecode(_path(source, path)), stamp)) for path, stamp in stamps.items())
    changed = [(path, sent) for path, sent in files if before.files.get(path) != sent]
    db.executemany(
        "INSERT OR REPLACE INTO uploaded_files VALUES (?, ?, ?, ?)",
        [(cluster, _path(target, path), os.fsencode(sent.source), str(sent.stamp)) for path, sent in changed],
    )
    db.executemany(
        "DELETE FROM uploaded_files WHERE cluster = ? AND path = ?",
        [(cluster, _path(target, path)) for path in removed],
    )


def forget_cluster(db: Connection, cluster: str) -> None:
    db.execute("DELETE FROM uploads WHERE cluster = ?", [cluster])
    db.execute("DELETE FROM uploaded_files WHERE cluster = ?", [cluster])


def _path(top: str, path: str) -> bytes:
    return os.fsencode(posixpath.normpath(posixpath.join(top, path)))

"""The tables that describe the campaign as a whole: `campaign`, `clusters` and `digests`."""

import json
import os
from pathlib import Path
from sqlite3 import Connection

from cerulean_async.campaigns.model import CONNECTION_KEYS, Cluster, NamedCluster, destination_of
from cerulean_async.campaigns.plan.digests import KnownDigests
from cerulean_async.campaigns.state import upload_tables


def begin_run(db: Connection, clusters: dict[str, Cluster], directory: Path, state_file: Path) -> None:
    """Count the run, note its clusters and its local folder, and clear what the last run said of its problems."""
    # The folder is relative to the database, so that the two can be moved together.
    relative = os.path.relpath(directory.resolve(), state_file.resolve().parent)
    db.execute("UPDATE campaign SET stopped = NULL, run = run + 1, directory = ?", [os.fsencode(relative)])
    db.execute("UPDATE clusters SET problem = NULL")
    for name, cluster in clusters.items():
        db.execute("INSERT OR IGNORE INTO clusters (name, settings) VALUES (?, ?)", [name, _settings(cluster)])


def directory(db: Connection, state_file: Path) -> Path:
    """Return the folder at which the last run's local paths started."""
    relative = os.fsdecode(db.execute("SELECT directory FROM campaign").fetchone()[0])
    return (state_file.resolve().parent / relative).resolve()


def set_stopped(db: Connection, reason: str) -> None:
    db.execute("UPDATE campaign SET stopped = ?", [reason])


def load_clusters(db: Connection) -> dict[str, Cluster]:
    """Return how each cluster was last reached."""
    return {name: _from_settings(text) for name, text in db.execute("SELECT name, settings FROM clusters")}


def latest_place(db: Connection) -> str | None:
    """Return the saved name, or else the URL, of the cluster that got the latest job."""
    row = db.execute("SELECT cluster FROM attempts ORDER BY id DESC LIMIT 1").fetchone()
    if row is None:
        return None
    destination = destination_of(load_clusters(db)[row["cluster"]])
    return destination.name or destination.url


def set_identity(db: Connection, name: str, cluster: Cluster, identity: str) -> str | None:
    """Note what a cluster's name leads to. If it led elsewhere and still has tasks there, return that instead."""
    (before,) = db.execute("SELECT identity FROM clusters WHERE name = ?", [name]).fetchone()
    if before not in (None, identity):
        if db.execute("SELECT 1 FROM attempts WHERE cluster = ? AND outcome IS NULL", [name]).fetchone():
            return str(before)
        upload_tables.forget_cluster(db, name)
    db.execute("UPDATE clusters SET identity = ?, settings = ? WHERE name = ?", [identity, _settings(cluster), name])
    return None


def set_problem(db: Connection, cluster: str, problem: str | None) -> None:
    db.execute("UPDATE clusters SET problem = ? WHERE name = ?", [problem, cluster])


def load_digests(db: Connection) -> KnownDigests:
    return {path: (signature, digest) for path, signature, digest in db.execute("SELECT * FROM digests")}


def store_digests(db: Connection, digests: KnownDigests) -> None:
    db.executemany("INSERT OR REPLACE INTO digests VALUES (?, ?, ?)", [(path, *rest) for path, rest in digests.items()])


def _settings(cluster: Cluster) -> str:
    saved = ("saved_name", "saved_options") if isinstance(cluster, NamedCluster) else ()
    return json.dumps({key: getattr(cluster, key) for key in (*CONNECTION_KEYS, "settings", *saved)})


def _from_settings(text: str) -> Cluster:
    settings = json.loads(text)
    return NamedCluster(**settings) if "saved_name" in settings else Cluster(**settings)

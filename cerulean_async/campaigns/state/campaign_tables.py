"""The tables that describe the campaign as a whole: `campaign`, `stages`, `clusters` and `uploads`."""

import json
from sqlite3 import Connection

from cerulean_async.campaigns.model import CONNECTION_KEYS, Cluster, NamedCluster, Stage, destination_of


def begin_run(db: Connection, stages: list[Stage], clusters: dict[str, Cluster]) -> None:
    """Note the run's stages and clusters, and clear what the last run said of its problems."""
    db.execute("UPDATE campaign SET stopped = NULL")
    db.execute("UPDATE clusters SET problem = NULL")
    db.execute("DELETE FROM stages")
    rows = [(stage.name, position, bool(stage.download)) for position, stage in enumerate(stages)]
    db.executemany("INSERT INTO stages VALUES (?, ?, ?)", rows)
    for name, cluster in clusters.items():
        db.execute("INSERT OR IGNORE INTO clusters (name, settings) VALUES (?, ?)", [name, _settings(cluster)])


def set_stopped(db: Connection, reason: str) -> None:
    db.execute("UPDATE campaign SET stopped = ?", [reason])


def stage_names(db: Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM stages ORDER BY position")]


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
        db.execute("DELETE FROM uploads WHERE cluster = ?", [name])
    db.execute("UPDATE clusters SET identity = ?, settings = ? WHERE name = ?", [identity, _settings(cluster), name])
    return None


def set_problem(db: Connection, cluster: str, problem: str | None) -> None:
    db.execute("UPDATE clusters SET problem = ? WHERE name = ?", [problem, cluster])


def is_uploaded(db: Connection, cluster: str, target: str, signature: str) -> bool:
    query = "SELECT 1 FROM uploads WHERE cluster = ? AND target = ? AND signature = ?"
    return db.execute(query, [cluster, target, signature]).fetchone() is not None


def set_uploaded(db: Connection, cluster: str, target: str, signature: str) -> None:
    db.execute("INSERT OR REPLACE INTO uploads VALUES (?, ?, ?)", [cluster, target, signature])


def _settings(cluster: Cluster) -> str:
    saved = ("saved_name", "saved_options") if isinstance(cluster, NamedCluster) else ()
    return json.dumps({key: getattr(cluster, key) for key in (*CONNECTION_KEYS, "settings", *saved)})


def _from_settings(text: str) -> Cluster:
    settings = json.loads(text)
    return NamedCluster(**settings) if "saved_name" in settings else Cluster(**settings)

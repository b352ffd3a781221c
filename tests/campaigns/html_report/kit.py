"""Write a campaign's database row by row, and take a page apart."""

import contextlib
import json
import sqlite3
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser

from cerulean_async.campaigns.state import schema

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
ORDINARY_JOB = {
    "time_reserved": 3600,
    "memory": 4096,
    "cpus": 2,
    "cpu_time": 1100,
    "wall_time": 600,
    "peak_memory": 900,
}


def job(outcome="SUCCEEDED", *, at=0, wait=60, cluster="alpha", **columns):
    """A job that was submitted `at` seconds after `START`. With a `wait` of `None`, it has not started."""
    columns = ORDINARY_JOB | columns
    moments = {"submitted_at": at}
    if wait is not None:
        moments["started_at"] = at + wait
    if outcome:
        moments["ended_at"] = at + (wait or 0) + (columns["wall_time"] or 0)
    else:
        columns |= dict.fromkeys(["cpu_time", "wall_time", "peak_memory"])
    times = {name: (START + timedelta(seconds=int(seconds))).isoformat() for name, seconds in moments.items()}
    return {"outcome": outcome, "cluster": cluster} | times | columns


class Writer:
    def __init__(self, db):
        self.db = db

    def stage(self, name, needs=None, **columns):
        (position,) = self.db.execute("SELECT count(*) FROM stages").fetchone()
        needs = None if needs is None else json.dumps(needs)
        self._insert("stages", {"name": name, "position": position, "downloads": 0, "needs": needs} | columns)

    def task(self, stage, params, *jobs, **columns):
        (number,) = self.db.execute("SELECT coalesce(max(number), 0) + 1 FROM tasks").fetchone()
        row = {"number": number, "identity": str(number).encode(), "stage": stage, "position": number}
        row |= {"params": json.dumps(params), "attempts": len(jobs)}
        if jobs:
            last = jobs[-1]
            state = {"SUCCEEDED": "SUCCEEDED", "CANCELLED": "CANCELLED", None: "RUNNING"}.get(last["outcome"], "FAILED")
            row |= {"cluster": last["cluster"], "outcome": last["outcome"], "reason": last.get("reason")}
            row["state"] = "QUEUED" if state == "RUNNING" and "started_at" not in last else state
        self._insert("tasks", row | columns)
        for attempt, each in enumerate(jobs, 1):
            self.db.execute("INSERT OR IGNORE INTO clusters (name, settings) VALUES (?, '{}')", [each["cluster"]])
            self._insert("attempts", {"task": number, "attempt": attempt, "key": "k", "job_id": str(number)} | each)

    def _insert(self, table, row):
        self.db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()])


@contextlib.contextmanager
def writing(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        schema.create_tables(db)
        db.execute("BEGIN")
        yield Writer(db)
        db.commit()


class Page(HTMLParser):
    """`text` is all that a page says outside its charts, and `chart_texts` what they say."""

    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.attributes, self.chart_texts = source, [], [], []
        self._parts, self._in_chart = [], False
        self.feed(source)
        self.text = " ".join("".join(self._parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        self._in_chart |= tag == "svg"

    def handle_endtag(self, tag):
        self._in_chart &= tag != "svg"
        if tag in ("td", "th", "dt", "dd"):
            self._parts.append(" ")

    def handle_data(self, data):
        if self.lasttag != "style":
            (self.chart_texts if self._in_chart else self._parts).append(data)

    def values(self, name):
        return [value for key, value in self.attributes if key == name]

-- Version 2. docs/campaign-database.md describes it, and to_version_2.sql leads to it; keep the three in step.
CREATE TABLE campaign (
    id TEXT NOT NULL,
    owner TEXT,
    stopped TEXT,
    run INTEGER NOT NULL DEFAULT 0,
    directory BLOB NOT NULL DEFAULT '.'
);
CREATE TABLE clusters (
    name TEXT PRIMARY KEY,
    settings TEXT NOT NULL,
    identity TEXT,
    problem TEXT
);
CREATE TABLE stages (
    name TEXT PRIMARY KEY,
    position INTEGER NOT NULL,
    downloads INTEGER NOT NULL,
    needs TEXT,
    inputs TEXT NOT NULL DEFAULT '{}',
    maybe_stale INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE tasks (
    number INTEGER PRIMARY KEY,
    identity BLOB NOT NULL UNIQUE,
    stage TEXT NOT NULL,
    position INTEGER,
    params TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'PENDING',
    cluster TEXT,
    outcome TEXT,
    reason TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    needs TEXT,
    canary INTEGER NOT NULL DEFAULT 0,
    basis TEXT,
    stale TEXT,
    blocked TEXT,
    waiting TEXT,
    never_skip INTEGER NOT NULL DEFAULT 0,
    begun_in INTEGER,
    done_in INTEGER
);
CREATE INDEX tasks_by_state ON tasks (stage, state, cluster, position);
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    task INTEGER NOT NULL REFERENCES tasks,
    attempt INTEGER NOT NULL,
    cluster TEXT NOT NULL REFERENCES clusters,
    key TEXT NOT NULL,
    job_id TEXT,
    time_reserved INTEGER,
    memory INTEGER,
    moving_to TEXT,
    cancelling INTEGER NOT NULL DEFAULT 0,
    outcome TEXT,
    exit_code INTEGER,
    reason TEXT,
    nodes TEXT,
    submitted_at TEXT,
    started_at TEXT,
    ended_at TEXT,
    stdout_file TEXT,
    stderr_file TEXT,
    cpus INTEGER,
    time_granted INTEGER,
    memory_granted INTEGER,
    cpu_time REAL,
    wall_time REAL,
    peak_memory INTEGER,
    cpu_efficiency REAL,
    UNIQUE (task, attempt)
);
CREATE INDEX open_attempts ON attempts (task) WHERE outcome IS NULL;
CREATE TABLE submissions (
    key TEXT PRIMARY KEY,
    descriptions TEXT NOT NULL
);
CREATE TABLE uploads (
    cluster TEXT NOT NULL,
    target TEXT NOT NULL,
    signature TEXT NOT NULL,
    PRIMARY KEY (cluster, target)
);
CREATE TABLE uploaded_files (
    cluster TEXT NOT NULL,
    path BLOB NOT NULL,
    source BLOB NOT NULL,
    stamp TEXT NOT NULL,
    PRIMARY KEY (cluster, path)
) WITHOUT ROWID;
CREATE TABLE digests (
    path BLOB PRIMARY KEY,
    stamp TEXT NOT NULL,
    digest TEXT NOT NULL
);

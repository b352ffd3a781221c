-- Turns a database of version 1 into one of version 2. No task changes its state, and none has a basis yet.
ALTER TABLE campaign ADD COLUMN run INTEGER NOT NULL DEFAULT 0;
ALTER TABLE campaign ADD COLUMN directory BLOB NOT NULL DEFAULT '.';
ALTER TABLE stages ADD COLUMN needs TEXT;
ALTER TABLE stages ADD COLUMN inputs TEXT NOT NULL DEFAULT '{}';
ALTER TABLE stages ADD COLUMN maybe_stale INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN basis TEXT;
ALTER TABLE tasks ADD COLUMN stale TEXT;
ALTER TABLE tasks ADD COLUMN blocked TEXT;
ALTER TABLE tasks ADD COLUMN waiting TEXT;
ALTER TABLE tasks ADD COLUMN never_skip INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN begun_in INTEGER;
ALTER TABLE tasks ADD COLUMN done_in INTEGER;
ALTER TABLE attempts ADD COLUMN cpus INTEGER;
ALTER TABLE attempts ADD COLUMN time_granted INTEGER;
ALTER TABLE attempts ADD COLUMN memory_granted INTEGER;
ALTER TABLE attempts ADD COLUMN cpu_time REAL;
ALTER TABLE attempts ADD COLUMN wall_time REAL;
ALTER TABLE attempts ADD COLUMN peak_memory INTEGER;
ALTER TABLE attempts ADD COLUMN cpu_efficiency REAL;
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

-- Version 1 did not number its runs. The ids of the attempts are in the same order, and so stand in for them.
UPDATE campaign SET run = (SELECT coalesce(max(id), 0) FROM attempts);
UPDATE tasks SET begun_in = coalesce(
    (SELECT max(id) FROM attempts WHERE task = number), (SELECT run FROM campaign)
) WHERE state != 'PENDING' OR attempts;
UPDATE tasks SET done_in = begun_in WHERE state = 'SUCCEEDED';

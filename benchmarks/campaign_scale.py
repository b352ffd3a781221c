"""Time and peak memory of planning, resuming and `status`, as a campaign grows to 100,000 tasks.

    python benchmarks/campaign_scale.py

Each figure is for a fresh process, from its start, imports included. Planning and resuming last until the first job
has been submitted to this machine. Before the resume nine tasks in ten are marked as succeeded and one in fifty as
failed. In the campaign with needs, 1,000 tasks each need one of 1,000 groups of the simulations, and
another 1,000 each need all of them.

It exits with 1 unless every step takes under 5 s and 150 MB, and grows no faster than the number of tasks.
"""

import contextlib
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (25_000, 50_000, 100_000)
MAX_SECONDS, MAX_MEGABYTES = 5, 150
NOISE = 1.25

CAMPAIGN = """
clusters:
  here: {{url: direct, state_directory: {folder}/state, max_active: 1}}
jobs:
  - name: simulate
    command: "true --model {{{{model}}}} --rate {{{{rate}}}} --seed {{{{seed}}}}"
    {source}
"""

NEEDS = """
    inputs: [model.txt]
    upload: [model.txt]
    download: ["runs/{{model}}-{{rate}}/{{seed}}"]
  - name: reduce
    needs: [{stage: simulate, by: [model, rate]}]
    params: {model: *models, rate: *rates}
    upload: ["runs/{{model}}-{{rate}}/"]
    command: "true {{model}} {{rate}}"
  - name: compare
    needs: [simulate]
    params: {method: {range: [0, 1000]}}
    command: "true {{method}}"
"""

UNTIL_FIRST_SUBMIT = """
import asyncio, contextlib, sys
from cerulean_async.campaigns import Campaign

async def main():
    async with contextlib.aclosing(Campaign.load(sys.argv[1]).events()) as events:
        async for event in events:
            if event.kind == "submitted":
                return
    sys.exit("nothing was submitted")

asyncio.run(main())
"""

MOSTLY_DONE = """
UPDATE tasks SET state = iif(number % 50, 'SUCCEEDED', 'FAILED'), outcome = iif(number % 50, 'SUCCEEDED', 'FAILED'),
    cluster = 'here', attempts = 1, basis = (SELECT basis FROM tasks WHERE number = 1)
WHERE stage = 'simulate' AND attempts = 0 AND (number % 10 != 5);
INSERT INTO attempts (task, attempt, cluster, key, job_id, outcome, exit_code, stdout_file, stderr_file)
SELECT number, 1, cluster, 'key', number, outcome, outcome = 'FAILED', hex(zeroblob(40)), hex(zeroblob(40))
FROM tasks WHERE outcome IS NOT NULL AND number NOT IN (SELECT task FROM attempts);
"""


def write_campaign(folder, size, kind):
    grid = {"model": ["small", "large"], "rate": [i / 50 for i in range(50)], "seed": list(range(size // 100))}
    source = f"params: {grid}"
    if kind == "csv":
        source = "param_files: [rows.csv]"
        rows = (f"{m},{r},{s}\n" for m in grid["model"] for r in grid["rate"] for s in grid["seed"])
        (folder / "rows.csv").write_text("model,rate,seed\n" + "".join(rows))
    if kind == "needs":
        (folder / "model.txt").write_text("model")
        rates = [i / 500 for i in range(500)]
        source = f"params: {{model: &models {grid['model']}, rate: &rates {rates}, seed: {{range: {size // 1000}}}}}"
        source += NEEDS
    (path := folder / "sweep.yaml").write_text(CAMPAIGN.format(folder=folder, source=source))
    return path


def measure(*arguments):
    """Return the wall seconds, CPU seconds and peak megabytes of one Python process."""
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"a step exited with {process.returncode}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, megabytes


def steps(size, kind):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = write_campaign(Path(folder), size, kind)
        yield "plan", measure("-c", UNTIL_FIRST_SUBMIT, path)
        with contextlib.closing(sqlite3.connect(f"{path}.db")) as db:
            db.executescript(MOSTLY_DONE)
            assert db.execute("SELECT count(*) FROM tasks WHERE stage = 'simulate'").fetchone() == (size,)
        yield "resume", measure("-c", UNTIL_FIRST_SUBMIT, path)
        yield "status", measure("-m", "cerulean_async", "campaign", "status", path)
        assert Path(f"{path}.db").stat().st_size < 1000 * size, "the database is too large for a row for each task"


def main():
    misses = []
    print(f"{'source':6} {'tasks':>8} {'step':7} {'wall s':>7} {'CPU s':>6} {'MB':>5}")
    for kind in ("grid", "csv", "needs"):
        smallest = {}
        for size in SIZES:
            for step, (wall, cpu, megabytes) in steps(size, kind):
                print(f"{kind:6} {size:8,} {step:7} {wall:7.2f} {cpu:6.2f} {megabytes:5.0f}", flush=True)
                first_cpu, first_megabytes = smallest.setdefault(step, (cpu, megabytes))
                if wall >= MAX_SECONDS or megabytes >= MAX_MEGABYTES:
                    misses.append(f"{step} of {size:,} tasks ({kind}) is over the limit")
                if max(cpu / first_cpu, megabytes / first_megabytes) > NOISE * size / SIZES[0]:
                    misses.append(f"{step} ({kind}) grows faster than the number of tasks")
    sys.exit("\n".join(misses) or 0)


if __name__ == "__main__":
    main()

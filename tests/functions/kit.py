"""Functions that say when they run, and a look at what a map leaves behind."""

import collections
import os
import time
from pathlib import Path

from cerulean_async import FunctionPool, JobDescription
from tests.kit import testbed
from tests.kit.waiting import until

BARE_PYTHON = testbed.bare_python()


def pool_on(cluster, scheduler=None, *, python=BARE_PYTHON, max_running=8, **fields):
    """Its jobs work in the scratch folder."""
    job = JobDescription(working_directory=cluster.folder, **fields)
    return FunctionPool(scheduler or cluster.connect(), python=python, job=job, max_running=max_running)


def note(item):
    """On a node: record a run of the item, and return how many there have been."""
    with open("ran", "a") as file:
        file.write(f"{item}\n")
    return Path("ran").read_text().split().count(str(item))


def pass_gate(name="gate"):
    """On a node: wait until the test opens the gate, or has ended."""
    reached = Path(f"{name}.reached").absolute()
    reached.touch()
    while reached.exists() and not os.path.exists(name):
        time.sleep(0.1)


def gated_from(first):
    """A function that doubles items, and holds up those from `first` on."""

    def double(item):
        note(item)
        if item >= first:
            pass_gate()
        return 2 * item

    return double


def runs(cluster):
    path = Path(cluster.folder, "ran")
    return collections.Counter(map(int, path.read_text().split() if path.exists() else []))


def once_each(count):
    return dict.fromkeys(range(count), 1)


def working_files(cluster):
    return sorted(path.name for path in Path(cluster.folder).glob("state/functions/*/*"))


def map_folders(cluster):
    return sorted(Path(cluster.folder).glob("state/functions/*"))


def warned(caplog, words):
    return until(lambda: words in caplog.text)


async def outcomes(scheduler):
    """Of every job on record, once all have ended."""
    return [(await scheduler.wait(job.job_id)).outcome for job in await scheduler.list_jobs()]

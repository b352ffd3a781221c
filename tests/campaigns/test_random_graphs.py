"""Random graphs of stages, with random failures, edits and kills of the runner. The jobs are scripted.

The judge is `World`, which shares no code with the product. It notes which results and inputs each job could have read
when it was submitted, and calls a result fresh if those are still the latest.
"""

import asyncio
import contextlib
import copy
import itertools
import json
import random
import re
import sqlite3

import pytest

from cerulean_async import JobDescription, Outcome
from cerulean_async.campaigns import CampaignStateError, Need, Stage
from cerulean_async.campaigns.reports import describe_status
from cerulean_async.campaigns.state.database import Database
from tests.campaigns.kit import campaign, query, several

SEEDS = range(12)
RUNS = 8


class Study:
    """A campaign as plain data. A task is its stage, the version of its command, its group and its index."""

    def __init__(self, chance):
        self.groups = 2
        names = [f"s{number}" for number in range(chance.randint(2, 5))]
        self.size = {name: chance.randint(1, 2) for name in names}
        self.needs = {
            name: {other: chance.random() < 0.6 for other in names[:place] if chance.random() < 0.6}
            for place, name in enumerate(names)
        }
        self.input = {name: chance.choice([None, None, "model", "data{{g}}"]) for name in names}
        self.order = chance.sample(names, len(names))
        if chance.random() < 0.3:  # This stage has no needs, and so follows all others.
            self.order.append("last")
            self.size["last"], self.needs["last"], self.input["last"] = 1, None, None
        self.version = dict.fromkeys(self.order, 0)

    def stages(self):
        return [
            Stage(
                name=name,
                command=f"run version {self.version[name]}",
                params={"g": range(self.groups), "i": range(self.size[name])},
                needs=None if needs is None else [Need(other, by=["g"] * by) for other, by in needs.items()],
                inputs=[self.input[name]] if self.input[name] else [],
            )
            for name in self.order
            for needs in [self.needs[name]]
        ]

    def tasks(self, *names):
        return [
            (name, self.version[name], group, index)
            for name in names or self.order
            for group, index in itertools.product(range(self.groups), range(self.size[name]))
        ]

    def needed_by(self, task):
        needs = self.needs[task[0]] or {}
        return [other for name, by in needs.items() for other in self.tasks(name) if not by or other[2] == task[2]]


class World:
    def __init__(self, seed, folder, schedulers):
        self.chance = random.Random(seed)
        self.folder = folder
        self.schedulers = {name: schedulers[name] for name in "ab"}
        self.study = Study(self.chance)
        self.latest = {}  # Each task's last job.
        self.history = []
        self.may_repeat = set()  # The jobs whose tasks the user has asked to run again.
        self.failure_rate = 0.12
        self.clock = itertools.count()
        self.faults = []
        for scheduler in self.schedulers.values():
            scheduler.on_submit = self.judge_submit
        for name in ["model", "data0", "data1", "data2"]:
            (folder / name).write_text("0")

    def campaign(self):
        clusters = several(self.folder, *self.schedulers, max_active=3)
        return campaign(self.folder, *self.study.stages(), clusters=clusters, poll_interval=30, max_retries=1)

    def readable_by(self, study, task):
        path = study.input[task[0]]
        content = path and (self.folder / path.replace("{{g}}", str(task[2]))).read_text()
        return content, {other: self.latest.get(other) for other in study.needed_by(task)}

    def is_current(self, study, task):
        job = self.latest.get(task)
        is_intact = job and not any(other.info.reason != "withdrawn" for other in self.later_versions(task))
        return is_intact and job.has_read == self.readable_by(study, task) and self.has_needs(study, task)

    def later_versions(self, task):
        """The jobs of another command that may have written over the task's result. `last` is not held to that."""
        others = [job for other, job in self.history if other[0] == task[0] != "last" and other[2:] == task[2:]]
        return [job for job in others if job.submitted > self.latest[task].submitted]

    def is_fresh(self, study, task):
        return self.is_current(study, task) and self.latest[task].info.outcome is Outcome.SUCCEEDED

    def has_needs(self, study, task):
        return all(self.is_fresh(study, other) for other in study.needed_by(task))

    def judge_submit(self, job):
        version = int(re.search(r"version (\d+)", job.description.command)[1])
        task = (job.stage, version, job.params["g"], job.params["i"])
        if not self.has_needs(self.study, task):
            self.faults.append(f"{task} started before what it needs")
        if last := self.latest.get(task):
            is_final = last.info.outcome in (Outcome.SUCCEEDED, Outcome.FAILED)
            has_other_cause = last in self.may_repeat or self.later_versions(task)
            if not last.info.outcome:
                self.faults.append(f"{task} has two jobs at once")
            elif is_final and self.is_current(self.study, task) and not has_other_cause:
                self.faults.append(f"{task} ran again without cause")
        job.has_read, job.submitted = self.readable_by(self.study, task), next(self.clock)
        self.latest[task] = job
        self.history.append((task, job))
        if self.chance.random() < 0.4:
            self.advance(job)

    def advance(self, job):
        if (luck := self.chance.random()) < self.failure_rate:
            job.end(Outcome.FAILED if luck < self.failure_rate / 2 else Outcome.PREEMPTED)
        elif luck < 0.4:
            job.start()
        else:
            job.end()

    async def edit(self):
        # A submit that the last run had begun arrives now. It was decided on before the edit, and is judged so.
        for key, text, cluster in query(
            self.folder / "campaign.db",
            "SELECT DISTINCT key, descriptions, cluster FROM submissions JOIN attempts USING (key)",
        ):
            await self.schedulers[cluster].submit_many([JobDescription(**each) for each in json.loads(text)], key)
        study, chance = self.study, self.chance
        name = chance.choice(study.order)
        match chance.choice(["groups", "size", "input", "input", "command", "by"]):
            case "groups":
                study.groups = chance.randint(1, 3)
            case "size":
                study.size[name] = chance.randint(1, 3)
            case "input":
                (self.folder / chance.choice(["model", "data0", "data1"])).write_text(chance.choice("012"))
            case "command":
                study.version[name] = chance.randint(0, 1)
            case "by" if study.needs[name]:
                study.needs[name][chance.choice(list(study.needs[name]))] ^= True

    async def run(self, retry_failed=False, rerun=()):
        for task, job in self.latest.items():
            if task[0] in rerun or (retry_failed and job.info.outcome is Outcome.FAILED):
                self.may_repeat.add(job)
        running = asyncio.create_task(self.campaign().run(retry_failed=retry_failed, rerun=rerun))
        while not (await asyncio.wait([running], timeout=0.003))[0]:
            if alive := [job for job in self.latest.values() if not job.info.outcome]:
                self.advance(self.chance.choice(alive))
        assert self.faults == []
        return running.result()

    def expected_states(self):
        """The states after a run that has come to its end."""
        study = self.study
        return [
            "SUCCEEDED" if self.is_fresh(study, task) else "FAILED" if self.has_needs(study, task) else "BLOCKED"
            for task in study.tasks()
        ]

    def check_claim(self, study, status):
        if describe_status(status).startswith("Every task is done"):
            assert [task for task in study.tasks() if not self.is_fresh(study, task)] == []
            if "last" in study.order:
                last = [self.latest[task].submitted for task in study.tasks("last")]
                assert max(self.latest[task].submitted for task in study.tasks(*study.order[:-1])) < min(last)


@contextlib.contextmanager
def killed_after(commits, monkeypatch):
    """Nothing reaches the disk after so many commits, as if the process had been killed there."""
    commit, count = Database._commit, itertools.count()

    def commit_unless_killed(database, calls):
        if next(count) >= commits:
            raise sqlite3.OperationalError("killed")
        return commit(database, calls)

    with monkeypatch.context() as patch, contextlib.suppress(CampaignStateError):
        patch.setattr(Database, "_commit", commit_unless_killed)
        yield


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_task_starts_early_or_twice_and_no_stale_result_is_called_done(seed, folder, schedulers, monkeypatch):
    world = World(seed, folder, schedulers)
    chance, stored, stored_runs = world.chance, None, 0
    for _ in range(RUNS):
        rerun = [chance.choice(world.study.order)] if chance.random() < 0.2 else []
        with killed_after(chance.choice([chance.randint(0, 40), chance.randint(20, 120), 10**9]), monkeypatch):
            status = await world.run(retry_failed=chance.random() < 0.5, rerun=rerun)
            assert [task.state for task in await world.campaign().tasks()] == world.expected_states()
            world.check_claim(world.study, status)
        if (runs := query(folder / "campaign.db", "SELECT run FROM campaign")[0][0]) > stored_runs:
            stored, stored_runs = copy.deepcopy(world.study), runs
        for _ in range(chance.randint(0, 2)):
            await world.edit()
        if stored:  # The status knows the stages of the last run, and the inputs as they are now.
            world.check_claim(stored, await world.campaign().status())
    world.failure_rate = 0
    await world.run()
    assert (await world.run(retry_failed=True)).succeeded
    assert set(world.expected_states()) == {"SUCCEEDED"}

"""One recorded scenario. The recorder and the tests both take the jobs from its steps, so they ask the same."""

import json
import re
from pathlib import Path

import attrs

from cerulean_async.schedulers.dialects import WHOLE, Dialect, HistoryQuery, JobId, Reply
from cerulean_async.schedulers.dialects.condor.dialect import Condor
from cerulean_async.schedulers.dialects.gridengine.dialect import GridEngine
from cerulean_async.schedulers.dialects.slurm.dialect import Slurm

RECORDINGS = Path(__file__).parent
DIALECTS = {dialect.name: dialect for dialect in (Slurm(), Condor(), GridEngine())}
_UNKNOWN_NUMBER = "999999"


@attrs.frozen
class Submitted:
    number: str
    folder: str
    tasks: list[JobId]
    stuck: bool

    @property
    def whole(self):
        return JobId(self.number, WHOLE) if len(self.tasks) > 1 else self.tasks[0]


@attrs.define
class Scenario:
    dialect: Dialect
    steps: list[dict] = attrs.Factory(list)

    @classmethod
    def load(cls, version, name):
        """`version` is the name of a folder, such as `slurm-24.11`."""
        return cls(DIALECTS[version.partition("-")[0]], json.loads((RECORDINGS / version / f"{name}.json").read_text()))

    def save(self, version, name):
        (RECORDINGS / version).mkdir(exist_ok=True)
        (RECORDINGS / version / f"{name}.json").write_text(json.dumps(self.steps, indent=1) + "\n")

    def replies(self, label):
        return [Reply(step["exit_code"], step["stdout"], step["stderr"]) for step in self._labelled(label)]

    def reply(self, label):
        (reply,) = self.replies(label)
        return reply

    def recorded_commands(self, label):
        return [step["command"][-1] for step in self._labelled(label)]

    def _labelled(self, label):
        return [step for step in self.steps if step["label"] == label]

    @property
    def jobs(self):
        """Those that the scheduler accepted, by name."""
        jobs, accepted = {}, self.dialect.accepted.replace("[:space:]", r"\s")
        for step in self.steps:
            if "job" in step and (match := re.search(f"^{accepted}$", step["stdout"], re.MULTILINE)):
                count, first = step["job"]["count"], self.dialect.first_index
                indices = range(first, first + count) if count > 1 else [self.dialect.lone_index]
                tasks = [JobId(match[1], index) for index in indices]
                name = step["label"].removeprefix("submit ")
                jobs[name] = Submitted(match[1], step["job"]["folder"], tasks, step["job"]["stuck"])
        return jobs

    def commands(self, label):
        """Those that the dialect builds for a query. A scenario with no jobs asks about an id that never existed."""
        match label.removesuffix(" after cancel"):
            case "probe":
                return self.dialect.probe_commands()
            case "listing":
                return [self.dialect.list_command()]
            case "queues":
                return self.dialect.queues_commands()
            case "history" | "history by id":
                return self.dialect.history_commands(self.inquiries(label))
            case "cancel":  # The last comes first, so that no job starts because its parent has gone.
                jobs = [job.whole for job in reversed(self.jobs.values())]
                return [self.dialect.cancel_command(jobs or [self._unknown_job])]
            case "cancel fifth task":
                return [self.dialect.cancel_command([self.jobs["array"].tasks[4]])]
        raise ValueError(label)

    def inquiries(self, label="history"):
        """About every task. The engine asks by id alone about jobs that have no record."""
        if "by id" in label:
            tasks = [task for job in self.jobs.values() for task in job.tasks]
            return [HistoryQuery(task) for task in tasks or [self._unknown_job]]
        aliases = dict(line.split(":") for reply in self.replies("aliases") for line in reply.stdout.splitlines())
        return [
            HistoryQuery(
                task,
                folder=job.folder,
                log=f"{job.folder}/log",
                alias=aliases.get(f"{job.folder}/started.{position}"),
                stuck=job.stuck,
            )
            for job in self.jobs.values()
            for position, task in enumerate(job.tasks)
        ]

    @property
    def _unknown_job(self):
        return JobId(_UNKNOWN_NUMBER, self.dialect.lone_index)

"""What one job or array is made of: its record, its files and the scheduler's command. There is no I/O here."""

import re
import secrets
from collections.abc import Sequence

import attrs

from cerulean_async.jobs import DEFAULT_MAX_REQUEUES, JobSpec, ScriptSpec
from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects import Dialect, Submission, TaskFiles, parse_indices
from cerulean_async.schedulers.engine.connection import ClusterFacts
from cerulean_async.schedulers.engine.record import Header, Label, Record
from cerulean_async.schedulers.engine.submit import job_script
from cerulean_async.schedulers.engine.submit.dependencies import Dependencies


@attrs.frozen(kw_only=True, repr=False)
class SubmitPlan:
    """The jobs that are to go into the queue with one command, as a single job or as an array."""

    key: str
    fingerprint: str
    """A digest of the descriptions of the whole call. A key may be used again only with the same one."""
    specs: Sequence[JobSpec]
    """They have equal resources. If the key is on record already, it may be with fewer or more of them."""
    positions: Sequence[int | None] = (None,)
    """Where they stand in a `submit_many`."""
    max_running: int | None = None
    earlier: Sequence[Record] = ()
    """The submissions that must end before this one starts, so that one `max_running` holds for them all."""

    @property
    def first_position(self) -> int:
        return self.positions[0] or 0


class SubmissionBuilder:
    """Turns a plan into what `cr_submit` and `cr_resume` in submit.sh are given."""

    def __init__(self, plan: SubmitPlan, dialect: Dialect, facts: ClusterFacts, settings: Settings) -> None:
        self._plan = plan
        self._dialect = dialect
        self._facts = facts
        self._settings = settings
        self._system_files = job_script.system_files(plan.specs, plan.positions[0], dialect, facts)

    def new_record(self, dependencies: Dependencies) -> Record:
        plan = self._plan
        tag = secrets.token_hex(10)
        spec = plan.specs[0]
        has_several_runs = spec.resources.has_several_runs
        array_log = self._dialect.array_log(self._folder(tag), has_several_runs) if len(plan.specs) > 1 else None
        header = Header(
            key=plan.key,
            fingerprint=plan.fingerprint,
            position=plan.first_position,
            count=len(plan.specs),
            depth=dependencies.depth,
            log=self._system_files.err or array_log,
            rerunnable=spec.resources.rerunnable and self._dialect.is_batch_system,
            transfers_files=self._dialect.transfers_files,
        )
        return Record(tag, self._for_script(header, spec, spec.script) if spec.script else header)

    def _for_script(self, header: Header, spec: JobSpec, script: ScriptSpec) -> Header:
        """A batch script has one label, however many tasks it has, and chooses their numbers itself."""
        suffix = self._dialect.appended_to_task_files if script.indices else ""
        out, err = (path and (path if path == "/dev/null" else path + suffix) for path in self._system_files)
        header = attrs.evolve(header, label=Label(name=spec.name, stdout=out, stderr=err))
        if not script.indices:
            return header
        lowest = self._dialect.first_index
        tasks = re.sub(r"(?<![:0-9])[0-9]+", lambda index: str(int(index[0]) - lowest), script.indices)
        return attrs.evolve(header, tasks=tasks, count=len(set(parse_indices(tasks))))

    def files(self, record: Record, dependencies: Dependencies) -> list[str]:
        """The top of job.sh, the header, and the files `tasks`, `parents`, gate.sh and `script`, unless empty."""
        plan, dialect, facts = self._plan, self._dialect, self._facts
        resources, script = plan.specs[0].resources, plan.specs[0].script
        settings = job_script.settings_lines(
            dialect,
            facts,
            tag=record.tag,
            count=record.header.count,
            rerunnable=resources.rerunnable,
            time_limit=dialect.time_limit(resources) if resources.warn_before or not dialect.is_batch_system else None,
            warn_before=resources.warn_before,
            requeue_on=" ".join(map(str, resources.requeue_on)),
            max_requeues=resources.max_requeues or DEFAULT_MAX_REQUEUES,
            is_script=script is not None,
            has_outputs=any(spec.output_files for spec in plan.specs),
            has_parents=bool(dependencies.parents),
            grace=round(self._settings.grace_period),
            behind=" ".join(dependencies.behind_tags),
            max_running=plan.max_running,
        )
        if script:
            settings = settings.replace("\n", f"\n{script.kept_lines}", 1)
        tasks = job_script.task_lines(plan.specs, plan.positions, dialect, facts, self._folder(record.tag))
        gate = job_script.gate_script(dialect, settings) if self._needs_gate(record) else ""
        return [
            settings,
            record.header.to_json(),
            tasks,
            dependencies.parents,
            gate,
            script.source.text if script else "",
        ]

    def command(self, record: Record, dependencies: Dependencies) -> str:
        """The bash that asks the scheduler for a job that runs the record's job.sh."""
        spec = self._plan.specs[0]
        folder = self._folder(record.tag)
        default_log = f"{folder}/log"
        if record.header.log and not self._system_files.err:
            default_log = record.header.log
        command = self._dialect.submit_command(
            Submission(
                tag=record.tag,
                folder=folder,
                name=job_script.native_name(spec),
                resources=spec.resources,
                count=record.header.count,
                max_running=self._plan.max_running,
                after=dependencies.after,
                behind=dependencies.behind,
                gated=self._needs_gate(record),
                stdout=self._system_files.out or default_log,
                stderr=self._system_files.err or default_log,
                tasks=self._task_files(folder),
            )
        )
        command = job_script.prepare_system_files(spec, self._system_files, self._facts) + command
        return job_script.submit_script(spec.script, command, self._facts) if spec.script else command

    def _task_files(self, folder: str) -> list[TaskFiles]:
        if not self._dialect.transfers_files:
            return []
        return [
            job_script.task_files(spec, self._facts, f"{folder}/{task}", self._system_files)
            for task, spec in enumerate(self._plan.specs)
        ]

    def _folder(self, tag: str) -> str:
        return f"{self._facts.root}/jobs/{tag}"

    def _needs_gate(self, record: Record) -> bool:
        """Whether some task has to wait, on a scheduler that leaves the waiting to gate.sh."""
        if not self._dialect.gate:
            return False
        count = record.header.count
        # With no batch system, even an array that is not throttled needs something to start its tasks.
        at_once = (self._plan.max_running or count) if self._dialect.is_batch_system else 1
        is_held = self._plan.specs[0].resources.hold and not self._dialect.is_batch_system
        return bool(record.header.depth or self._plan.earlier or count > at_once or is_held)

"""Hands each method of a `Scheduler` to the part of the engine that does it."""

import asyncio
import contextlib
import contextvars
import uuid
from collections.abc import AsyncGenerator, Iterator, Sequence

import anyio

from cerulean_async.concurrency import LoopLocal, cooperatively, wait_shielded
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import BatchScript, JobDescription, JobInfo, JobSpec, JobStatus, QueueInfo, snapshot
from cerulean_async.schedulers.backend import Backend, CleanUps, ClusterInfo, ReportProgress, Settings
from cerulean_async.schedulers.dialects import FIELD, Dialect, resolve
from cerulean_async.schedulers.engine import watch
from cerulean_async.schedulers.engine.clean_ups import CLEAN_UP_WAIT
from cerulean_async.schedulers.engine.connection import prefix_script
from cerulean_async.schedulers.engine.engine import Engine
from cerulean_async.schedulers.engine.record import Record
from cerulean_async.schedulers.engine.status import Depth, JobRef, Observation, refs_of
from cerulean_async.schedulers.engine.submit.arrays import SubmitManyCall
from cerulean_async.terminals import CommandResult, Terminal, addresses, transport_of


class EngineBackend(Backend):
    """The backend of a real cluster. It keeps an `Engine` for each event loop, and translates ids and results."""

    def __init__(self, terminal: Terminal, dialect: Dialect, settings: Settings, scheduler_name: str) -> None:
        dialect.check_path(settings.state_directory, "state_directory")
        for field, advice in dialect.unsupported().items():
            if field in settings.job_defaults:
                raise InvalidInputError(f"job_defaults.{field}", f"{dialect.title} cannot honour this; {advice}")
        self.settings = settings
        self.transfers_files = dialect.transfers_files
        self.closes_terminal = False
        self.terminal = terminal
        self.where = transport_of(terminal).where
        self._dialect = dialect
        self._engines = LoopLocal(lambda: Engine(terminal, dialect, settings), f"<{scheduler_name} on {self.where}>")

    @property
    def engine(self) -> Engine:
        """That of the running event loop."""
        return self._engines.get()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            try:
                await self._engines.aclose()
            finally:
                if self.closes_terminal:
                    await self.terminal.aclose()

    def clean_ups(self) -> CleanUps:
        return self.engine.clean_ups

    def cancel_script(self, job_ids: Sequence[str]) -> str:
        dialect = self.engine.connection.dialect
        if not job_ids or not dialect.is_batch_system:
            return ""
        cancel = dialect.cancel_command([dialect.parse_id(job_id) for job_id in job_ids])
        return f"{prefix_script(self.settings.prefix)}{dialect.preamble}\n{cancel}"

    def supports(self, name: str) -> bool:
        return name not in self._dialect.unsupported()

    def check(self, description: JobDescription) -> JobSpec:
        return resolve(self._dialect, snapshot(description), self.settings.job_defaults)

    def queue_name(self, spec: JobSpec) -> str | None:
        return self._dialect.queue_name(spec.resources)

    async def describe(self) -> ClusterInfo:
        facts = await self.engine.connection.facts()
        return ClusterInfo(
            scheduler=self._dialect.name,
            version=facts.probe.version,
            cluster=facts.probe.cluster,
            host=facts.host,
            home=facts.home,
            state_directory=facts.state_directory,
        )

    async def submit(self, spec: JobSpec, key: str | None) -> str:
        return self._dialect.format_id((await self._submit(spec, key)).first_job_id(self._dialect))

    async def _submit(self, spec: JobSpec, key: str | None) -> Record:
        engine = self.engine
        used_key = key or _new_key()
        try:
            return await engine.submitter.submit(spec, used_key)
        except asyncio.CancelledError:
            if key is None:
                engine.clean_ups.cancel_jobs(used_key)
            raise

    async def submit_many(self, specs: Sequence[JobSpec], key: str | None, max_running: int | None) -> list[str]:
        engine = self.engine
        call = SubmitManyCall(specs, key or _new_key(), max_running)
        try:
            return await engine.submitter.submit_many(call)
        except asyncio.CancelledError:
            if key is None:
                engine.clean_ups.cancel_jobs(call.key, call.claimed)
            raise

    async def submit_script(self, script: BatchScript, key: str | None) -> list[str]:
        with _naming_script():
            record = await self._submit(
                resolve(self._dialect, self._dialect.read_script(script), self.settings.job_defaults), key
            )
        return [self._dialect.format_id(ref.job) async for ref in cooperatively(refs_of(record, self._dialect))]

    async def run(self, spec: JobSpec, key: str | None) -> JobInfo:
        engine = self.engine
        used_key = key or _new_key()
        try:
            record = await engine.submitter.submit(spec, used_key)
            with engine.waiter.watch(JobRef(record.first_job_id(self._dialect), record.tag)) as ended:
                return (await ended).info(self._dialect)
        except asyncio.CancelledError:
            if key is None:
                await wait_shielded(engine.clean_ups.cancel_jobs(used_key), CLEAN_UP_WAIT)
            raise

    async def find(self, key: str) -> JobInfo | None:
        engine = self.engine
        record = await engine.recovery.find(key)
        observation = await engine.lister.first_job_of(record) if record else None
        return observation.info(self._dialect) if observation else None

    async def get_status(self, job_id: str) -> JobStatus:
        return (await self._observe(job_id, Depth.STATUS)).status

    async def get_exit_code(self, job_id: str) -> int | None:
        ending = (await self._observe(job_id, Depth.STATUS)).ending
        return ending.exit_code if ending else None

    async def get_info(self, job_id: str) -> JobInfo:
        return (await self._observe(job_id, Depth.FULL)).info(self._dialect)

    async def wait(self, job_id: str) -> JobInfo:
        each = self.engine.waiter.watch(self._ref(job_id))
        try:  # A `with` would keep one more object for each waiter.
            return (await each.future).info(self._dialect)
        finally:
            each.waiter.drop(each)

    async def as_completed(self, job_ids: Sequence[str]) -> AsyncGenerator[JobInfo, None]:
        refs = [self._ref(job_id) async for job_id in cooperatively(job_ids)]
        finished: asyncio.Queue[asyncio.Future[Observation]] = asyncio.Queue()
        waiter = self.engine.waiter
        watches = {}  # Unlike an ExitStack, it lets go of each ending once that has been handed over.
        # All jobs share these two, as each object that a job keeps makes garbage collections longer.
        report = finished.put_nowait
        context = contextvars.copy_context()
        try:
            async for ref in cooperatively(refs):
                each = waiter.watch(ref)
                watches[each.future] = each
                each.future.add_done_callback(report, context=context)
            del refs
            async for _ in cooperatively(range(len(watches))):
                ended = await finished.get()
                waiter.drop(watches.pop(ended))
                yield ended.result().info(self._dialect)
        finally:
            for each in watches.values():
                waiter.drop(each)

    def watch(self, job_id: str) -> AsyncGenerator[JobInfo, None]:
        engine = self.engine
        return watch.changes(engine.connection, engine.waiter, self._ref(job_id))

    def follow(self, job_id: str, stream: str, offset: int, errors: str) -> AsyncGenerator[str, None]:
        return self.engine.follower.follow(self._ref(job_id).job, stream, offset, errors)

    async def cancel(self, job_id: str) -> None:
        await self.engine.canceller.cancel(self._ref(job_id))

    async def withdraw(self, job_id: str) -> bool:
        return await self.engine.canceller.withdraw(self._ref(job_id))

    async def hold(self, job_id: str) -> None:
        await self.engine.control.hold(self._ref(job_id))

    async def release(self, job_id: str) -> None:
        await self.engine.control.release(self._ref(job_id))

    async def signal(self, job_id: str, name: str) -> None:
        await self.engine.control.signal(self._ref(job_id), name)

    async def queues(self) -> list[QueueInfo]:
        return await self.engine.queue_lister.list_queues()

    async def host_of(self, node: str) -> tuple[str, str]:
        found = None
        if command := self._dialect.host_command(node):
            found = self._dialect.parse_host((await self.engine.connection.ask_scheduler([command])).replies[0])
        return found or (node, addresses.host(node))

    async def native(self, command: str, arguments: Sequence[str], timeout: float | None) -> CommandResult:
        # A file that the prefix sources must not take the arguments for its own.
        opening = f'cr_arguments=("$@"); set --\n{prefix_script(self.settings.prefix)}set -- "${{cr_arguments[@]}}"\n'
        return await self.terminal.run(opening + command, arguments, timeout=timeout)

    async def list_jobs(self, active: bool, foreign: bool) -> list[JobInfo]:
        observations = await self.engine.lister.list_jobs(active, foreign)
        return [observation.info(self._dialect) async for observation in cooperatively(observations)]

    async def forget(self, job_id: str) -> bool:
        return await self.engine.pruner.forget(self._ref(job_id))

    async def prune(self, age: float, report: ReportProgress) -> list[str]:
        engine = self.engine
        forgotten = await engine.pruner.prune(age, report)
        await engine.map_folders.prune(age)
        return forgotten

    def _ref(self, job_id: str, depth: Depth = Depth.FULL) -> JobRef:
        return JobRef(self._dialect.parse_id(job_id), depth=depth)

    async def _observe(self, job_id: str, depth: Depth) -> Observation:
        return await self.engine.status.observe(self._ref(job_id, depth))


@contextlib.contextmanager
def _naming_script() -> Iterator[None]:
    """A script's directives are read as native options are, but an error about them must name the script."""
    try:
        yield
    except InvalidInputError as error:
        if error.field != FIELD:
            raise
        raise InvalidInputError("script", error.problem.replace(FIELD, "the script")) from None


def _new_key() -> str:
    """Every submit has a key, as that is what makes it safe to repeat."""
    return uuid.uuid4().hex

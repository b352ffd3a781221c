"""Find every mistake in a stage that can be found without a cluster, so that none shows halfway through a run."""

import posixpath

from cerulean_async.campaigns import connecting
from cerulean_async.campaigns.config import keys
from cerulean_async.campaigns.plan import job_description, parameters, stages, templates, transfers
from cerulean_async.campaigns.policy import RetryHistory
from cerulean_async.campaigns.values import Params, encode_plain_and_sorted, summary
from cerulean_async.environments import check_nodes_can_use_environments
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import JobDescription, snapshot
from cerulean_async.jobs.spelling import suggestion
from cerulean_async.schedulers.scheduler import Scheduler, backend_of

MAX_PARAMS_BYTES = 100_000

# The campaign file's name for each field of a job that a scheduler may be unable to honour.
_KEY_OF_FIELD = {
    "queue_name": "partition",
    "time_reserved": "time",
    "memory": "mem",
    "num_nodes": "nodes",
    "cpus_per_process": "cpus",
    "gpus_per_node": "gpus",
}
# Only the scheduler can check these, as it knows the saved defaults and the native options on which they may rest.
_DEPENDENT_FIELDS = ("gpu_type", "memory_per_cpu", "warn_before", "requeue_on", "max_requeues")


def check_files(plan: stages.StagePlan, *, at_turn: bool) -> None:
    """Check the paths that all tasks share. See `_required_files` for `at_turn`."""
    for key, name in _required_files(plan, at_turn).items():
        if not templates.placeholders(name):
            _check_exists(plan, key, name)
    for index, transfer in enumerate(plan.stage.download):
        if "*" in templates.fill(transfer.source, dict.fromkeys(templates.placeholders(transfer.source), "")):
            raise InvalidInputError(f"download[{index}]", "takes no glob; name each file, or their folder")


def _required_files(plan: stages.StagePlan, at_turn: bool) -> dict[str, str]:
    """Return the uploads and inputs that must exist, by their keys.

    Those that an upstream stage may write need not, until the turn of a stage that follows all of those has come.
    """
    uploads = {f"upload[{index}]": upload.source for index, upload in enumerate(plan.stage.upload)}
    inputs = {f"inputs[{index}]": name for index, name in enumerate(plan.stage.inputs)}
    if at_turn:
        return uploads | inputs
    required = inputs if plan.possible_writers() else uploads | inputs
    return {key: name for key, name in required.items() if not plan.writers_of(name)}


def _check_exists(plan: stages.StagePlan, key: str, name: str) -> None:
    if not (path := parameters.local_path(plan.directory, name)).exists():
        hint = ", and no stage that this one waits for downloads it" if plan.upstream else ""
        if "*" in name:
            hint += "; a * is not expanded here, so name the folder"
        raise InvalidInputError(key, f"there is no {path}{hint}")


def check_resources(plan: stages.StagePlan, params: Params) -> None:
    """Describe one task's job for each cluster and special case, and refuse what the scheduler cannot honour."""
    stage = plan.stage
    requests = [
        stage.resources,
        *(job_description.overridden(stage.resources, case.resources) for case in stage.special_cases),
    ]
    for name, cluster in plan.clusters.items():
        scheduler = connecting.scheduler_for(cluster, {})
        transfers_files = backend_of(scheduler).transfers_files
        try:
            if transfers_files and plan.requirements():
                check_nodes_can_use_environments(scheduler)
            for resources in requests:
                job = job_description.describe(
                    plan, cluster, params, resources, RetryHistory(), transfers_files=transfers_files
                )
                _check_job(scheduler, job)
        except InvalidInputError as error:
            key = _KEY_OF_FIELD.get(error.field, error.field)
            raise InvalidInputError(f"{plan.label}: {key}, on cluster {name}", error.problem) from None


def _check_job(scheduler: Scheduler, job: JobDescription) -> None:
    fields = snapshot(job).set_fields
    for field in fields:
        if not scheduler.supports(field):
            raise InvalidInputError(field, "its scheduler has no such thing; set it only where there is")
    try:
        backend_of(scheduler).check(job)
    except InvalidInputError as error:
        if error.field in (*_DEPENDENT_FIELDS, "input_files", "output_files") and error.field in fields:
            raise
        # Any other refusal is left to the run, which offers the task to the stage's other clusters.


class TaskChecker:
    """Checks each task's parameters against all the places in which the stage uses them."""

    def __init__(self, plan: stages.StagePlan) -> None:
        self._plan = plan
        self._copies = [
            *(("download", index, each) for index, each in enumerate(plan.stage.download)),
            *(("upload", index, each) for index, each in enumerate(plan.stage.upload) if transfers.is_per_task(each)),
        ]
        required = _required_files(plan, at_turn=False)
        self._own_files = {key: name for key, name in required.items() if templates.placeholders(name)}
        self._used = plan.used_parameters()
        self._sources: dict[str, dict[str, str]] = {"download": {}, "upload": {}}  # The source of each target.
        result_name = posixpath.basename((plan.stage.skip_if_exists or "").rstrip("/"))
        self._result_name = result_name if templates.placeholders(result_name) else None
        self._with_arithmetic = {}
        for key in ("command", "setup"):
            with keys.errors_under(key):
                template = templates.shell_template(getattr(plan.stage, key) or "")
            if template.in_arithmetic:
                self._with_arithmetic[key] = template

    def check_and_encode(self, number: int, params: Params) -> tuple[str, str]:
        """Return the parameters as JSON: as given, and with sorted keys."""
        try:
            text, sorted_text = encode_plain_and_sorted(params)
        except ValueError as error:
            problem = error.problem if isinstance(error, InvalidInputError) else error
            raise ValueError(f"a parameter of task {number} {problem}") from None
        if len(text) > MAX_PARAMS_BYTES:
            raise ValueError(f"task {number} has over {MAX_PARAMS_BYTES // 1000} kB of parameters; pass them as a file")
        for name, key in self._used.items():
            if name not in params:
                raise InvalidInputError(
                    key,
                    f"{{{{{name}}}}} is not a parameter of task {number} ({summary(params)}); "
                    + suggestion(name, list(params)),
                )
        for key, template in self._with_arithmetic.items():
            with keys.errors_under(key):
                template.check(params)
        if self._result_name and posixpath.normpath(templates.fill(self._result_name, params)) in (".", "..", "/"):
            problem = f"names only a folder, which all tasks share, for task {number} ({summary(params)})"
            raise InvalidInputError("skip_if_exists", problem)
        self._check_files(params)
        return text, sorted_text

    def _check_files(self, params: Params) -> None:
        for kind, index, transfer in self._copies:
            try:  # `errors_under` would take longer than the check.
                source, target = transfers.filled_paths(transfer, params, kind)
                if (other := self._sources[kind].setdefault(target, source)) != source:
                    raise ValueError(f"{other!r} and {source!r} would both be saved as {target!r}")
            except ValueError as error:
                raise InvalidInputError(f"{kind}[{index}]", str(error)) from None
        for key, name in self._own_files.items():
            _check_exists(self._plan, key, templates.fill(name, params))

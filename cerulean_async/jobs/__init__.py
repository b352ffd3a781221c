"""What a job is and what became of it, as plain data, and the checks of callers' values that every layer uses.

A caller writes a `JobDescription`, a submit freezes it into a `JobSpec`, and a `JobInfo` says how the job stands.
"""

from cerulean_async.jobs.defaults import with_defaults
from cerulean_async.jobs.description import Fallback, JobDescription, StrPath
from cerulean_async.jobs.fields import DEFAULT_FIELDS, MAX_LIST_SIZE, check_arguments, check_defaults, check_passable
from cerulean_async.jobs.hostlist import expand_hostlist
from cerulean_async.jobs.info import JobInfo, JobStatus, JobUsage, Outcome
from cerulean_async.jobs.queues import QueueInfo
from cerulean_async.jobs.script import BatchScript, ScriptSpec
from cerulean_async.jobs.spec import (
    DEFAULT_MAX_REQUEUES,
    JobSpec,
    ResourceSpec,
    check_combinations,
    fingerprint,
    snapshot,
)

__all__ = [
    "DEFAULT_FIELDS",
    "DEFAULT_MAX_REQUEUES",
    "MAX_LIST_SIZE",
    "BatchScript",
    "Fallback",
    "JobDescription",
    "JobInfo",
    "JobSpec",
    "JobStatus",
    "JobUsage",
    "Outcome",
    "QueueInfo",
    "ResourceSpec",
    "ScriptSpec",
    "StrPath",
    "check_arguments",
    "check_combinations",
    "check_defaults",
    "check_passable",
    "expand_hostlist",
    "fingerprint",
    "snapshot",
    "with_defaults",
]

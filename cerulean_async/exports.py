"""All that `cerulean_async` exports. Import it from there.

Each of these keeps its `__module__` for ever: stored pickles name it, and so does the key of a map that uses it.
"""

from cerulean_async.blocking import ClusterExecutor
from cerulean_async.environments.building import python_environment
from cerulean_async.errors import (
    CeruleanError,
    ConnectionLostError,
    DeadlineError,
    HostKeyError,
    InvalidInputError,
    JobStateError,
    KeyConflictError,
    LoginError,
    OutputLimitError,
    PartialSubmitError,
    QueueFullError,
    RecordError,
    SchedulerUnavailableError,
    SetupError,
    SubmitRefusedError,
    SubmitUnsettledError,
    UnknownJobError,
)
from cerulean_async.files.copying import copy
from cerulean_async.files.open_file import RemoteFile
from cerulean_async.files.path import RemotePath
from cerulean_async.files.result import CopyResult
from cerulean_async.functions.errors import RemoteError, RemoteTraceback, WorkerDiedError
from cerulean_async.functions.pool import FunctionPool
from cerulean_async.functions.progress import MapProgress
from cerulean_async.jobs import JobDescription, JobInfo, JobStatus, JobUsage, Outcome, QueueInfo
from cerulean_async.jobs.current import CurrentJob, current_job
from cerulean_async.schedulers.backend import ClusterInfo
from cerulean_async.schedulers.kinds import (
    CondorScheduler,
    DirectScheduler,
    GridEngineScheduler,
    LsfScheduler,
    PbsScheduler,
    SlurmScheduler,
    TorqueScheduler,
)
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.schedulers.urls import connect
from cerulean_async.terminals import CommandResult, LocalTerminal, OpenSshTerminal, SshTerminal, Terminal

__all__ = [
    "CeruleanError",
    "ClusterExecutor",
    "ClusterInfo",
    "CommandResult",
    "CondorScheduler",
    "ConnectionLostError",
    "CopyResult",
    "CurrentJob",
    "DeadlineError",
    "DirectScheduler",
    "FunctionPool",
    "GridEngineScheduler",
    "HostKeyError",
    "InvalidInputError",
    "JobDescription",
    "JobInfo",
    "JobStateError",
    "JobStatus",
    "JobUsage",
    "KeyConflictError",
    "LocalTerminal",
    "LoginError",
    "LsfScheduler",
    "MapProgress",
    "OpenSshTerminal",
    "Outcome",
    "OutputLimitError",
    "PartialSubmitError",
    "PbsScheduler",
    "QueueFullError",
    "QueueInfo",
    "RecordError",
    "RemoteError",
    "RemoteFile",
    "RemotePath",
    "RemoteTraceback",
    "Scheduler",
    "SchedulerUnavailableError",
    "SetupError",
    "SlurmScheduler",
    "SshTerminal",
    "SubmitRefusedError",
    "SubmitUnsettledError",
    "Terminal",
    "TorqueScheduler",
    "UnknownJobError",
    "WorkerDiedError",
    "connect",
    "copy",
    "current_job",
    "python_environment",
]

"""Run batch jobs on remote clusters from asyncio: never twice, and never with a guessed ending."""

from cerulean_async.errors import (
    CeruleanError,
    ConnectionLostError,
    DeadlineError,
    HostKeyError,
    InvalidInputError,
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
from cerulean_async.jobs.description import JobDescription
from cerulean_async.jobs.info import JobInfo, JobStatus, Outcome
from cerulean_async.terminals.local import LocalTerminal
from cerulean_async.terminals.openssh import OpenSshTerminal
from cerulean_async.terminals.ssh import SshTerminal
from cerulean_async.terminals.terminal import CommandResult, Terminal

__all__ = [
    "CeruleanError",
    "CommandResult",
    "ConnectionLostError",
    "DeadlineError",
    "HostKeyError",
    "InvalidInputError",
    "JobDescription",
    "JobInfo",
    "JobStatus",
    "KeyConflictError",
    "LocalTerminal",
    "LoginError",
    "OpenSshTerminal",
    "Outcome",
    "OutputLimitError",
    "PartialSubmitError",
    "QueueFullError",
    "RecordError",
    "SchedulerUnavailableError",
    "SetupError",
    "SshTerminal",
    "SubmitRefusedError",
    "SubmitUnsettledError",
    "Terminal",
    "UnknownJobError",
]

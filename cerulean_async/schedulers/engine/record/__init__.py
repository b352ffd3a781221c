"""The files that say, on the cluster, what was submitted and what became of it. docs/record.md has the format."""

from cerulean_async.schedulers.engine.record.changes import Changes, in_format_of, tasks_by_record
from cerulean_async.schedulers.engine.record.events import Ending, Events, Receipt
from cerulean_async.schedulers.engine.record.format import (
    NO_TAG,
    VOID,
    Header,
    Label,
    Miss,
    Record,
    TaskEntry,
    TaskName,
    key_file,
    native_id,
)
from cerulean_async.schedulers.engine.record.runs import Run
from cerulean_async.schedulers.engine.record.store import (
    UNREADABLE_TIMEOUT,
    FailedReadError,
    RecordStore,
    TaskAddress,
    UnreadableRecordError,
)

__all__ = [
    "NO_TAG",
    "UNREADABLE_TIMEOUT",
    "VOID",
    "Changes",
    "Ending",
    "Events",
    "FailedReadError",
    "Header",
    "Label",
    "Miss",
    "Receipt",
    "Record",
    "RecordStore",
    "Run",
    "TaskAddress",
    "TaskEntry",
    "TaskName",
    "UnreadableRecordError",
    "in_format_of",
    "key_file",
    "native_id",
    "tasks_by_record",
]

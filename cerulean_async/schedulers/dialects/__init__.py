"""What each scheduler is told, and what its answers mean. Nothing here talks to a cluster: the engine does that.

`base.py` is the contract. Each scheduler has a folder, and `options/` and the other modules hold what several share.
The engine and the schedulers' folders import those from here.
"""

from cerulean_async.schedulers.dialects.answers import merge, read_xml_jobs
from cerulean_async.schedulers.dialects.base import Dialect, version_numbers
from cerulean_async.schedulers.dialects.commands import in_chunks, search_log
from cerulean_async.schedulers.dialects.messages import (
    WHOLE,
    Answer,
    HistoryQuery,
    JobId,
    Phase,
    ProbeResult,
    Reply,
    Row,
    Submission,
    SubmitFailure,
    TaskFiles,
)
from cerulean_async.schedulers.dialects.options.directives import (
    FIELD,
    Syntax,
    prefix_of,
    split,
    warnings_about_foreign,
)
from cerulean_async.schedulers.dialects.options.pasted import PastedOptions, sets_cpus
from cerulean_async.schedulers.dialects.placeholders import Placeholder, differs_by_task, fill, render, used_in
from cerulean_async.schedulers.dialects.resolving import resolve
from cerulean_async.schedulers.dialects.values import (
    parse_clock_time,
    parse_indices,
    parse_utc_time,
    tag_in,
    whole_number,
)

__all__ = [
    "FIELD",
    "WHOLE",
    "Answer",
    "Dialect",
    "HistoryQuery",
    "JobId",
    "PastedOptions",
    "Phase",
    "Placeholder",
    "ProbeResult",
    "Reply",
    "Row",
    "Submission",
    "SubmitFailure",
    "Syntax",
    "TaskFiles",
    "differs_by_task",
    "fill",
    "in_chunks",
    "merge",
    "parse_clock_time",
    "parse_indices",
    "parse_utc_time",
    "prefix_of",
    "read_xml_jobs",
    "render",
    "resolve",
    "search_log",
    "sets_cpus",
    "split",
    "tag_in",
    "used_in",
    "version_numbers",
    "warnings_about_foreign",
    "whole_number",
]

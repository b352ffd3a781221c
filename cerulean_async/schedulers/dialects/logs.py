"""Searching the files that jobs write, which can have any size and be of any kind."""

from collections.abc import Collection

from cerulean_async.terminals.quoting import quote

_TAIL_BYTES = 4 * 2**20
_LINE_BYTES = 400
_LINES_PER_JOB = 4


def search_log(path: str, pattern: str, job_ids: Collection[str] = ()) -> str:
    """A command that prints the last few lines of a log that match an extended regular expression.

    A scheduler writes its verdict last, so only the end of the file is read, and only if it is a regular one. Where
    several jobs share the log, `job_ids` keeps the lines that name one of them. The command always succeeds.
    """
    file, ids = quote(path), quote("\n".join(job_ids))
    steps = [
        f"tail -c {_TAIL_BYTES} {file} 2>/dev/null",
        f"LC_ALL=C grep -aE {quote(pattern)}",
        *([f"LC_ALL=C grep -awF -e {ids}"] if job_ids else []),
        f"tail -n {_LINES_PER_JOB * max(len(job_ids), 1)}",
        f"LC_ALL=C cut -b 1-{_LINE_BYTES}",
    ]
    return f"if [[ -f {file} && -s {file} ]]; then {' | '.join(steps)}; fi"

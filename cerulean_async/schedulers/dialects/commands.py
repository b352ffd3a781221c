"""Building commands that stay within bounds, however many jobs they name and however large a job's log is."""

from collections.abc import Collection, Iterable, Iterator

from cerulean_async.terminals import quote

_TAIL_BYTES = 4 * 2**20
_LINE_BYTES = 400
_LINES_PER_JOB = 4


def in_chunks(words: Iterable[str], size: int = 2000) -> Iterator[list[str]]:
    """Yield the distinct words, few enough at a time to fit in one argument."""
    distinct = list(dict.fromkeys(words))
    for start in range(0, len(distinct), size):
        yield distinct[start : start + size]


def with_each(command: str, words: Iterable[str]) -> str:
    """Return bash that runs the command on any number of words. The words may not hold single quotes."""
    return "printf '%s\\n' " + " ".join(f"'{word}'" for word in words) + f" | xargs {command}"


def search_log(path: str, pattern: str, job_ids: Collection[str] = ()) -> str:
    """Return bash that prints the last few lines of a log that match an extended regular expression.

    A scheduler writes its verdict last, so only the end of the file is read, and only if it is a regular one. Where
    several jobs share the log, `job_ids` keeps the lines that name one of them. The command always succeeds.
    """
    file = quote(path)
    steps = [f"tail -c {_TAIL_BYTES} {file} 2>/dev/null", f"LC_ALL=C grep -aE {quote(pattern)}"]
    if job_ids:
        steps.append("LC_ALL=C grep -awF -e " + quote("\n".join(job_ids)))
    steps += [f"tail -n {_LINES_PER_JOB * max(len(job_ids), 1)}", f"LC_ALL=C cut -b 1-{_LINE_BYTES}"]
    return f"if [[ -f {file} && -s {file} ]]; then {' | '.join(steps)}; fi"

"""Finding out what became of HTCondor jobs: from their submission's own log, or else from the queue and the pool."""

from collections.abc import Iterator, Sequence

import attrs

from cerulean_async.schedulers.dialects import Answer, HistoryQuery, JobId, Reply, in_chunks, merge
from cerulean_async.schedulers.dialects.condor.ads import FORMAT, format_id, parse_ads
from cerulean_async.terminals import quote

_NO_ADS = "echo '<classads></classads>'"
_HISTORY_SCAN_LIMIT = 10_000
_MAX_LOG_BYTES = 2**27
_MAX_IDS = 200  # Each id on a command line is a clause that is tried on every job.
_ENDING_EVENTS = ("005", "009")  # These are a log's codes for "terminated" and "aborted".


@attrs.frozen
class HistoryCommand:
    """One command, with the jobs that it asks about, which are in doubt if it fails."""

    text: str
    jobs: Sequence[JobId]
    asks_queue: bool = False


def commands(queries: Sequence[HistoryQuery]) -> Iterator[HistoryCommand]:
    by_folder: dict[str | None, list[HistoryQuery]] = {}
    for query in queries:
        by_folder.setdefault(query.folder, []).append(query)
    for folder, asked in by_folder.items():
        yield from _ask_log(folder, asked) if folder else _ask_pool([query.job for query in asked])


def _ask_log(folder: str, queries: Sequence[HistoryQuery]) -> Iterator[HistoryCommand]:
    """Ask about jobs of ours. Each submission has its own log, so the pool's history is seldom needed."""
    path = quote(f"{folder}/userlog")
    jobs = [query.job for query in queries]
    # The log must be writable, as condor_history opens it for writing.
    usable = f"[[ -f {path} && -s {path} && -w {path} ]] && (($(wc -c <{path}) <= {_MAX_LOG_BYTES}))"
    ids = " ".join(map(format_id, jobs)) if len(jobs) <= _MAX_IDS else ""
    yield HistoryCommand(f"if {usable}; then condor_history -userlog {path} {ids} {FORMAT}; else {_NO_ADS}; fi", jobs)
    # On a full disk, the log lacks the ending of a job that has left the queue. Only then is the pool's history read.
    if gone := [query.job for query in queries if not query.stuck][:_MAX_IDS]:
        events = "\n".join(f"{event} ({job.number:0>3}.{job.index:03}." for job in gone for event in _ENDING_EVENTS)
        logged = f"{usable} && (($(grep -cF -e {quote(events)} {path}) >= {len(gone)}))"
        yield HistoryCommand(f"if {logged}; then {_NO_ADS}; else {_search_history([*map(format_id, gone)])}; fi", gone)


def _ask_pool(jobs: Sequence[JobId]) -> Iterator[HistoryCommand]:
    """Ask about jobs that have no record, and so may be other users'."""
    by_id = {format_id(job): job for job in jobs}
    for ids in in_chunks(by_id, _MAX_IDS):
        asked = [by_id[job_id] for job_id in ids]
        yield HistoryCommand(f"condor_q -allusers {' '.join(ids)} {FORMAT}", asked, asks_queue=True)
        yield HistoryCommand(_search_history(ids), asked)


def _search_history(ids: Sequence[str]) -> str:
    return f"condor_history {' '.join(ids)} -limit {len(ids)} -scanlimit {_HISTORY_SCAN_LIMIT} {FORMAT}"


def parse(replies: Sequence[Reply], queries: Sequence[HistoryQuery]) -> Answer:
    answers = []
    for reply, command in zip(replies, commands(queries), strict=True):
        program = "condor_q" if command.asks_queue else "condor_history"
        reply.check_usage(program)
        answer = parse_ads(reply, program, in_queue=command.asks_queue)
        # A log can stop short of the job's end, so only its endings are believed.
        rows = [row for row in answer.rows if command.asks_queue or row.outcome]
        answers.append((attrs.evolve(answer, rows=rows), [job.number for job in command.jobs]))
    return merge(answers)

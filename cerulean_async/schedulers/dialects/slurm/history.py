"""Finding out what became of Slurm jobs: from squeue by id, from sacct, and from the lines left in a job's log."""

import collections
import re
from collections.abc import Iterator, Sequence

import attrs

from cerulean_async.errors import SchedulerUnavailableError
from cerulean_async.jobs import Outcome
from cerulean_async.schedulers.dialects import Answer, HistoryQuery, Phase, Reply, Row, in_chunks, search_log
from cerulean_async.schedulers.dialects.slurm import listing

# The lines in a job's log that name a cause, with the most telling first. Each pattern's group is the job's own id.
# slurmstepd-n1: error: *** JOB 1 ON n1 CANCELLED AT 2026-12-25T10:42:26 DUE TO TIME LIMIT ***
# slurmstepd-n1: error: Detected 1 oom-kill event(s) in StepId=34.batch. Some of your processes may have been killed...
_CAUSES_IN_LOG = [
    (r"oom.kill event.* StepId=(\d+)\.batch", Outcome.OUT_OF_MEMORY),
    (r"(?:Job |StepId=)(\d+)\S* exceeded (?:\w+ )?memory limit", Outcome.OUT_OF_MEMORY),
    (r"\*\*\* JOB (\d+) ON .* DUE TO TIME LIMIT", Outcome.TIMEOUT),
    (r"\*\*\* JOB (\d+) ON .* DUE TO NODE FAILURE", Outcome.NODE_FAILURE),
    (r"\*\*\* JOB (\d+) ON .* DUE TO (?:PREEMPTION|JOB REQUEUE)", Outcome.PREEMPTED),
    (r"\*\*\* JOB (\d+) ON \S+ CANCELLED AT \S+ (?:DUE to SIGNAL \w+ )?\*\*\*", Outcome.CANCELLED),
]
# What grep looks for on the cluster, which covers all of those.
_ANY_CAUSE = r"(slurmstepd|error)[^ ]* .*(oom.kill event|memory limit|\*\*\* JOB )"


def commands(queries: Sequence[HistoryQuery]) -> list[str]:
    """Return one search of all the logs, and then a squeue and a sacct for each chunk of ids."""
    aliases_by_log = collections.defaultdict(list)
    for query in queries:
        if query.log and query.alias:  # A job that never started has left no lines.
            aliases_by_log[query.log].append(query.alias)
    built = ["\n".join([*(search_log(log, _ANY_CAUSE, aliases) for log, aliases in aliases_by_log.items()), "true"])]
    for numbers in in_chunks(query.job.number for query in queries if not query.log_only):
        # squeue is asked by id, as the job may be another user's, or may have been cut from a listing.
        # The first id is repeated, as squeue fails if it is given a single id that it does not know.
        built += [listing.squeue_command(f"-j {','.join([*numbers, numbers[0]])}"), listing.sacct_command(numbers)]
    return built


def parse(replies: Sequence[Reply], queries: Sequence[HistoryQuery]) -> Answer:
    """Read the replies to `commands`. A site without accounting is no flaw, but a sacct that fails is."""
    answers = []
    for squeue, sacct in zip(replies[1::2], replies[2::2], strict=True):
        try:
            answers.append(listing.parse_table(squeue, "squeue"))
            # Without accounting, sacct is either not installed (127) or says so.
            if sacct.exit_code != 127 and "storage is disabled" not in sacct.stderr:
                accounts = listing.parse_table(sacct, "sacct")
                # The accounts trail the controller, so a row that has not ended may be out of date.
                answers.append(attrs.evolve(accounts, rows=[row for row in accounts.rows if row.phase is Phase.ENDED]))
        except SchedulerUnavailableError as error:
            answers.append(Answer([], error))
    rows = [*(row for answer in answers for row in answer.rows), *_parse_logs(replies[0].stdout, queries)]
    flawed = [answer for answer in answers if answer.flaw]
    doubts = [answer.doubted for answer in flawed if answer.doubted is not None]
    doubted = frozenset().union(*doubts) if len(doubts) == len(flawed) else None
    return Answer(rows, flawed[0].flaw if flawed else None, doubted)


def _parse_logs(lines: str, queries: Sequence[HistoryQuery]) -> Iterator[Row]:
    jobs = {query.alias: query.job for query in queries}
    for pattern, outcome in _CAUSES_IN_LOG:
        for line in lines.splitlines():
            match = re.search(pattern, line)
            if match and match[1] in jobs:
                yield Row(
                    number=jobs[match[1]].number,
                    indices=(jobs[match[1]].index,),
                    phase=Phase.ENDED,
                    state=outcome.name,
                    outcome=outcome,
                    reason=line.partition("error: ")[2].strip("* "),
                    from_log=True,
                )

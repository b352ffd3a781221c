"""The user's holds on HTCondor jobs.

A job has only one hold, and a gate needs that for itself. So on a job that a gate holds, the user's hold is the
attribute CeruleanHeld, which gate.sh respects. Constraints pick the jobs, so that HTCondor itself checks their state:
holding a job that has just started would kill it.
"""

from collections.abc import Iterator, Sequence

from cerulean_async.schedulers.dialects import JobId, in_chunks
from cerulean_async.schedulers.dialects.condor.ads import format_id
from cerulean_async.terminals import quote

HARMLESS_ERRORS = r"Couldn't find|no jobs in the queue|No jobs matching|have been (held|released)|^Set attribute"
_HELD_BY_GATE = "(HoldReasonCode =?= 15 && CeruleanGated =?= true)"
# A gate looks again when the journal changes. This line names no job.
_WAKE_GATES = f'echo "{"0" * 20} $RANDOM" 2>/dev/null >>"$cr_root/journal"'


def hold_command(jobs: Sequence[JobId]) -> str:
    # The mark comes first. A job that its gate releases before that is idle by the time of the hold.
    return _all_of(
        f"condor_qedit -constraint {quote(these)} CeruleanHeld true || cr_failed=1\n"
        f"condor_hold -constraint {quote(f'{these} && JobStatus == 1')} || cr_failed=1"
        for these in constraints(jobs)
    )


def release_command(jobs: Sequence[JobId]) -> str:
    by_user = f"member(HoldReasonCode, {{1, 15}}) && !{_HELD_BY_GATE}"
    return _all_of(
        f"condor_qedit -constraint {quote(these)} CeruleanHeld false || cr_failed=1\n{_WAKE_GATES}\n"
        f"condor_release -constraint {quote(f'{these} && {by_user}')} || cr_failed=1"
        for these in constraints(jobs)
    )


def constraints(jobs: Sequence[JobId]) -> Iterator[str]:
    for ids in in_chunks(map(format_id, jobs)):
        yield f'stringListMember(strcat(ClusterId, ".", ProcId), "{" ".join(ids)}")'


def _all_of(steps: Iterator[str]) -> str:
    return "\n".join(["cr_failed=0", *steps, 'exit "$cr_failed"'])

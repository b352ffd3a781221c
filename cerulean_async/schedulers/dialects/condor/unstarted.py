"""Confirming and withdrawing jobs that cannot see their record. HTCondor itself checks each job's state."""

from collections.abc import Sequence

from cerulean_async.schedulers.dialects import HistoryQuery, JobId, Reply
from cerulean_async.schedulers.dialects.condor import holds
from cerulean_async.schedulers.dialects.condor.ads import format_id
from cerulean_async.terminals import quote

NEVER_STARTED = "(MY.NumShadowStarts ?: 0) == 0"
"""HTCondor counts a shadow before the job can begin. NumJobStarts would not do, as it is brought up to date late."""

# The edit and the release also fail if they find no job, so only the queue can tell whether they are still needed.
CONFIRM = r"""
cr_confirm() {
    local cr_ours="ClusterId == $2 && regexp(\"/$1/\", Cmd)" cr_left
    local cr_held='HoldReasonCode =?= 15 && CeruleanHeld =!= true'
    cr_bounded condor_qedit -constraint "$cr_ours" CeruleanMayStart true &&
        cr_bounded condor_release -constraint "$cr_ours && CeruleanMayStart && $cr_held" && return
    cr_left=$(cr_bounded condor_q -constraint "$cr_ours && (!CeruleanMayStart || $cr_held)" -limit 1 -af ProcId) &&
        [[ -z $cr_left ]]
}
"""

# It prints the id of each job whose log has its removal (009), and otherwise only submits, holds, releases and notes.
_NEVER_RAN = r"""
/^[0-9][0-9][0-9] \([0-9]+\.[0-9]+\./ {
    split($2, part, /[(.]/)
    id = (part[2] + 0) "." (part[3] + 0)
    if ($1 == "009") removed[id]
    else if ($1 !~ /^(000|012|013|028|033)$/) began[id]
}
END { for (id in removed) if (!(id in began)) print id }
"""


def withdraw_command(queries: Sequence[HistoryQuery]) -> str:
    """Return bash that removes those of the jobs that have never started, waits until they are gone, and reads logs."""
    lines = []
    for these in holds.constraints([query.job for query in queries]):
        unstarted = quote(f"{these} && {NEVER_STARTED}")
        lines += [
            f"condor_rm -constraint {unstarted} >/dev/null",
            "for _ in {1..50}; do",
            f"cr_left=$(condor_q -constraint {unstarted} -af JobStatus) || exit",
            "[[ $cr_left == *3* ]] && sleep 0.2 || break",
            "done",
            "[[ -z $cr_left ]] || exit 1",
        ]
    logs = dict.fromkeys(quote(f"{query.folder}/userlog") for query in queries)
    return "\n".join([*lines, *(f"[[ ! -f {log} ]] || awk {quote(_NEVER_RAN)} <{log} || exit" for log in logs)])


def parse_withdrawn(reply: Reply, queries: Sequence[HistoryQuery]) -> set[JobId]:
    ids = set(reply.checked("condor_rm").split())
    return {query.job for query in queries if format_id(query.job) in ids}

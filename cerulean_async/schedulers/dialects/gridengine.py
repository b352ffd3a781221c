"""Grid Engine."""

import calendar
import math
import re
import time
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks
from cerulean_async.jobs.info import Outcome
from cerulean_async.jobs.spec import JobSpec, Resources
from cerulean_async.schedulers.dialects import qstat_family
from cerulean_async.schedulers.dialects.base import (
    WHOLE,
    Answer,
    Dialect,
    Failure,
    Inquiry,
    JobId,
    Phase,
    Reply,
    Row,
    Site,
    Submission,
)
from cerulean_async.schedulers.dialects.documents import elements
from cerulean_async.schedulers.dialects.text import (
    check_complaints,
    in_chunks,
    option_text,
    parse_clock_time,
    parse_indices,
    whole_number,
    with_each,
)
from cerulean_async.terminals.quoting import join, quote

_COMMON = '"$SGE_ROOT/${SGE_CELL:-default}/common"'
_TAGGED_NAME = re.compile(r"(.*)\.([0-9a-f]{20})", re.DOTALL)  # Only the name is in both qstat and qacct.
_RESCHEDULED = {24, 25}
_LOST_WITH_NODE = {18, 19, 20, 21, 22}
_AFTER_START = {0, 12, 13, 14, 15, 16, 17, 30, 37, 100}


class GridEngine(Dialect):
    name = "gridengine"
    title = "Grid Engine"
    commands = ("qsub", "qstat", "qdel", "timeout")
    id_pattern = r"(?P<number>\d{1,12})(?:\.(?P<index>[1-9]\d{0,8}))?"
    id_example = "78 or 78.1"
    first_index = 1
    accepted = r"([0-9]+)(\.[0-9:-]+)?"
    identity = """
cr_native=$JOB_ID cr_task=0 CERULEAN_JOB_ID=$JOB_ID
[[ ${SGE_TASK_ID-} != [1-9]* ]] || cr_task=$((SGE_TASK_ID - 1)) CERULEAN_JOB_ID+=.$SGE_TASK_ID
"""
    failures = (
        (Failure.QUEUE_FULL, r"Only \d+ jobs are allowed per"),
        (Failure.TRANSIENT, r"Connection refused"),
        (Failure.UNKNOWN, r"commlib error|failed receiving gdi|unable to (send message to|contact) qmaster|timeout"),
    )
    forbidden_options = r"(?:^|\s)-(?:t|sync|b|verify)(?!\S)"
    unsafe_in_paths = ",$"

    def __init__(
        self,
        parallel_environment: str = "smp",
        multi_node_environment: str | None = None,
        memory_resource: str = "h_vmem",
        gpu_resource: str | None = None,
    ) -> None:
        self._one_node = _setting(parallel_environment, "parallel_environment")
        self._many_nodes = multi_node_environment and _setting(multi_node_environment, "multi_node_environment")
        self._memory = _setting(memory_resource, "memory_resource")
        self._gpu = gpu_resource and _setting(gpu_resource, "gpu_resource")

    def unsupported(self) -> dict[str, str]:
        return {} if self._gpu else {"gpus_per_node": "give the site's name for GPUs as the gpu_resource setting"}

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if spec.resources.nodes > 1 and not self._many_nodes:
            raise InvalidInputError(
                "num_nodes", "Grid Engine needs a parallel environment that spans hosts; set multi_node_environment"
            )

    def format_id(self, job: JobId) -> str:
        return job.number if job.index in (None, WHOLE) else f"{job.number}.{job.index}"

    def probe_commands(self) -> list[str]:
        # act_qmaster would change at a fail-over, and not every cell has a cluster_name.
        cell = f'cat {_COMMON}/cluster_name 2>/dev/null || echo "${{SGE_CELL:-default}}"'
        return [qstat_family.VERSION_COMMAND, cell, "qconf -sconf"]

    def parse_probe(self, replies: Sequence[Reply]) -> Site:
        version = qstat_family.version_of(self.title, replies[0])
        limit = re.search(r"^max_aj_tasks +([1-9]\d*)\n", replies[2].stdout, re.MULTILINE)
        return Site(replies[1].checked("cat").strip(), version, int(limit[1]) if limit else 75_000)

    def submit_command(self, submission: Submission) -> str:
        wanted = submission.resources
        slots = wanted.nodes * wanted.cpus_per_node
        environment = self._many_nodes if wanted.nodes > 1 else self._one_node
        label = re.sub(r"[^\w.+-]|^(?=[^A-Za-z_])", "_", submission.name, flags=re.ASCII)[:200]
        # It waits for whole jobs, whatever their outcome. The wrapper then looks at the parents' records.
        awaited = dict.fromkeys(job.number for job in (*submission.after, *submission.behind))
        options = {
            "-N": f"{label}.{submission.tag}",
            "-wd": submission.folder,
            "-S": "/bin/bash",  # The #! line is ignored.
            "-b": "n",
            "-r": "y" if wanted.rerunnable else "n",
            "-o": f":{submission.stdout}",  # What stands before a colon would be a host.
            "-e": f":{submission.stderr}",
            "-j": "n",
            "-q": wanted.queue_name,
            "-A": wanted.account,
            "-l": self._resource_list(wanted),
            "-m": wanted.notify_email and "a",
            "-M": wanted.notify_email,
            "-t": submission.count > 1 and f"1-{submission.count}",
            "-tc": submission.count > 1 and submission.max_running,
            "-hold_jid": ",".join(awaited),
        }
        words = [word for flag, value in options.items() if value for word in (flag, str(value))]
        words += ["-pe", str(environment), str(slots)] * (slots > 1)
        return f"cr_bounded qsub -terse -C '' {option_text(wanted.extra_scheduler_options)} {join(words)} job.sh"

    def _resource_list(self, wanted: Resources) -> str:
        hosts = "|".join(wanted.include_nodes) or (wanted.exclude_nodes and f"!({'|'.join(wanted.exclude_nodes)})")
        resources = {
            "h_rt": wanted.time_reserved,
            self._memory: wanted.memory and f"{math.ceil(wanted.memory / wanted.cpus_per_node)}M",  # For each slot.
            self._gpu: wanted.gpus_per_node,
            "hostname": hosts,
        }
        return ",".join(f"{name}={value}" for name, value in resources.items() if value)

    def list_command(self) -> str:
        return _qstat('"$(id -un)"')

    def parse_listing(self, reply: Reply) -> Answer:
        text = reply.checked("qstat")
        rows = [job if job is None else self._parse_job(job) for job in elements(text, "job_list", "qstat")]
        # The document's own end is not indented, unlike that of the job_info within it.
        whole = text.rstrip().endswith("\n</job_info>") and all(rows)
        return Answer([row for row in rows if row], None if whole else reply.unusable("qstat"))

    # <job_list state="running"> <JB_job_number>15</JB_job_number> <JB_name>sim</JB_name> <state>hr</state>
    #   <JAT_start_time>2026-12-25T10:47:52</JAT_start_time> <queue_name>all.q@localhost</queue_name> <slots>1</slots>
    #   <tasks>3,4,6-10:2</tasks> <hard_request name="h_rt">5</hard_request> </job_list>
    def _parse_job(self, job: Element) -> Row | None:
        number, state, tasks = job.findtext("JB_job_number"), job.findtext("state"), job.findtext("tasks")
        try:
            indices: Sequence[int | None] = parse_indices(tasks) if tasks else (None,)
        except ValueError:
            return None
        if not number or not state:
            return None
        phase, reason = Phase.RUNNING, None  # hr, too, keeps running.
        if "q" in state and "E" in state:
            phase, reason = Phase.STUCK, "Grid Engine put it in the error state"
        elif "q" in state:
            phase, reason = (Phase.HELD, "held, or behind another job") if "h" in state else (Phase.QUEUED, None)
        requests = {request.get("name", ""): request.text or "" for request in job.iter("hard_request")}
        name, tag = _untag(job.findtext("JB_name", ""))
        host = job.findtext("queue_name", "").partition("@")[2]
        return Row(
            number=number,
            indices=indices,
            tag=tag,
            phase=phase,
            state=state,
            outcome=Outcome.START_FAILURE if phase is Phase.STUCK else None,
            reason=reason,
            name=name,
            submitted_at=_epoch(job.findtext("JB_submission_time", "")[:19], "%Y-%m-%dT%H:%M:%S"),
            started_at=_epoch(job.findtext("JAT_start_time", "")[:19], "%Y-%m-%dT%H:%M:%S"),
            nodes=(host,) if host else (),
            time_reserved=parse_clock_time(requests.get("h_rt")),
            memory=_megabytes(requests.get(self._memory), job.findtext("slots")),
        )

    def history_commands(self, inquiries: Sequence[Inquiry]) -> list[str]:
        # qacct reads its whole file for each id. So the lines on all of them are picked out first, in one pass.
        numbers = quote("\n".join({inquiry.job.number for inquiry in inquiries}))
        pick = f"awk -F: 'NR == FNR {{ wanted[$1]; next }} $6 in wanted' <(echo {numbers}) {_COMMON}/accounting"
        stuck = [inquiry.job.number for inquiry in inquiries if inquiry.stuck]
        return [
            f"[[ -r {_COMMON}/accounting ]] || exit 0\n"
            f"cr_lines=$({pick}) && if [[ $cr_lines ]]; then\n"
            'echo "expecting $(grep -c . <<<"$cr_lines")"; TZ=UTC0 qacct -f - -j <<<"$cr_lines"; fi',
            "\n".join([*(f"qstat -j {','.join(numbers)}" for numbers in in_chunks(stuck)), "true"]),
            *[_qstat("'*'")] * any(inquiry.folder is None for inquiry in inquiries),
        ]

    def parse_history(self, replies: Sequence[Reply], inquiries: Sequence[Inquiry]) -> Answer:
        accounts, details, *everybody = replies
        listing = self.parse_listing(everybody[0]) if everybody else Answer([])
        rows = [*_parse_errors(details.stdout, inquiries), *listing.rows]
        records = re.split(r"(?m)^Total System Usage$", accounts.stdout)[0]  # The totals have a rule of their own.
        runs = [dict(re.findall(r"^(\w+) +(.*?) *\n", run, re.M)) for run in re.split(r"={20,}\n", records)[1:]]
        whole = [run for run in runs if run.keys() >= {"jobnumber", "failed", "exit_status", "ru_wallclock", "maxvmem"}]
        rows += filter(None, map(self._parse_run, reversed(whole)))  # The last run counts.
        announced = re.match(r"expecting (\d+)\n", accounts.stdout)
        expected = max(len(runs), int(announced[1]) if announced else 0)
        flaw = accounts.unusable("qacct") if accounts.exit_code or len(whole) < expected else None
        return Answer(rows, flaw or listing.flaw)

    # jobname      sim                 failed       100 : assumedly after job       ru_wallclock 3s
    # taskid       undefined           exit_status  137                  (Killed)   category     -l h_rt=5,h_vmem=100M
    def _parse_run(self, run: dict[str, str]) -> Row | None:
        failed, status = (whole_number(run[field].partition(" ")[0]) for field in ("failed", "exit_status"))
        if failed is None or status is None or failed in _RESCHEDULED:
            return None
        requests = dict(re.findall(r"(\w+)=([^,\s]+)", run.get("category", "")))
        limit, used = parse_clock_time(requests.get("h_rt")), whole_number(re.sub(r"\D.*", "", run["ru_wallclock"]))
        reason: str | None = " ".join(run["failed"].partition(":")[2].split())
        if failed in (37, 100) and limit and used and used >= limit:
            outcome, reason = Outcome.TIMEOUT, "it went over its time limit"
        elif failed == 37:  # The same for time, CPU time and memory.
            peak, allowed = _megabytes(run["maxvmem"], "1"), _megabytes(requests.get("h_vmem"), run.get("slots"))
            if peak and allowed and peak >= allowed:
                outcome, reason = Outcome.OUT_OF_MEMORY, f"it used {run['maxvmem']} of memory"
            else:
                outcome = Outcome.FAILED
        elif failed in _LOST_WITH_NODE:
            outcome = Outcome.NODE_FAILURE
        elif failed not in _AFTER_START:
            outcome = Outcome.START_FAILURE
        elif failed == 100:
            outcome, reason = Outcome.FAILED, "it was killed by a signal, or by a qdel that left no trace"
        else:
            outcome = Outcome.FAILED if status or failed else Outcome.SUCCEEDED
        name, tag = _untag(run.get("jobname", ""))
        submitted, started, ended = (
            _epoch(run.get(field, ""), "%a %b %d %H:%M:%S %Y") for field in ("qsub_time", "start_time", "end_time")
        )
        return Row(
            number=run["jobnumber"],
            indices=(whole_number(run.get("taskid")),),
            tag=tag,
            phase=Phase.ENDED,
            state=f"failed {failed}" if failed else "finished",
            outcome=outcome,
            exit_code=status,
            reason=reason or None,
            name=name,
            submitted_at=submitted,
            started_at=started,
            ended_at=ended,
            nodes=(run["hostname"],) if started and "hostname" in run else (),
            time_reserved=limit,
            memory=_megabytes(requests.get(self._memory), run.get("slots")),
        )

    def cancel_command(self, jobs: Sequence[JobId]) -> str:
        return with_each("qdel", map(self.format_id, jobs))

    def check_cancel(self, reply: Reply) -> None:
        check_complaints(reply, "qdel", r"does not exist|has deleted|for deletion|already in deletion")


def _setting(value: str, field: str) -> str:
    if not re.fullmatch(r"[\w.*+-]+", checks.text(value, field)):
        raise InvalidInputError(field, f"{value!r} is not a name that Grid Engine can have")
    return value


def _qstat(user: str) -> str:
    return f"TZ=UTC0 qstat -xml -r -s a -u {user}"  # Its times carry no zone, and ~/.sge_qstat may narrow the states.


def _untag(name: str) -> tuple[str, str]:
    match = _TAGGED_NAME.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


def _epoch(text: str, form: str) -> int | None:
    try:
        return calendar.timegm(time.strptime(text, form))
    except ValueError:
        return None


def _megabytes(per_slot: str | None, slots: str | None) -> int | None:
    size = re.fullmatch(r"(\d+\.?\d*)([KMGT]?)B?", (per_slot or "").upper())
    if not size:
        return None
    return math.ceil(float(size[1]) * 2.0 ** (10 * " KMGT".index(size[2] or " ") - 20) * (whole_number(slots) or 1))


# job_number:                 138
# error reason          1:      12/25/2026 10:47:52 [1001:6151]: error: can't open output file "/nodir/x"
def _parse_errors(details: str, inquiries: Sequence[Inquiry]) -> list[Row]:
    reasons = {
        (number, int(task)): reason
        for number, text in re.findall(r"^job_number: +(\d+)\n(.*?)(?=^job_number:|\Z)", details, re.M | re.DOTALL)
        for task, reason in re.findall(r"^error reason +(\d+): +(?:.*?\]: )?(.*)", text, re.MULTILINE)
    }
    return [
        Row(
            number=job.number,
            indices=(job.index,),
            phase=Phase.STUCK,
            state="Eqw",
            outcome=Outcome.START_FAILURE,
            reason=reason,
        )
        for job in (inquiry.job for inquiry in inquiries if inquiry.stuck)
        if (reason := reasons.get((job.number, job.index or 1)))
    ]

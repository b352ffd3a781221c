"""The dialect of IBM Spectrum LSF 10, written to IBM's manuals. docs/lsf.md says how far each part has been checked.

The class `Lsf` comes last. Before it stand, in this order: what a job knows of itself, native options and batch
scripts, the options of a submit, the answers on jobs, and those on queues.
"""

import copy
import json
import math
import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import attrs

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs import BatchScript, JobSpec, Outcome, QueueInfo, ResourceSpec, ScriptSpec
from cerulean_async.jobs.environments import JobEnvironment, Variables
from cerulean_async.schedulers.dialects import (
    FIELD,
    WHOLE,
    Answer,
    Dialect,
    HistoryQuery,
    JobId,
    PastedOptions,
    Phase,
    Placeholder,
    ProbeResult,
    Reply,
    Row,
    Submission,
    SubmitFailure,
    Syntax,
    in_chunks,
    merge,
    parse_clock_time,
    parse_utc_time,
    render,
    search_log,
    sets_cpus,
    tag_in,
    used_in,
    whole_number,
)
from cerulean_async.schedulers.dialects.options import script as scripts
from cerulean_async.schedulers.dialects.qsub_family import QsubOption as Option
from cerulean_async.schedulers.dialects.qsub_family import last_values, options_from, plain_name, words_of
from cerulean_async.terminals import join, quote

# Inside a job.

_REQUEUE_CODE = 199
"""The one exit code on which LSF requeues a job of ours. Giving it to every job turns off the codes of the queue."""

_IDENTITY = """
cr_native=$LSB_JOBID cr_task=0 CERULEAN_JOB_ID=$LSB_JOBID
[[ ${LSB_JOBINDEX-} != [1-9]* ]] || cr_task=$((LSB_JOBINDEX - 1)) CERULEAN_JOB_ID+="[$LSB_JOBINDEX]"
"""

# LSF signals the job's process group. It stops a job with INT, TERM and KILL, and at the time limit with USR2 first.
_HOOKS = f"""
cr_all_signals_reach_group=1
cr_term_reaches_group=1
cr_find_allocation() {{
    local cr_words cr_place
    read -ra cr_words <<<"${{LSB_MCPU_HOSTS-}}"
    cr_cpus='' cr_nodes=1 cr_queue=${{LSB_QUEUE-}}
    for ((cr_place = 1; cr_place < ${{#cr_words[@]}}; cr_place += 2)); do
        cr_cpus=$((cr_cpus + cr_words[cr_place])) cr_nodes=$(((cr_place + 1) / 2))
    done
}}
cr_may_stop_job() {{ [[ $1 == USR2 ]] || cr_is_stop_signal "$1"; }}
cr_requeue() {{ cr_finish {_REQUEUE_CODE}; }}
cr_is_last_run() {{ [[ -z $cr_cause ]]; }}
cr_exit() {{ cr_finish "$(($1 == {_REQUEUE_CODE} ? 1 : $1))"; }}
"""


class LsfEnvironment(JobEnvironment):
    """LSF puts everything into variables."""

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        job_id = variables[self.marker]
        index = int(variables.get("LSB_JOBINDEX") or 0)  # Outside an array, it is 0.
        return (f"{job_id}[{index}]", index) if index else (job_id, None)

    def hosts(self, variables: Variables) -> dict[str, int]:
        """Each host is followed by its slots, as in `node1 4 node2 4`."""
        words = variables.get("LSB_MCPU_HOSTS", "").split()
        if len(words) % 2:
            raise ValueError("LSB_MCPU_HOSTS lacks the slots of a host")
        hosts: dict[str, int] = {}
        for host, slots in zip(words[::2], words[1::2], strict=True):
            hosts[host] = hosts.get(host, 0) + int(slots)
        return hosts


# Native options and batch scripts.

_SYNTAX = Syntax(prefix="#BSUB", backslash="is text", reads_indented=True, reads_whole_script=True)
_WITHOUT_VALUE = re.compile(r"-(ar|B|datachk|H|hl|N|Ne|r|rn|ti|ul|x)")
# A value may follow its option without a space, as in `-n4`, so the longer names come first.
_WITH_VALUE = re.compile(
    r"(-(?:alloc_flags|app|clusters|cn_cu|cn_mem|core_isolation|csm|cwd|datagrp|data|env|eo|eptl|Ep|extsched|ext|freq"
    r"|gpu|hostfile|Jd|jobaff|jsm|ln_mem|ln_slots|Lp|mig|network|nnodes|notify|oo|outdir|ptl|rcacct|rnc|sla|smt|sp"
    r"|stage|step_cgroup|wa|We|wt|[abCcDEeFfGgiJkLMmnoPpqRSsTtUuvWw]))(.*)",
    re.DOTALL,
)
_REFUSED = {
    r"-(I(p|s|S|Sp|Ss|X)?|K|tty|XF|h|V)": "would not return a job; submit, and use wait",
    r"-(pack|json|yaml|jsdl|jsdl_strict|Zs)": "would take the job from a file, where it cannot be traced",
    r"-Q.*": "would run the command again unasked; use requeue_on",
    r"-is": "would not reach the command; use -i",
}
_OUTPUT, _ERROR = ("-o", "-oo"), ("-e", "-eo")
_PATTERNS = {Placeholder.NUMBER: "%J", Placeholder.INDEX_FROM_ONE: "%I"}
_PATTERNS_IN_JOB = {Placeholder.NUMBER: '"$LSB_JOBID"', Placeholder.INDEX_FROM_ONE: '"${LSB_JOBINDEX:-0}"'}
_ARRAY = re.compile(r"([^[]*)\[([^]]*)\](%[0-9]+)?")
_SPAN = re.compile(r"\bspan *\[[^]]*\]")
_RESERVED_MEMORY = re.compile(r"(\brusage *\[(?:[^]]*[:, ])?)mem *=[^]:,]*(?::(?:duration|decay)=[^]:,]*)*[:,]? *")
_OPTIONS_BY_FIELD = {
    "queue_name": {"-q"},
    "account": {"-P"},
    "time_reserved": {"-W"},
    **{field: {"-n", "-nnodes"} for field in ("num_nodes", "mpi_processes_per_node", "cpus_per_process")},
    **{field: {"-gpu"} for field in ("gpus_per_node", "gpu_type")},
    **{field: {"-M", "rusage[mem]"} for field in ("memory", "memory_per_cpu")},
    "include_nodes": {"-m"},
    "notify_email": {"-u", "-N", "-Ne"},
}


def _parse_options(words: Iterable[str]) -> list[Option]:
    """Return the options in these words. bsub would take any other word for the command, so that is refused."""
    options = []
    rest = iter(words)
    for word in rest:
        for pattern, problem in _REFUSED.items():
            if re.fullmatch(pattern, word):
                raise InvalidInputError(FIELD, f"{word[:80]} {problem}")
        if _WITHOUT_VALUE.fullmatch(word):
            options.append(Option(word))
        elif not (match := _WITH_VALUE.fullmatch(word)):
            raise InvalidInputError(FIELD, f"{word[:80]!r} is no option of bsub")
        elif value := match[2] or next(rest, ""):
            options.append(Option(match[1], (value,)))
        else:
            raise InvalidInputError(FIELD, f"{word} needs a value")
    return options


def _last_of(options: Sequence[Option], flags: Collection[str]) -> Option | None:
    return next((option for option in reversed(options) if option.flag in flags), None)


def _requirements(options: Sequence[Option]) -> list[str]:
    return [option.value for option in options if option.flag == "-R"]


def _with_placeholders(path: str) -> str:
    for placeholder, pattern in _PATTERNS.items():
        path = path.replace(pattern, placeholder.mark())
    return path


def _output_file(option: Option | None, extension: str) -> str | None:
    """Return the file that an option names. In a path that ends with a slash, LSF names it after the job."""
    if not option:
        return None
    return _with_placeholders(f"{option.value}%J.{extension}" if option.value.endswith("/") else option.value)


def _read_options(words: Sequence[str]) -> PastedOptions:
    options = _parse_options(words)
    values = last_values(options)
    if "[" in values.get("-J", ""):
        raise InvalidInputError(FIELD, "an array in -J would make the job untraceable; use submit_many")
    if "%" in values.get("-cwd", "") or used_in(_with_placeholders(values.get("-i", ""))):
        raise InvalidInputError(FIELD, "the paths of -cwd and -i cannot use patterns such as %J; give them as fields")
    rerun = _last_of(options, ("-r", "-rn"))
    return PastedOptions(
        options=words_of([option for option in options if option.flag not in ("-J", "-cwd", "-i", "-r", "-rn")]),
        name=values.get("-J"),
        working_directory=values.get("-cwd"),
        stdin_file=values.get("-i"),
        output=_output_file(_last_of(options, _OUTPUT), "out"),
        error=_output_file(_last_of(options, _ERROR), "err"),
        errors_join_output=True,
        append_output="-o" in values or "-e" in values,
        rerunnable=rerun == Option("-r"),
        sets_process_count="-n" in values or "-nnodes" in values,
    )


def _read_script(script: BatchScript) -> JobSpec:
    directives = scripts.read_directives(script, _SYNTAX, "LSF")
    given = _parse_options(directives.words)
    values = last_values(given)
    if "%" in values.get("-cwd", ""):
        raise InvalidInputError("script", "the path of -cwd cannot use patterns such as %J; use cd in the script")
    folder = scripts.submit_directory(script)
    directory = scripts.path_in(folder, values.get("-cwd", "."))
    array = _ARRAY.fullmatch(values.get("-J", ""))
    kept = [option for option in given if option.flag not in ("-J", "-cwd", "-i")]
    kept += options_from({"-J": array[1] if array else values.get("-J")})
    if not _last_of(given, _OUTPUT):  # LSF would send the output by mail.
        kept.append(Option("-o", ("lsf-%J_%I.out" if array else "lsf-%J.out",)))
    spec = ScriptSpec(
        source=script,
        options=words_of(kept),
        passed_options=("-J", array[0]) if array else (),
        indices=scripts.checked_indices(array[2], "-J", lowest=1) if array else None,
    )
    setup = ["unset LSB_NTRIES LSF_LIM_API_NTRIES"]  # They come from the preamble, and would reach the script's bsub.
    setup += ["export CERULEAN_ARRAY_INDEX=$LSB_JOBINDEX"] if array else []
    setup += scripts.input_setup(_with_placeholders(values.get("-i", "")), directory, _PATTERNS_IN_JOB)
    return scripts.script_job(
        script,
        spec,
        start=join(scripts.interpreter_of(script) or ["/bin/sh"]),
        directory=directory,
        variables={"LS_SUBCWD": folder, "LS_EXECCWD": directory},
        setup=setup,
        warnings=directives.warnings,
    )


# The options of a submit.

# The script that LSF puts around a command calls cat, chmod and expr, so `-env none` would leave too little.
_BARE_ENVIRONMENT = "PATH=/usr/local/bin:/usr/bin:/bin"
_MEGABYTES = {"K": 2**-10, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30, "E": 2**40}


@attrs.frozen
class MemoryRules:
    """How a site counts memory."""

    unit: str | None = None
    """The first letter of LSF_UNIT_FOR_LIMITS, if that is known."""
    reserved_per_slot: bool = False
    """Whether a reservation counts for each slot, and not for each host."""
    limited_per_job: bool = False
    """Whether the limit counts for all of a job's hosts together."""

    def amount(self, megabytes: float, decimals: int = 0) -> str:
        """Return a size in the site's unit, rounded up. Where the unit is not known, the size names its own."""
        if not self.unit:
            return f"{math.ceil(megabytes)}MB"
        steps = math.ceil(megabytes / _MEGABYTES[self.unit] * 10**decimals)
        return f"{steps / 10**decimals:.3f}".rstrip("0").rstrip(".")


@attrs.frozen
class LsfProbe(ProbeResult):
    """What the probe finds, with what `configured` needs."""

    memory: MemoryRules = MemoryRules()


class _Size(NamedTuple):
    """The slots that a job asks for."""

    slots: int
    per_node: int

    @property
    def nodes(self) -> int:
        return math.ceil(self.slots / self.per_node)


def _size(wanted: ResourceSpec, pasted: Sequence[Option]) -> _Size:
    """Return the job's size. A field replaces only the count that it stands for, and -n alone counts as one node."""
    slots = whole_number(last_values(pasted).get("-n", "").partition(",")[0])
    tile = re.search(r"\bptile *= *([1-9][0-9]{0,8})", " ".join(_requirements(pasted)))
    if not slots or slots < 1:
        per_node = int(tile[1]) if tile and wanted.num_nodes and not sets_cpus(wanted) else wanted.cpus_per_node
        return _Size(wanted.nodes * per_node, per_node)
    size = _Size(slots, min(int(tile[1]), slots) if tile else slots)
    nodes = wanted.num_nodes or size.nodes
    if nodes == size.nodes and not sets_cpus(wanted):
        return size
    per_node = wanted.cpus_per_node if sets_cpus(wanted) else math.ceil(slots / nodes)
    return _Size(nodes * per_node, per_node)


def _resource_options(wanted: ResourceSpec, pasted: Sequence[Option], rules: MemoryRules) -> list[Option]:
    """Return -n, -M and every -R. The pasted requirements lose the parts that the fields replace."""
    size = _size(wanted, pasted)
    theirs = _requirements(pasted)
    values: dict[str, object] = {}
    ours = []
    if wanted.exclude_nodes:
        ours.append("select[" + " && ".join(f"hname!='{host}'" for host in wanted.exclude_nodes) + "]")
    if per_node := wanted.memory or (wanted.memory_per_cpu or 0) * size.per_node:
        theirs = [re.sub(r"rusage *\[ *\]|[:, ]+(?=\])", "", _RESERVED_MEMORY.sub(r"\1", each)) for each in theirs]
        reserved = per_node / size.per_node if rules.reserved_per_slot else per_node
        ours.append(f"rusage[mem={rules.amount(reserved, decimals=3)}]")
        values["-M"] = rules.amount(per_node * size.nodes if rules.limited_per_job else per_node)
    if wanted.num_nodes or sets_cpus(wanted):
        theirs = [_SPAN.sub("", each) for each in theirs]
        ours.append("span[hosts=1]" if size.nodes == 1 else f"span[ptile={size.per_node}]")
        values["-n"] = size.slots
    if ours and any("{" in each for each in theirs):
        raise InvalidInputError(FIELD, "a compound -R cannot be joined to fields for the size, the memory or hosts")
    return [
        *options_from(values),
        *(Option("-R", (each.strip(),)) for each in [*theirs, " ".join(ours)] if each.strip()),
    ]


def _gpu_request(wanted: ResourceSpec, pasted: str, rules: MemoryRules) -> str | None:
    if not wanted.gpus_per_node:
        return None
    # Where memory is reserved for each slot, so are GPUs, unless the request says otherwise.
    ours = {"num": f"{wanted.gpus_per_node}/host" if rules.reserved_per_slot else wanted.gpus_per_node}
    ours |= {"gmodel": wanted.gpu_type} if wanted.gpu_type else {}
    theirs = [part for part in pasted.split(":") if "=" in part and part.partition("=")[0].strip() not in ours]
    return ":".join([*(f"{name}={value}" for name, value in ours.items()), *theirs])


def _dependency(submission: Submission, pasted: str | None) -> str | None:
    ours = [f"done({_format_id(job)})" for job in submission.after]
    ours += [f"ended({_format_id(job)})" for job in submission.behind]
    return " && ".join([f"({pasted})", *ours] if pasted else ours) if ours else None


def _job_name(submission: Submission, pasted: str) -> str:
    """Return the value of -J, which also makes the array. A batch script has chosen its own indices."""
    name = plain_name(submission.name)
    if array := _ARRAY.fullmatch(pasted):
        return name + pasted.removeprefix(array[1])
    throttle = f"%{submission.max_running}" if submission.max_running else ""
    return f"{name}[1-{submission.count}]{throttle}" if submission.count > 1 else name


def _bsub_words(submission: Submission, rules: MemoryRules) -> tuple[str, ...]:
    """Return all of bsub's options. Each of ours replaces the pasted ones of its kind."""
    wanted = submission.resources
    pasted = _parse_options(wanted.options)
    values = last_values(pasted)
    # The job's log is always appended to, whatever the pasted options say of files that have lost to a field.
    output = "-oo" if "-oo" in values and wanted.system_out_file else "-o"
    error = "-eo" if "-eo" in values and wanted.system_err_file else "-e"
    ours = options_from(
        {
            "-J": _job_name(submission, values.get("-J", "")),
            output: render(submission.stdout, _PATTERNS),
            error: None if submission.stderr == submission.stdout else render(submission.stderr, _PATTERNS),
            "-q": wanted.queue_name and wanted.queue_name.replace(",", " "),
            "-P": wanted.account,
            "-W": wanted.time_reserved and math.ceil(wanted.time_reserved / 60),
            "-m": " ".join(wanted.include_nodes),
            "-gpu": _gpu_request(wanted, values.get("-gpu", ""), rules),
            "-u": wanted.notify_email,
            "-env": None if wanted.from_script or "-env" in values else _BARE_ENVIRONMENT,
            "-Q": _REQUEUE_CODE,
            "-w": _dependency(submission, values.get("-w")),
        }
    )
    switches = {
        "-ti": submission.after,  # LSF then ends the child of a failed parent, even if no client looks.
        "-r" if wanted.rerunnable else "-rn": True,
        "-H": wanted.hold,
        "-Ne": wanted.notify_email and "-N" not in values,
    }
    ours += [Option(flag) for flag, is_on in switches.items() if is_on]
    ours += _resource_options(wanted, pasted, rules)
    replaced = {"-R", *_OUTPUT, *_ERROR, *(option.flag for option in ours)}
    return words_of([*(option for option in pasted if option.flag not in replaced), *ours])


# Answers on jobs.

_ID_PATTERN = r"(?P<number>[1-9]\d{0,11})(?:\[(?P<index>[1-9]\d{0,9})\])?"  # To bkill, 0 means every job.
_FIELDS = (
    "jobid jobindex stat exit_code exit_reason pend_reason job_name queue exec_host sub_cwd "
    "submit_time start_time finish_time runtimelimit memlimit"
)
# Without these variables, the times would have no year, no seconds and no known zone.
_BJOBS = f"TZ=UTC0 LSB_DISPLAY_YEAR=Y bjobs -a -o '{_FIELDS}' -json"
_NO_SUCH_JOB = r"No (unfinished |matching )?job found|Job <[0-9\[\]]+> is not found"
_EVENT_FILES = 10  # bhist reads so many of the newest event logs. All of them would take minutes on a large site.
_HELD_BY_SITE = "it is held by an administrator"
_NOTES = {
    "USUSP": "it is suspended by its user or an administrator",
    "SSUSP": "it is suspended by LSF",
    "UNKWN": "LSF has lost contact with its node",
    "ZOMBI": "it was killed while LSF had no contact with its node, and may still run",
}
_CAUSES = {
    **dict.fromkeys(("OWNER", "FORCE_OWNER", "ADMIN", "FORCE_ADMIN", "BUCKET_KILL"), Outcome.CANCELLED),
    **dict.fromkeys(("RUNLIMIT", "CPULIMIT", "DEADLINE"), Outcome.TIMEOUT),
    **dict.fromkeys(("MEMLIMIT", "SWAP"), Outcome.OUT_OF_MEMORY),
    **dict.fromkeys(("PREEMPT", "LOAD", "WINDOW", "REQUEUE_OWNER", "REQUEUE_ADMIN"), Outcome.PREEMPTED),
    **dict.fromkeys(("REMOVE_HUNG_JOB", "RERUN"), Outcome.NODE_FAILURE),
    **dict.fromkeys(("CWD_NOTEXIST", "PRE_EXEC_FAIL", "DATA", "CSM_ALLOC"), Outcome.START_FAILURE),
    "ORPHAN_SYSTEM": Outcome.DEPENDENCY_FAILED,
}


def _format_id(job: JobId) -> str:
    return job.number if job.index in (None, WHOLE) else f"{job.number}[{job.index}]"


def _cause(reason: str) -> Outcome | None:
    """Return what a reason means that begins with a keyword, as in `TERM_OWNER: job killed by owner`."""
    keyword = re.match(r"TERM_([A-Z_]+)", reason)
    return _CAUSES.get(keyword[1]) if keyword else None


def _ended(row: Row, exit_code: int | None, reason: str) -> Row:
    """Return the row of a job that has ended. DONE is no proof, as `bkill -d` or a job starter can cause it."""
    succeeded = row.state == "DONE" and not exit_code
    outcome = _cause(reason) or (Outcome.SUCCEEDED if succeeded else Outcome.FAILED)
    if outcome is Outcome.SUCCEEDED:
        return attrs.evolve(row, phase=Phase.ENDED, outcome=outcome, exit_code=0, needs_receipt=True)
    return attrs.evolve(row, phase=Phase.ENDED, outcome=outcome, exit_code=exit_code, reason=reason or None)


def _waiting(row: Row, reason: str) -> Row:
    if row.state == "PSUSP":
        holder = _HELD_BY_SITE if "admin" in reason else "it is held by its user" if "the user" in reason else None
        return attrs.evolve(row, phase=Phase.HELD, reason=holder or f"it is held ({reason or row.state})")
    if "Dependency condition invalid or never satisfied" in reason:
        return attrs.evolve(row, phase=Phase.STUCK, outcome=Outcome.DEPENDENCY_FAILED, reason=reason)
    is_held = re.search(r"dependency condition not satisfied|job array has reached", reason, re.IGNORECASE)
    return attrs.evolve(row, phase=Phase.HELD if is_held else Phase.QUEUED, reason=reason or None)


def _parse_record(record: Mapping[str, str]) -> Row | None:
    """Return the row for one job of bjobs, or `None` if it does not say which job that is and in what state."""
    job = re.fullmatch(_ID_PATTERN, record.get("JOBID", ""), re.ASCII)  # A site can have it show the index too.
    index = whole_number(record.get("JOBINDEX"))
    state = record.get("STAT")
    if not job or index is None or not state or "SUB_CWD" not in record:
        return None
    hosts = (re.sub(r"^[0-9]+\*", "", each) for each in record.get("EXEC_HOST", "").split(":") if each)
    row = Row(
        number=job["number"],
        indices=(index or None,),
        tag=tag_in(record["SUB_CWD"]),
        phase=Phase.RUNNING,
        state=state,
        reason=_NOTES.get(state),
        name=record.get("JOB_NAME"),
        submitted_at=_timestamp(record.get("SUBMIT_TIME", "")),
        started_at=_timestamp(record.get("START_TIME", "")),
        nodes=tuple(dict.fromkeys(hosts)),
        time_reserved=_seconds(record.get("RUNTIMELIMIT", "")),
        memory=_megabytes(record.get("MEMLIMIT", "")),
        queue_name=record.get("QUEUE"),
    )
    exit_reason = record.get("EXIT_REASON", "")
    if state == "EXIT" and exit_reason.startswith(("TERM_REQUEUE", "TERM_RERUN")):  # It is on its way back to PEND.
        return attrs.evolve(row, phase=Phase.QUEUED, reason=exit_reason)
    if state in ("DONE", "EXIT"):
        row = attrs.evolve(row, ended_at=_timestamp(record.get("FINISH_TIME", "")))
        return _ended(row, whole_number(record.get("EXIT_CODE")), exit_reason)
    if state in ("PEND", "PSUSP", "WAIT", "PROV"):
        return _waiting(row, " ".join(record.get("PEND_REASON", "").split()).rstrip(";"))
    return row


# {"COMMAND":"bjobs", "JOBS":2, "RECORDS":[{"JOBID":"7", "JOBINDEX":"0", "STAT":"RUN", "EXEC_HOST":"4*node1", ...},
#   {"JOBID":"8", "ERROR":"Job <8> is not found"}]}
def _parse_bjobs(reply: Reply) -> Answer:
    """Read the JSON of bjobs. Its exit code says little, as that also tells of an unknown id or an empty queue."""
    reply.check_usage("bjobs")
    if "not a valid field name" in reply.stderr:
        raise SetupError(f"bjobs lacks a field that cerulean_async needs ({reply.words}); LSF needs a later fix pack")
    complaints = [line for line in reply.stderr.splitlines() if line.strip() and not re.match(_NO_SUCH_JOB, line)]
    if not reply.stdout.strip() and reply.stderr.strip() and not complaints:
        return Answer([])
    try:
        # Lines such as "Cannot connect to LSF. Please wait ..." can come first.
        document = json.loads(reply.stdout[reply.stdout.index("{") :], strict=False)
        count = document["JOBS"]
        records = [
            {name: "" if value == "-" else value.strip() for name, value in record.items()}
            for record in document.get("RECORDS", [])
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise reply.unusable("bjobs") from None
    rows = []
    doubted = set()
    for record in records:
        if row := _parse_record(record):
            rows.append(row)
        elif not re.match(_NO_SUCH_JOB, record.get("ERROR", "")):
            doubted.add(record.get("JOBID", "").partition("[")[0])
    rows.sort(key=lambda row: row.alive)  # Of two rows on one job, as after a rerun, the last counts.
    was_cut_short = count != len(records) or reply.exit_code not in (0, 255)
    if was_cut_short or (complaints and (reply.exit_code or not records)) or not all(map(whole_number, doubted)):
        return Answer(rows, reply.unusable("bjobs"))
    return Answer(rows, reply.unusable("bjobs"), frozenset(doubted)) if doubted else Answer(rows)


# Job <7[2]>, Job Name <sim[2]>, User <me>, Project <default>, Command <./sim>
# Thu Dec 31 09:05:30: Submitted from host <login>, to Queue <normal>, CWD <$HOME>;
# Thu Dec 31 09:06:32: Exited with exit code 140. The CPU time used is 0.1 seconds;
# Thu Dec 31 09:06:32: Completed <exit>; TERM_RUNLIMIT: job killed after reaching LSF run time limit;
#
# Summary of time in seconds spent in various states by  Thu Dec 31 09:06:32
def _parse_bhist(reply: Reply) -> Answer:
    """Read `bhist -l`, newest job first. On many sites users cannot read the event logs, and that is no outage."""
    rows = []
    for text in re.split(r"(?m)^(?=Job <)", reply.stdout.replace("\n" + " " * 21, "")):
        job = re.match(rf"Job <{_ID_PATTERN}>", text)
        events = "\n".join(re.findall(r"(?m)^\w{3} \w{3} [ \d]\d [\d:]{8}(?: \d{4})?: (.*)", text))
        last_run = re.split(r"(?im)^(?:\[\d+\] )?(?:Dispatched|Pending|.*requeued)", events)[-1]
        end = re.search(r"(?m)^(?:(Done) successfully|Exited(?: with exit code (\d+))?|Completed <exit>)", last_run)
        folder = re.search(r"(?m)^Submitted from .*?\bCWD ?<(.*?)>[,;]", events)
        if job and end and folder and "\nSummary of time" in text:
            row = Row(
                number=job["number"],
                indices=(whole_number(job["index"]),),
                tag=tag_in(folder[1]),
                phase=Phase.ENDED,
                state="DONE" if end[1] else "EXIT",
            )
            reason = re.search(r"(?m)^Completed <\w+>; (TERM_[^;\n]*?)[.;]? *$", last_run)
            rows.append(_ended(row, whole_number(end[2]), reason[1] if reason else ""))
    was_killed = reply.exit_code in (124, 137)
    return Answer(rows[::-1], reply.unusable("bhist") if was_killed else None)


# job 0
# Subject: Job 7[2]: <sim[1-3]> in cluster <alpha> Exited
# TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.
def _parse_reports(reply: Reply, queries: Sequence[HistoryQuery]) -> Iterator[Row]:
    """Yield the causes in the reports that LSF adds to output files. Such a file may hold other jobs' reports too."""
    for position, lines in re.findall(r"(?m)^job (\d+)\n((?:(?!job ).*\n)*)", reply.stdout):
        job = queries[int(position)].job
        causes = re.findall(rf"(?m)^Subject: Job {re.escape(_format_id(job))}: .*\n(TERM_.*)?", lines)
        if causes and (outcome := _cause(causes[-1])):
            yield Row(
                number=job.number,
                indices=(job.index,),
                phase=Phase.ENDED,
                state="EXIT",
                outcome=outcome,
                reason=causes[-1].rstrip("."),
                from_log=True,
            )


def _missing_ids(queries: Sequence[HistoryQuery]) -> list[list[str]]:
    """Return the ids of the jobs that the listing lacked, in chunks."""
    return list(in_chunks(_format_id(query.job) for query in queries if not (query.log_only or query.stuck)))


def _timestamp(text: str) -> int | None:
    """Read a time such as `Apr 12 18:10:55 2026`, which may have a letter behind it. Without a year it is `None`."""
    return parse_utc_time(text.rstrip(" LX"))


def _seconds(text: str) -> int | None:
    """Read a limit as LSF shows it: `90.0`, `90.0 min` or `90.0/host` in minutes, or else `01:30:00`."""
    if minutes := re.fullmatch(r"([0-9]{1,12}\.[0-9]+)( min|/.*)?", text):
        return round(float(minutes[1]) * 60)
    return parse_clock_time(text) if text.count(":") == 2 else None


def _megabytes(text: str) -> int | None:
    """Read a size such as `30.7G`, `512 M` or `4 Gbytes`."""
    size = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?) ?([KMGTPE])(?:B|bytes)?", text)
    return int(float(size[1]) * _MEGABYTES[size[2]]) if size else None


# Answers on queues.


class _Host(NamedTuple):
    slots: int
    idle_slots: int
    memory: int | None


def _table(reply: Reply, heading: str) -> list[list[str]]:
    """Return the words of each line below the heading. There are none unless the command has succeeded."""
    lines = reply.stdout.splitlines()
    is_whole = not reply.exit_code and reply.stdout.startswith(heading) and reply.stdout.endswith("\n")
    return [line.split() for line in lines[1:] if line.strip()] if is_whole else []


# HOST_NAME  STATUS  JL/U  MAX  NJOBS  RUN  SSUSP  USUSP  RSV      (bhosts)
# HOST_NAME  type  model  cpuf  ncpus  maxmem  maxswp  server      (lshosts)
def _parse_hosts(bhosts: Reply, lshosts: Reply) -> dict[str, _Host | None]:
    """Return each host, or `None` for one whose slots are not known."""
    memory = {words[0]: _megabytes(words[5]) for words in _table(lshosts, "HOST_NAME") if len(words) > 5}
    hosts: dict[str, _Host | None] = {}
    for name, *words in _table(bhosts, "HOST_NAME"):
        slots, used = map(whole_number, [*words, "", "", "", ""][2:4])
        if slots is None or used is None:
            hosts[name] = None
        else:
            hosts[name] = _Host(slots, max(slots - used, 0) if words[0] == "ok" else 0, memory.get(name))
    return hosts


def _hosts_of(
    names: Iterable[str], hosts: Mapping[str, _Host | None], groups: Mapping[str, Sequence[str]]
) -> list[_Host]:
    """Return the hosts in a list such as `fast/+2 node7 ~node3`, or none at all unless every one of them is known."""
    included: set[str] = set()
    excluded: set[str] = set()
    for word in names:
        name = re.sub(r"^~|/?!?(\+[0-9]*)?$", "", word)
        members = groups.get(name, [name])
        is_everything = "all" in members or "others" in members
        (excluded if word.startswith("~") else included).update(hosts if is_everything else members)
    found = [host for name in included - excluded if (host := hosts.get(name))]
    return found if len(found) == len(included - excluded) else []


def _limits(text: str) -> dict[str, str]:
    """Return a queue's highest limits. Each line of names has one of values below it, those without a unit last."""
    text = re.sub(r"(?s)DEFAULT LIMITS:.*?(?=MAXIMUM LIMITS:|SCHEDULING PARAMETERS|\Z)", "", text)
    limits: dict[str, str] = {}
    for names, values in re.findall(r"(?m)^((?: +[A-Z]+LIMIT)+) *\n(.*)", text):
        limits.update(zip(names.split(), re.findall(r"[0-9.]+ (?:min|[KMGTPE])\b", values), strict=False))
    return limits


# QUEUE: short
#   -- For tests.  This is the default queue.
# PRIO NICE STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN SSUSP USUSP  RSV
#  40    0  Open:Active       -    -    -    -     3     1     2     0     0    0
# HOSTS:  fast/ node7
def _parse_queues(replies: Sequence[Reply]) -> list[QueueInfo]:
    bqueues, bhosts, lshosts, bmgroup = replies
    bqueues.check_usage("bqueues")
    hosts = _parse_hosts(bhosts, lshosts)
    groups = {name: " ".join(rest).partition("(")[0].split() for name, *rest in _table(bmgroup, "GROUP_NAME")}
    queues = []
    for text in re.split(r"(?m)^QUEUE: ", bqueues.checked("bqueues"))[1:]:
        table = re.search(r"(?m)^(PRIO .*)\n(.*)\n", text)
        if not table or "\nUSERS:" not in text:  # The limits come before that line.
            raise bqueues.unusable("bqueues")
        counts = dict(zip(table[1].split(), table[2].split(), strict=False))
        limits = _limits(text)
        host_list = re.search(r"(?m)^HOSTS: +(.*)\n", text)
        own = _hosts_of(host_list[1].split() if host_list else [], hosts, groups)
        sizes = [host.memory for host in own if host.memory]
        largest = max(sizes) if own and len(sizes) == len(own) else None  # A host that is down may be the largest.
        queues.append(
            QueueInfo(
                name=text.partition("\n")[0].strip(),
                up=counts.get("STATUS") == "Open:Active",
                default=bool(re.search(r"This is (the default queue|one of the default queues)\.", text)),
                max_time=_seconds(limits.get("RUNLIMIT", "")),
                max_memory=min(filter(None, [_megabytes(limits.get("MEMLIMIT", "")), largest]), default=None),
                cpus=sum(host.slots for host in own) if own else None,
                idle_cpus=sum(host.idle_slots for host in own) if own else None,
                waiting_jobs=whole_number(counts.get("PEND")),
            )
        )
    if not queues:
        raise bqueues.unusable("bqueues")
    return queues


_UNTESTED = (
    "The LSF support of cerulean_async follows IBM's manuals, but has never met IBM's own server. To test it on yours, "
    "run this in a checkout: CERULEAN_TEST_URL=lsf+ssh://HOST pytest tests/schedulers/contract"
)


def _for_xargs(command: str) -> str:
    """LSF's commands exit with 255 if one job has ended. xargs would then complain, and leave out the later jobs."""
    return f"sh -c '{command} \"$@\" || exit 1' sh"


class Lsf(Dialect):
    """IBM Spectrum LSF. A listing shows the tag in the folder from which the job was submitted."""

    name = "lsf"
    title = "LSF"
    commands = ("bsub", "bjobs", "bkill", "lsid", "bparams", "timeout")
    least_version = "10.1.0.2"  # Before that, bjobs has no -json.
    first_warning = _UNTESTED
    preamble = (
        # Without these, a command waits for ever for a server that is down, and bsub for room in the queue.
        "export LSB_NTRIES=1 LSF_LIM_API_NTRIES=1\n"
        # These would make bsub hide the id, wait for the job, or submit nothing.
        "unset BSUB_QUIET BSUB_QUIET2 BSUB_STDERR BSUB_BLOCK BSUB_CHK_RESREQ\n"
    )

    id_pattern = _ID_PATTERN
    id_example = "4711 or 4711[3]"
    first_index = 1

    accepted = r"Job <([0-9]+)> is submitted[^[:cntrl:]]*"
    failures = (
        (SubmitFailure.QUEUE_FULL, r"Pending job (slots? )?threshold reached"),
        (SubmitFailure.TRANSIENT, r"LIM is down|Connection refused|Cannot locate master"),
        (SubmitFailure.UNKNOWN, r"Failed in an LSF library call|LSF is down|Cannot connect to LSF|not responding"),
        (SubmitFailure.UNKNOWN, r"timeout|timed out|XDR|protocol error|internal error|End of file|System call failed"),
    )
    own_limits = "User <"
    syntax = _SYNTAX
    unsafe_in_paths = r'"$`\\'  # A site's submit filter gets the paths in a file that a shell reads.

    cancel_program = _for_xargs("bkill")
    harmless_cancel_errors = r"is being \w+|already finished|No matching job found|Operation is in progress"
    hold_program = _for_xargs("bstop")
    release_program = _for_xargs("bresume")
    signal_program = _for_xargs("bkill -s {}")
    harmless_control_errors = rf"{harmless_cancel_errors}|not started yet|(already|not) (been |in )?suspended"
    site_holds = _HELD_BY_SITE

    identity = _IDENTITY
    hooks = _HOOKS
    environment = LsfEnvironment(
        "lsf",
        marker="LSB_JOBID",
        submit_directory="LS_SUBCWD",
        job_variables="""
            LSB_JOBID LSB_JOBINDEX* LSB_JOBNAME LSB_JOBFILENAME LSB_JOBRES_* LSB_BATCH_JID LSB_QUEUE LSB_HOSTS
            LSB_MCPU_HOSTS LSB_DJOB_HOSTFILE LSB_DJOB_RANKFILE LSB_DJOB_NUMPROC LSB_AFFINITY_HOSTFILE LSB_BIND_*
            LSB_OUTPUTFILE LSB_ERRORFILE LSB_PROJECT_NAME LS_JOBPID LS_SUBCWD LS_EXECCWD
        """,
        safe_to_log="LSB_QUEUE LSB_JOBNAME LSB_PROJECT_NAME LSB_EXEC_CLUSTER",
    )
    trusts_receipts = False  # A child can be killed for memory, and the command still exit with 0.

    memory_rules = MemoryRules()
    """`configured` replaces these with the site's."""

    read_options = staticmethod(_read_options)
    read_script = staticmethod(_read_script)
    format_id = staticmethod(_format_id)
    parse_listing = staticmethod(_parse_bjobs)
    parse_queues = staticmethod(_parse_queues)

    def fields_in_options(self, resources: ResourceSpec) -> Collection[str]:
        options = _parse_options(resources.options)
        names = {option.flag for option in options}
        if any(map(_RESERVED_MEMORY.search, _requirements(options))):
            names.add("rusage[mem]")
        return [field for field, own in _OPTIONS_BY_FIELD.items() if names & own]

    def time_limit(self, resources: ResourceSpec) -> int | None:
        """-W takes `[hours:]minutes`, and perhaps a host behind a slash."""
        limit = last_values(_parse_options(resources.options)).get("-W", "")
        pasted = re.fullmatch(r"(?:([0-9]{1,9}):)?([0-9]{1,9})(/.*)?", limit)
        return resources.time_reserved or (int(pasted[1] or 0) * 3600 + int(pasted[2]) * 60 if pasted else None)

    def queue_name(self, resources: ResourceSpec) -> str | None:
        return resources.queue_name or last_values(_parse_options(resources.options)).get("-q")

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        wanted = spec.resources
        pasted = _parse_options(wanted.options)
        if "-nnodes" in last_values(pasted) and (wanted.num_nodes or sets_cpus(wanted)):
            raise InvalidInputError(FIELD, "-nnodes cannot be joined to fields for the size")
        _resource_options(wanted, pasted, self.memory_rules)  # It refuses what cannot be merged.

    def check_path(self, path: str, field: str) -> None:
        super().check_path(path, field)
        if re.search("%[A-Z\0]", path):
            raise InvalidInputError(field, "LSF cannot use a path with % before a capital, as it expands those")

    def probe_commands(self) -> list[str]:
        settings = "grep -E '^[[:space:]]*(LSF_UNIT_FOR_LIMITS|LSB_JOB_MEMLIMIT)' \"${LSF_ENVDIR:-/etc}/lsf.conf\""
        return ["lsid", "bparams -a", settings]

    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        lsid, bparams, conf = replies
        cluster = re.search(r"(?m)^My cluster name is (\S+)\n", lsid.checked("lsid"))
        if not cluster:
            raise lsid.unusable("lsid")
        version = re.search(r"(?m)^(?:IBM|Platform) .*?LSF\D*([0-9][0-9.]*)", lsid.stdout)
        if not version:
            found = lsid.stdout.strip().partition("\n")[0][:80]
            raise SetupError(f"lsid belongs to {found!r}, not to IBM's LSF; check the URL and the prefix")
        self.check_version(version[1])
        bparams.check_usage("bparams")
        pairs = re.findall(r'(?m)^\s*(\w+) *= *"?(\w+)', f"{bparams.checked('bparams')}\n{conf.stdout}")
        settings = {name: value.upper() for name, value in pairs}
        max_array_size = whole_number(settings.get("MAX_JOB_ARRAY_SIZE"))
        if not max_array_size:
            raise bparams.unusable("bparams")
        switched_on = {name for name, value in settings.items() if value in ("Y", "YES")}
        unit = settings.get("LSF_UNIT_FOR_LIMITS", "")[:1]
        memory = MemoryRules(
            unit=unit if unit in _MEGABYTES else None,
            reserved_per_slot=bool(switched_on & {"RESOURCE_RESERVE_PER_TASK", "RESOURCE_RESERVE_PER_SLOT"}),
            limited_per_job="LSB_JOB_MEMLIMIT" in switched_on,
        )
        return LsfProbe(cluster[1], version[1], max_array_size, memory=memory)

    def configured(self, probe: ProbeResult) -> Self:
        assert isinstance(probe, LsfProbe)
        dialect = copy.copy(self)
        dialect.memory_rules = probe.memory
        return dialect

    def submit_command(self, submission: Submission) -> str:
        # The command goes to bsub's input, which reaches a shell unchanged. Arguments would be quoted in bsub's way.
        start = f"/bin/bash {shlex.quote(posixpath.join(submission.folder, 'job.sh'))}"
        return f"cr_bounded bsub {join(_bsub_words(submission, self.memory_rules))} <<<{quote(start)}"

    def array_log(self, folder: str, rerunnable: bool) -> str | None:
        """Each task has a log to itself, as two nodes that append to one file on NFS overwrite each other's reports."""
        return f"{folder}/log-{Placeholder.INDEX_FROM_ONE.mark()}"

    def list_command(self) -> str:
        return _BJOBS

    def history_commands(self, queries: Sequence[HistoryQuery]) -> list[str]:
        """Search the jobs' reports. An empty listing is believed, so each absence is also confirmed by id."""
        searches = (
            f"echo job {position}\n{search_log(query.log, '^(Subject: Job [0-9]|TERM_[A-Z_]+: )')}"
            for position, query in enumerate(queries)
            if query.log
        )
        commands = ["\n".join([*searches, "true"])]
        for ids in _missing_ids(queries):
            commands += [f"{_BJOBS} {join(ids)}", f"cr_bounded bhist -l -n {_EVENT_FILES} {join(ids)}"]
        return commands

    def parse_history(self, replies: Sequence[Reply], queries: Sequence[HistoryQuery]) -> Answer:
        reports, *rest = replies
        answers: list[tuple[Answer, Iterable[str]]] = []
        for ids, bjobs, bhist in zip(_missing_ids(queries), rest[::2], rest[1::2], strict=True):
            numbers = [job_id.partition("[")[0] for job_id in ids]
            answers += [(_parse_bjobs(bjobs), numbers), (_parse_bhist(bhist), numbers)]
        return merge([*answers, (Answer(list(_parse_reports(reports, queries))), ())])

    def queues_commands(self) -> list[str]:
        return ["bqueues -l", "bhosts -w", "lshosts -w", "bmgroup -r -w"]

    def check_cancel(self, reply: Reply) -> None:
        if not reply.fails_only_with(self.harmless_cancel_errors):
            raise reply.unusable("bkill")

    def signal_command(self, jobs: Sequence[JobId], name: str) -> str | None:
        """URG would only wake our jobs, which look for requests by themselves. LSF might note it as a kill."""
        return None if name == "URG" else super().signal_command(jobs, name)

"""PBS Professional and OpenPBS.

PBS differs from Torque in these ways, which shape this file:

- An ended job leaves the listing. It can be asked about by id only if the server keeps job history.
- A task of an array, which PBS calls a subjob, can be neither held nor awaited by itself. Until it starts, and again
  once PBS has dropped it, qstat shows its array's attributes under its id.
- Arrays are always rerunnable, so job.sh alone keeps a task from running twice.
- A job that awaits another is deleted or held for ever, unless that one ends after it has run.

The text of `qstat -f -w` is read, and not the JSON, which cannot select a user and is broken by any job's variables.
"""

import collections
import math
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import BatchScript, JobSpec, Outcome, QueueInfo, ResourceSpec, ScriptSpec
from cerulean_async.jobs.environments import Variables, read_named_file
from cerulean_async.schedulers.dialects import (
    FIELD,
    WHOLE,
    Answer,
    HistoryQuery,
    JobId,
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
    parse_indices,
    parse_utc_time,
    pbs_family,
    qsub_family,
    render,
    sets_cpus,
    tag_in,
    used_in,
    whole_number,
)
from cerulean_async.schedulers.dialects.commands import with_each
from cerulean_async.schedulers.dialects.options import script as scripts
from cerulean_async.schedulers.dialects.pbs_family import Node, format_id, megabytes, resources_in, settings_in
from cerulean_async.schedulers.dialects.qsub_family import PastedQsubOptions, QsubDialect, QsubOption, last_values
from cerulean_async.terminals import join, quote

# Inside a job.

# The node file names a host once for each process. NCPUS is a chunk's `ompthreads` if it has that, and else all its
# CPUs. Nothing in a job tells which, so our submit repeats `ompthreads` in this variable.
_THREADS = "CERULEAN_OMPTHREADS"

_HOOKS = r"""
cr_is_woken_for_signals=1

cr_find_allocation() {
    local cr_found
    cr_found=$(awk -v cpus="${NCPUS:-1}" -v threads="${CERULEAN_OMPTHREADS-}" '
        !lines[$1]++ { nodes++ }
        END {
            for (host in lines) all += threads == cpus ? lines[host] * cpus : lines[host] > cpus ? lines[host] : cpus
            print all, nodes
        }' "${PBS_NODEFILE:-/dev/null}" 2>/dev/null)
    cr_cpus=${cr_found% *} cr_nodes=${cr_found#* } cr_queue=${PBS_QUEUE-}
    cr_nodes=${cr_nodes:-1}
}

# PBS runs a job again only after it has stopped it.
cr_is_last_run() {
    [[ -z $cr_cause ]]
}

# PBS starts job.sh even if the record has gone. The exit code for that is kept apart from a command's own.
cr_exit() {
    cr_finish $(($1 == cr_no_record ? 1 : $1))
}
"""


class PbsEnvironment(pbs_family.PbsFamilyEnvironment):
    """PBS lists hosts in a file. Its hook for cgroups names the GPUs in CUDA_VISIBLE_DEVICES."""

    def is_present(self, variables: Variables) -> bool:
        return super().is_present(variables) and self.is_from_pbs(variables)

    def hosts(self, variables: Variables) -> dict[str, int]:
        """Where the meaning of NCPUS is not known, each host gets the least that it can have been granted."""
        processes = collections.Counter(read_named_file(variables, "PBS_NODEFILE").split())
        cpus = int(variables.get("NCPUS") or 1)
        is_per_process = variables.get(_THREADS) == str(cpus)
        return {host: count * cpus if is_per_process else max(count, cpus) for host, count in processes.items()}


# Native options and batch scripts.

_ARRAY_INDEX = "^array_index^"
_VARIABLES = {"PBS_O_WORKDIR": ".", "PBS_O_LOGNAME": Placeholder.USER.mark()}
_SYNTAX = Syntax(
    prefix="#PBS",
    backslash="escapes outside quotes",
    reads_indented=True,
    path_variables=r"\$PBS_\w+|\$\{PBS_\w+\}",  # Those that are not in _VARIABLES stay, and the path is refused.
)
_WITH_VALUE = "aAcCejJklmMNopPqrRSuvW"
_UNTRACEABLE = ("-J", "-I", "-X", "-G", "-z", "block", "interactive", "array_indices_submitted")
# The submit sets these itself, or ignores them.
_NOT_PASSED_ON = ("-N", "-o", "-e", "-r", "-S", "-C", "-f")
_SIZES = {"select", "nodes", "ncpus", "mpiprocs"}
_OPTIONS_BY_FIELD = {
    "queue_name": {"-q"},
    "account": {"-A"},
    "time_reserved": {"walltime"},
    **dict.fromkeys(("num_nodes", "mpi_processes_per_node", "cpus_per_process"), _SIZES),
    "include_nodes": {"host", "vnode", "nodes"},
    "gpus_per_node": {"ngpus"},
    "memory": {"mem", "pmem", "vmem", "pvmem"},
    "notify_email": {"-m", "-M"},
}


def _parse(words: Sequence[str]) -> list[QsubOption]:
    return list(pbs_family.parse_options(words, _WITH_VALUE, "PBS"))


def _read_options(words: Sequence[str]) -> PastedQsubOptions:
    options = _parse(words)
    values = last_values(options)
    pbs_family.check_options(options, _UNTRACEABLE)
    if unknown := [flag for flag in values if flag[1:] not in f"{_WITH_VALUE}fhV"]:
        raise InvalidInputError(FIELD, f"{unknown[0]} is no option of PBS's qsub, though it may be one of Torque's")
    if "" in values:
        raise InvalidInputError(FIELD, f"{values[''][:80]!r} belongs to no option of PBS's qsub")
    output, error = (_read_output(values.get(f"-{stream}"), stream) for stream in "oe")
    joined = values.get("-j", "n")
    warnings = qsub_family.warnings_about(values)
    left_out = set(_NOT_PASSED_ON)
    if not re.search("[dn]", values.get("-k", "n")):
        warnings.append(f"-k {values['-k']} is ignored, as it would leave the files on the node; -k oed is honoured")
        left_out.add("-k")
    umask = pbs_family.attributes_in(options).get("umask", "")
    return PastedQsubOptions(
        options=qsub_family.words_of([option for option in options if option.flag not in left_out]),
        name=values.get("-N"),
        output=error if joined == "eo" else output,
        error=error if joined == "n" else None,
        joined=joined != "n",
        rerunnable=values.get("-r") == "y",
        sets_process_count=bool(resources_in(options).keys() & _SIZES),
        bars_arrays="-h" in values,  # Each job can then be released by itself.
        setup=f"umask {umask}" if re.fullmatch("[0-7]{1,4}", umask) else None,  # job.sh has set the submitter's.
        warnings=tuple(warnings),
    )


def _read_output(value: str | None, stream: str) -> str | None:
    path = qsub_family.read_path(value, _VARIABLES)
    if path and posixpath.basename(path) in ("", ".", "..", "~"):
        return _file_in_folder(path, stream)
    return path and path.replace(_ARRAY_INDEX, Placeholder.INDEX.mark())


def _file_in_folder(folder: str, stream: str) -> str:
    return posixpath.join(folder, f"{Placeholder.OWN_ID.mark()}.{'OU' if stream == 'o' else 'ER'}")


def _read_script(script: BatchScript) -> JobSpec:
    directives = scripts.read_directives(script, _SYNTAX, "PBS")
    given = _parse(directives.words)
    values = last_values(given)
    folder = scripts.submit_directory(script)
    array = values.get("-J")
    files: dict[str, str] = {
        flag: pbs_family.script_output(values[flag], folder) for flag in ("-o", "-e") if flag in values
    }
    kept = [option for option in given if option.flag not in ("-J", "-S", *files)]
    shell = re.split("[@,]", values.get("-S", ""))[0]
    setup = ["export CERULEAN_ARRAY_INDEX=$PBS_ARRAY_INDEX"] if array else []
    if shell:
        setup.append(f"export SHELL={quote(shell)}")
    if pbs_family.attributes_in(given).get("sandbox", "").upper() == "PRIVATE":
        setup.append('cd "$PBS_JOBDIR"')
    job = scripts.script_job(
        script,
        ScriptSpec(
            source=script,
            options=qsub_family.words_of([*kept, *qsub_family.options_from(files)]),
            passed_options=("-J", array) if array else (),
            indices=scripts.checked_indices(array, "-J") if array else None,
        ),
        start=join(scripts.interpreter_of(script) or [shell or "/bin/bash"]),
        directory="~",
        variables={"PBS_O_WORKDIR": folder},
        setup=setup,
        warnings=directives.warnings,
    )

    def default_file(stream: str) -> str | None:
        file = qsub_family.file_in(folder, stream, Placeholder.NAME.mark())
        return None if f"-{stream}" in files else f"{file}.{Placeholder.INDEX.mark()}" if array else file

    joined = values.get("-j", "n")
    output = default_file("e" if joined == "eo" else "o")
    error = default_file("e") if joined == "n" else None
    return attrs.evolve(job, resources=ResourceSpec(system_out_file=output, system_err_file=error))


# Submitting.

# These may be asked of the whole job, but not beside `select`.
_JOB_WIDE = ("ncpus", "mpiprocs", "ngpus", "mem")
_PARENT_ENDED = "a job that it was to wait for ended during the submit"

# cr_is_stranded JOB PARENT... succeeds if a parent has left just as the job came, so that the job will never start.
# PBS deletes a job whose parent it does not know. A parent in substate 53 has released its children, and takes new ones
# in vain. It leaves as soon as its node answers. qstat connects anew for each id, and a host can make only some hundred
# connections a minute, so many parents are looked for in a listing.
_IS_STRANDED = r"""
cr_leaving() {
    (($# <= 20)) || { cr_leaving_of_many "$@"; return; }
    cr_bounded qstat -f -w "$@" 2>&1 | LC_ALL=C grep -aE '^qstat: .*(Unknown Job Id|has finished)|^    substate = 53$'
}
cr_leaving_of_many() (
    set -o pipefail
    cr_bounded qstat -f -w -u "$(id -un)" | LC_ALL=C awk -v ids="$*" '
        function number(id) { sub(/[^0-9].*/, "", id); return id }
        BEGIN { for (count = split(ids, all, " "); count; count--) absent[number(all[count])] = all[count] }
        /^Job Id: / { is_parent = number($3) in absent; delete absent[number($3)] }
        is_parent && /^    substate = 53$/ { print; found = 1 }
        END { for (each in absent) { print "gone " absent[each] "."; found = 1 }; exit !found }'
)
cr_is_stranded() {
    local cr_new=$1 cr_gone cr_said cr_parent
    shift
    cr_gone=$(cr_leaving "$@") || return
    [[ $cr_gone != *'substate = 53'* ]] || { sleep 2; cr_gone=$(cr_leaving "$@"); }
    cr_said=$(cr_bounded qstat -f -w "$cr_new" 2>&1 | LC_ALL=C grep -aE '^qstat: |^    depend = ')
    [[ $cr_said != *'Unknown Job Id'* ]] || return 0
    for cr_parent; do
        if [[ $cr_gone == *" ${cr_parent%%.*}."* && $cr_said == *":${cr_parent%%.*}."* ]]; then
            cr_bounded qdel "$cr_new"
            return
        fi
    done
    return 1
}
"""


class _Chunk(NamedTuple):
    """A part of `select`, such as `2:ncpus=8:mem=4gb`."""

    copies: int
    resources: dict[str, str]

    @classmethod
    def read(cls, text: str) -> "_Chunk":
        items = text.split(":")
        copies = whole_number(items[0])
        pairs = (item.partition("=") for item in items[copies is not None :])
        return cls(1 if copies is None else copies, {name: value for name, _, value in pairs})

    def __str__(self) -> str:
        return ":".join([str(self.copies), *(f"{name}={value}" for name, value in self.resources.items())])


def _submit_command(submission: Submission) -> str:
    # The exit status of an array is only that of its last task, so job.sh reads in the records how the tasks ended.
    parents = [("afterok" if job.index is None else "afterany", _whole(job)) for job in submission.after]
    parents += [("afterany", job) for job in submission.behind]
    # A listing shows qsub's arguments, and so the tag in the path of job.sh. With -f, qsub leaves no daemon behind.
    qsub = f"cr_bounded qsub -f {join([*_qsub_words(submission, parents), f'{submission.folder}/job.sh'])}"
    # Only a default file has the job's number in its name, and it goes to the folder in which qsub runs.
    if defaults := [path for path in (submission.stdout, submission.stderr) if Placeholder.NUMBER in used_in(path)]:
        qsub = f"cd {quote(posixpath.dirname(defaults[0]))} && {qsub}"
    if not parents:
        return qsub
    ids = join(dict.fromkeys(format_id(job) for _, job in parents))
    return f"""{_IS_STRANDED}if ! cr_printed=$({qsub}); then echo "$cr_printed"; false
elif cr_is_stranded "${{cr_printed##*$'\\n'}}" {ids}; then echo {_PARENT_ENDED} >&2; false
else echo "$cr_printed"; fi"""


def _whole(job: JobId) -> JobId:
    """Return the id of a task's array, or else that of the job."""
    return job if job.index is None else attrs.evolve(job, index=WHOLE)


def _qsub_words(submission: Submission, parents: Sequence[tuple[str, JobId]]) -> tuple[str, ...]:
    """Return qsub's options. The last of a kind holds, so ours come last, and repeat what they must keep."""
    wanted = submission.resources
    pasted = _parse(wanted.options)
    values = last_values(pasted)
    resources = _select_and_place(wanted, resources_in(pasted))
    threads = re.search("ompthreads=([0-9]+)", (resources or resources_in(pasted)).get("select", ""))
    if resources:
        pasted = list(pbs_family.without_resources({"nodes", *_JOB_WIDE, *resources}, pasted))
    if wanted.hold:
        pasted.append(QsubOption("-h"))
    limits = [pbs_family.walltime(wanted.time_reserved)] if wanted.time_reserved else []
    is_array = submission.index_range or "-J" in values
    mail = pbs_family.mail_events(wanted, values)
    # For a folder that was named without a slash, the engine expects the output file.
    joined = "eo" if values.get("-j") == "eo" and not submission.stdout.endswith("\0.OU") else "oe"
    ours = {
        "-N": qsub_family.plain_name(submission.name),
        "-S": "/bin/bash",
        "-r": "y" if wanted.rerunnable or is_array else "n",
        "-o": _native_path(submission.stdout),
        "-e": _native_path(submission.stderr),
        "-j": joined if submission.stdout == submission.stderr else "n",
        "-q": wanted.queue_name,
        "-A": wanted.account,
        "-l": ",".join([*limits, *(f"{name}={value}" for name, value in resources.items())]),
        "-m": f"{mail}j" if wanted.notify_email and is_array and "j" not in (mail or "") else mail,
        "-M": wanted.notify_email,
        "-J": submission.index_range,
        "-W": pbs_family.depend_attribute(parents, pasted),
        "-v": threads and ",".join(filter(None, [values.get("-v"), f"{_THREADS}={threads[1]}"])),
    }
    return qsub_family.words_of([*pasted, *qsub_family.options_from(ours)])


def _native_path(path: str) -> str | None:
    """Return the value of -o or -e. PBS puts a job's id only into the names that it chooses itself."""
    if Placeholder.NUMBER in used_in(path):
        return None
    if Placeholder.OWN_ID in used_in(path):
        path = f"{posixpath.dirname(path)}/"
    return render(path, {Placeholder.INDEX: _ARRAY_INDEX})


def _select_and_place(wanted: ResourceSpec, pasted: Mapping[str, str]) -> dict[str, str]:
    """Return these resources, if a field needs them. It replaces only what it stands for in the pasted chunks."""
    memory = wanted.memory or wanted.memory_per_cpu
    if not (wanted.num_nodes or sets_cpus(wanted) or wanted.gpus_per_node or memory or wanted.include_nodes):
        return {}
    chunks = _pasted_chunks(pasted, wanted.nodes)
    pasted_count = sum(chunk.copies for chunk in chunks)
    first = chunks[0].resources
    if wanted.include_nodes:  # PBS offers no choice among hosts, so the job gets the first ones.
        hosts = wanted.include_nodes[: wanted.num_nodes or pasted_count]
        chunks = [_Chunk(1, first | {"host": host}) for host in hosts]
    elif wanted.num_nodes and wanted.num_nodes != pasted_count:
        chunks = [_Chunk(wanted.num_nodes, first)]
    for _, resources in chunks:
        if sets_cpus(wanted):
            resources["ncpus"] = str(wanted.cpus_per_node)
            resources["mpiprocs"] = str(wanted.mpi_processes_per_node or 1)
            resources["ompthreads"] = str(wanted.cpus_per_process or 1)
        if wanted.gpus_per_node:
            resources["ngpus"] = str(wanted.gpus_per_node)
        if memory:
            resources["mem"] = f"{wanted.memory or memory * (whole_number(resources.get('ncpus')) or 1)}mb"
    select = {"select": "+".join(map(str, chunks))}
    place = pasted.get("place", "")
    if (wanted.nodes > 1 or "nodes" in pasted) and not re.search(r"\b(free|pack|v?scatter)\b", place):
        select["place"] = f"scatter:{place}".rstrip(":")  # Otherwise several chunks may share a host.
    return select


def _pasted_chunks(pasted: Mapping[str, str], nodes: int) -> list[_Chunk]:
    """Return the pasted `select`, or else what is asked of the whole job, shared out among its nodes."""
    if "select" in pasted:
        return [_Chunk.read(text) for text in pasted["select"].split("+")]
    resources = {"ncpus": "1"}
    if "nodes" in pasted:
        old_style = re.fullmatch(r"([1-9][0-9]{0,8})(?::ppn=([0-9]+))?", pasted["nodes"])
        if not old_style:
            raise InvalidInputError(FIELD, f"nodes={pasted['nodes'][:80]} cannot be merged with the fields; use select")
        nodes = int(old_style[1])
        resources = dict.fromkeys(("ncpus", "mpiprocs"), old_style[2] or "1")
    for name in pasted.keys() & _JOB_WIDE:
        total = megabytes(pasted[name]) if name == "mem" else whole_number(pasted[name])
        if total is None:
            raise InvalidInputError(FIELD, f"{name}={pasted[name][:80]} is no amount")
        resources[name] = f"{math.ceil(total / nodes)}{'mb' if name == 'mem' else ''}"
    return [_Chunk(nodes, dict(sorted(resources.items())))]


# Asking where jobs stand.

# cr_qstat ARGUMENT... prints the attributes that are read, with times in UTC, and the last of qsub's arguments. Lines
# that are no attributes pass, so that the parser sees them. A caller may set $cr_deadline to a word that bounds qstat.
_QSTAT = r"""
cr_qstat() (
    set -o pipefail
    export LC_ALL=C TZ=UTC0
    ${cr_deadline-} qstat -f -w "$@" | awk '
        /^    Submit_arguments = / { print "    Submit_arguments = " $NF; next }
        !/^    [^ ]+ = / { print; next }
        $1 ~ /^(Job_Name|job_state|substate|queue|Hold_Types|depend|comment|Exit_status|exec_host)$/ { print }
        $1 ~ /^(ctime|stime|obittime|Execution_Time|estimated.start_time|array_indices_submitted)$/ { print }
        $1 ~ /^Resource_List.(walltime|mem|nodect)$/ { print }'
)
"""
# qstat lists either a user's arrays or their tasks. Both are needed, as a task that has started lacks the tag.
# A job that awaits one which has left the queue will never start. But a parent that is not listed may be another
# user's, and may end at any moment. So it is asked for by id, and the jobs are listed again after that.
# Each id costs a connection, and one parent that has left is enough, so a listing asks for a few, chosen at random.
_LIST = r"""
cr_list_jobs() {
    cr_jobs=$(cr_qstat -u "$cr_user" && echo .)
}
cr_user=$(id -un) && cr_list_jobs || exit
cr_unlisted=$(awk '
    /^Job Id: / { listed[$3] = 1 }
    /^    depend = / {
        for (count = split($3, kinds, ","); count; count--)
            for (at = split(kinds[count], ids, ":"); at > 1 && ids[1] ~ /^after/; at--) {
                sub(/@.*/, "", ids[at])
                if (ids[at] ~ /^[0-9]/) awaited[ids[at]] = 1
            }
    }
    END { srand(); for (id in awaited) if (!(id in listed)) print rand(), id }' <<<"$cr_jobs" |
    sort | awk 'NR <= 5 { print $2 }')
if [[ $cr_unlisted ]]; then
    timeout -k 1 10 xargs qstat <<<"$cr_unlisted" 2>&1 >/dev/null |
        LC_ALL=C grep -aE 'Unknown Job Id|has finished' && echo
    cr_list_jobs || exit
fi
printf '%s' "${cr_jobs%.}"
[[ $cr_jobs != *'    array_indices_submitted = '* ]] || cr_qstat -t -J -u "$cr_user"
"""
# A server that keeps no history refuses -x even for a job that runs. That is asked each time, as it can be changed.
_BY_ID = r"""
cr_by_id() {
    local cr_errors cr_code cr_deadline=cr_bounded
    { cr_errors=$(cr_qstat -t -x "$@" 2>&1 >&3); cr_code=$?; } 3>&1
    [[ $cr_errors != *'not configured to maintain job history'* ]] || { cr_qstat -t "$@"; return; }
    echo "$cr_errors" >&2
    return "$cr_code"
}
"""
_JOB = re.compile(rf"Job Id: {pbs_family.ID_PATTERN}(?:\n    \S+ = .*)+", re.ASCII)
_ARRAY = re.compile(
    r"^Job Id: (\d+)\[\].*\n(?:    .*\n)*?    array_indices_submitted = (\d{1,9}-\d{1,9}(?::[1-9]\d*)?)\n", re.MULTILINE
)
_PHASES = {"Q": Phase.QUEUED, "W": Phase.QUEUED, "T": Phase.QUEUED, "H": Phase.HELD, "F": Phase.ENDED, "X": Phase.ENDED}
_NO_RECORD = "97"  # job.sh exits with this.
_DELETED, _FINISHED = "91", "92"  # These are substates.
_NEGATIVE_STATUSES = {
    -29: (Outcome.TIMEOUT, "it went over its time limit"),
    -28: (Outcome.TIMEOUT, "it went over its limit on CPU time"),
    **dict.fromkeys((-26, -27), (Outcome.OUT_OF_MEMORY, "it went over its memory limit")),
    **dict.fromkeys((-24, -25), (Outcome.FAILED, "it used more CPUs than it had asked for")),
    **dict.fromkeys((-4, -5, -6, -14, -20), (Outcome.NODE_FAILURE, "one of its nodes failed or restarted")),
    **dict.fromkeys((-11, -12, -15, -18), (Outcome.PREEMPTED, "it was stopped to be run again")),
    **dict.fromkeys(
        (-1, -2, -3, -7, -10, -13, -16, -17, -21, -22, -23, -30), (Outcome.START_FAILURE, "its node could not start it")
    ),
}


# Job Id: 6.head
#     job_state = R
#     Submit_arguments = /home/me/.cerulean/v1/pbs-head/jobs/251ea484d9792dcaad00/job.sh
def _parse_jobs(reply: Reply) -> Answer:
    """Read the jobs, each of which ends in an empty line. An array comes before its tasks, and has no row itself.

    Ahead of them may stand qstat's words on the parents that have left the queue.
    """
    reply.check_usage("qstat")
    *blocks, rest = reply.stdout.split("\n\n")
    is_whole = not rest
    gone = _absent_in(blocks.pop(0)) if blocks and blocks[0].startswith("qstat: ") else set()
    rows = []
    tags_of_arrays = {}
    for block in blocks:
        is_array = bool(re.match(r"Job Id: \d+\[\]", block))
        identity = _JOB.fullmatch(block.replace("[]", "", 1) if is_array else block)
        job = settings_in(block)
        tag = tag_in(job.get("Submit_arguments", ""))
        if not identity or "job_state" not in job:
            is_whole = False
        elif is_array:
            tags_of_arrays[identity["number"]] = tag
        elif identity["index"] is None:
            rows.append(_row(identity, job, tag, gone))
        elif identity["number"] in tags_of_arrays:  # Otherwise it was submitted after the listing began.
            rows.append(_row(identity, job, tags_of_arrays[identity["number"]], gone))
    return Answer(rows, None if is_whole else reply.unusable("qstat"))


def _row(identity: re.Match[str], job: Mapping[str, str], tag: str, gone: set[str]) -> Row:
    state, comment, holds = job["job_state"], job.get("comment"), job.get("Hold_Types", "n")
    hosts = pbs_family.hosts_in(job.get("exec_host", ""))
    phase = _PHASES.get(state, Phase.RUNNING)
    parents = re.findall(r":([\d\[\]]+)", " ".join(re.findall(r"\bafter[^,]*", job.get("depend", ""))))
    outcome = exit_code = reason = None
    if state == "M" and job.get("substate") == _FINISHED:
        phase, outcome, reason = Phase.ENDED, Outcome.LOST, "it was moved to another server, and has ended there"
    elif phase is Phase.ENDED and identity["index"] and not hosts:
        # The status is the array's. It says nothing of this task, which may even have succeeded.
        outcome, reason = Outcome.LOST, "PBS has not kept how this task ended"
    elif phase is Phase.ENDED and tag and job.get("Exit_status") == _NO_RECORD:
        outcome, reason = Outcome.START_FAILURE, "it could not reach its record"
    elif phase is Phase.ENDED:
        outcome, exit_code, reason = _ending(job)
    elif phase is not Phase.RUNNING and "s" in holds and "too many failed attempts" in (comment or ""):
        phase, outcome, reason = Phase.STUCK, Outcome.START_FAILURE, comment
    elif phase is not Phase.RUNNING and "s" in holds and (missed := gone.intersection(parents)):
        phase, outcome = Phase.STUCK, Outcome.DEPENDENCY_FAILED
        reason = f"it waits for job {min(missed)}, which has left the queue without releasing it"
    elif phase is Phase.HELD or (phase is Phase.QUEUED and holds != "n"):  # The tasks of a held array stay in Q.
        phase, reason = Phase.HELD, pbs_family.why_held(holds, comment, has_parents=bool(parents))
    elif state == "W" and "Execution_Time" in job:
        reason = "it waits for its begin time"
    elif phase is Phase.QUEUED:
        reason = "it waits for its turn in the array" if (comment or "").startswith("Job Array Began") else comment
    memory = megabytes(job.get("Resource_List.mem"))
    expected_start = job.get("Execution_Time" if state == "W" else "estimated.start_time")
    return Row(
        number=identity["number"],
        indices=(whole_number(identity["index"]),),
        server=identity["server"] or "",
        tag=tag,
        phase=phase,
        state=state,
        outcome=outcome,
        exit_code=exit_code,
        reason=reason,
        stranded=phase is Phase.STUCK and outcome is Outcome.DEPENDENCY_FAILED,
        name=job.get("Job_Name"),
        submitted_at=_timestamp(job.get("ctime")),
        started_at=_timestamp(job.get("stime")) if hosts else None,
        ended_at=_timestamp(job.get("obittime")) if hosts and phase is Phase.ENDED else None,
        nodes=hosts,
        time_reserved=parse_clock_time(job.get("Resource_List.walltime")),
        memory=memory and math.ceil(memory / (whole_number(job.get("Resource_List.nodect")) or 1)),
        queue_name=job.get("queue"),
        expected_start=_timestamp(expected_start) if phase is Phase.QUEUED else None,
    )


def _ending(job: Mapping[str, str]) -> tuple[Outcome, int | None, str | None]:
    """Return the outcome, the exit code and the reason. The substate for a success is also that of a job never run."""
    status = whole_number(job.get("Exit_status"))
    exit_code = status - 128 if status and status > 256 else status  # PBS adds 256 to a signal, where bash adds 128.
    if job.get("substate") == _DELETED:
        return Outcome.CANCELLED, exit_code if exit_code and exit_code > 0 else None, None
    if status is None:
        if "after" in job.get("depend", "") and "stime" not in job:
            return Outcome.DEPENDENCY_FAILED, None, f"PBS deleted it for its dependency {job['depend'][:200]}"
        return Outcome.LOST, None, "PBS gives no exit status"
    if status < 0:
        outcome, reason = _NEGATIVE_STATUSES.get(status, (Outcome.FAILED, "it was aborted"))
        return outcome, None, f"{reason} (Exit_status {status})"
    return Outcome.FAILED if status else Outcome.SUCCEEDED, exit_code, None


def _timestamp(text: str | None) -> int | None:
    """Read a time such as `Fri Dec 25 11:02:58 2026`."""
    return parse_utc_time((text or "").partition(" ")[2])


def _to_confirm(queries: Sequence[HistoryQuery]) -> list[list[str]]:
    """Return the ids to ask for, in chunks. qstat connects anew for each id, so tasks are asked for by their array."""
    return list(in_chunks((format_id(_whole(query.job)) for query in queries if not query.log_only), 1000))


# qstat: Unknown Job Id 7[3].head
# qstat: 6.head Job has finished, use -x or -H to obtain historical job information
def _absent_in(errors: str) -> set[str]:
    """Return the ids, less their server, of which qstat says that they are not in the queue."""
    return set(re.findall(r"^qstat: (?:Unknown Job Id |(?=\S+ Job has finished))([\d\[\]]+)", errors, re.MULTILINE))


def _parse_confirmation(reply: Reply, jobs: Sequence[JobId]) -> Answer:
    """A listing has no closing line, so a job is absent only if qstat says so by its id, or its array lacks it."""
    answer = _parse_jobs(reply)
    shown = {JobId(row.number, index) for row in answer.rows for index in row.indices}
    absent = _absent_in(reply.stderr)
    ranges = {number: set(parse_indices(text)) for number, text in _ARRAY.findall(reply.stdout)}
    unanswered = frozenset(
        job.number
        for job in jobs
        if job not in shown
        and format_id(JobId(job.number, _whole(job).index)) not in absent
        and job.index in ranges.get(job.number, [job.index])
    )
    return answer if answer.flaw or not unanswered else Answer(answer.rows, reply.unusable("qstat"), unanswered)


# Cancelling.

# cr_plan_cancel reads ids, and prints what to delete. PBS strands whatever awaits a job that is deleted in the queue.
# So if a job of ours is to start after it in any case, an array is deleted by its tasks. Another job is printed with
# its folder: if that shows it to be withdrawn, it stays, and exits as soon as it starts. Its flag in `missed` then has
# every status check read its record. Jobs await earlier ones, so the last is looked at first.
_CANCEL = r"""
cr_plan_cancel() {
    { sed 's/^/Cancel: /'; printf '%s\n' "$cr_jobs"; } | awk '
        function number(id) { sub(/[^0-9].*/, "", id); return id }
        /^Cancel: / { cancelled[number($2)] = $2 }
        /^Job Id: / { id[++last] = $3 }
        /^    / { value[last, $1] = $3 }
        END {
            for (at = last; at; at--) {
                job = number(id[at])
                range = value[at, "array_indices_submitted"]
                folder = value[at, "Submit_arguments"]
                is_ours = sub(/\/job\.sh$/, "", folder)
                if (job in cancelled) {
                    delete cancelled[job]
                    may_stay = (job in awaited) && is_ours && !range && value[at, "job_state"] ~ /[QHW]/
                    if ((job in awaited) && range) sub(/\[\]/, "[" range "]", id[at])
                    print id[at], (may_stay ? folder : "")
                    if (!may_stay) continue
                }
                if (is_ours && match(value[at, "depend"], /afterany:[^,]*/)) {
                    count = split(substr(value[at, "depend"], RSTART, RLENGTH), parents, ":")
                    while (count > 1) awaited[number(parents[count--])] = 1
                }
            }
            for (job in cancelled) print cancelled[job]
        }'
}
cr_cancel_jobs() {
    local cr_id cr_folder cr_jobs cr_ids=''
    cr_jobs=$(cr_qstat -u "$(id -un)" </dev/null) || { cr_failed=1; return; }
    while read -r cr_id cr_folder; do
        if [[ $cr_id == *\[[0-9]* ]]; then
            cr_cancel_tasks "$cr_id"
        elif ! [[ $cr_folder && -L $cr_folder/0.events ]] || ! qrls -h u "$cr_id" </dev/null; then
            cr_ids+=$cr_id$'\n'
        else
            mkdir -p -m 700 "${cr_folder%/jobs/*}/missed" && true >>"${cr_folder%/jobs/*}/missed/${cr_folder##*/}"
        fi
    done <<<"$(printf '%s\n' "$@" | cr_plan_cancel)"
    [[ -z $cr_ids ]] || xargs qdel <<<"$cr_ids" || cr_failed=1
}
cr_cancel_tasks() {
    printf '%s\n' "$@" | xargs -n 1 qdel || cr_failed=1
}
cr_failed=0
"""


def _cancel_command(jobs: Sequence[JobId]) -> str:
    """Each range of tasks gets a qdel of its own.

    OpenPBS 23.06 passes over all but two of an array's ranges, and crashes on a range that stands beside another job.
    """
    others = []
    tasks = collections.defaultdict(set)
    for job in jobs:
        if job.index is None or job.index == WHOLE:
            others.append(format_id(job))
        else:
            tasks[job.number, job.server].add(job.index)
    lines = [f"cr_cancel_jobs {join(others)}"] if others else []
    for (number, server), indices in tasks.items():
        lines.append(f"cr_cancel_tasks {join(f'{number}[{span}]{server}' for span in _ranges(indices))}")
    return "\n".join([_QSTAT + _CANCEL, *lines, "((!cr_failed))"])


def _ranges(indices: Collection[int]) -> Iterator[str]:
    """Return the runs of consecutive indices, such as `0-3` and `7`."""
    firsts = sorted(index for index in indices if index - 1 not in indices)
    lasts = sorted(index for index in indices if index + 1 not in indices)
    return (f"{first}-{last}" if first < last else str(first) for first, last in zip(firsts, lasts, strict=True))


# Queues.


# n1[0]
#      state = free
#      resources_available.host = n1
#      resources_available.ncpus = 16
def _nodes_of(name: str, queue: Mapping[str, str], vnodes: Sequence[Mapping[str, str]]) -> list[Node] | None:
    """A queue has the vnodes that name it, or else those that name none. Sites also tie them by a resource."""
    if queue.get("queue_type") != "Execution":
        return None
    needed = {
        key.replace("default_chunk.", "resources_available."): value
        for key, value in queue.items()
        if key.startswith("default_chunk.") and not value[:1].isdigit()
    }
    own = [vnode for vnode in vnodes if vnode.get("queue") == name] or [each for each in vnodes if "queue" not in each]
    by_host = collections.defaultdict(list)
    for vnode in own:
        if all(value in vnode.get(key, "").split(",") for key, value in needed.items()):
            by_host[vnode.get("resources_available.host")].append(vnode)
    return [_host(parts) for parts in by_host.values()] or None


def _host(vnodes: Sequence[Mapping[str, str]]) -> Node:
    def total(key: str, state: str | None = None) -> int:
        return sum(whole_number(vnode.get(key)) or 0 for vnode in vnodes if state in (None, vnode["state"]))

    return Node(
        properties=frozenset(),
        cpus=total("resources_available.ncpus"),
        idle_cpus=max(total("resources_available.ncpus", "free") - total("resources_assigned.ncpus", "free"), 0),
        gpus=total("resources_available.ngpus"),
        memory=sum(megabytes(vnode.get("resources_available.mem")) or 0 for vnode in vnodes),
    )


def _parse_vnodes(pbsnodes: Reply) -> list[dict[str, str]]:
    """Return none unless the answer is whole."""
    *blocks, rest = pbsnodes.stdout.split("\n\n")
    vnodes = [settings_in(block) for block in blocks]
    return vnodes if not pbsnodes.exit_code and not rest and all("state" in vnode for vnode in vnodes) else []


def _parse_server(qstat: Reply) -> tuple[str, dict[str, str]] | None:
    """Return the server's name and its settings, if the answer is whole."""
    name = re.match(r"Server: (\S+)\n", qstat.stdout)
    is_whole = name and not qstat.exit_code and qstat.stdout.endswith("\n\n")
    return (name[1], settings_in(qstat.stdout.replace("\n\t", ""))) if name and is_whole else None


class Pbs(QsubDialect):
    """PBS Professional and OpenPBS, but not Torque, whose commands have the same names."""

    name = "pbs"
    title = "PBS"
    least_version = "18"
    id_pattern = pbs_family.ID_PATTERN
    id_example = "22.head or 22[3].head"
    accepted = pbs_family.ACCEPTED
    failures = (
        (SubmitFailure.QUEUE_FULL, r"Maximum number of jobs|would exceed .*limit|exceeds server or queue size limit"),
        (SubmitFailure.TRANSIENT, rf"cannot connect to server|{_PARENT_ENDED}"),
        (SubmitFailure.UNKNOWN, r"End of File|timed? ?out|Premature end|Protocol failure|Communication failure"),
    )
    own_limits = r"per-user limit|for user |user \S+ limit"
    syntax = _SYNTAX
    index_outside_arrays = _ARRAY_INDEX
    unsafe_in_paths = rf"{pbs_family.UNSAFE_IN_PATHS}\x01-\x1f\x7f-\U0010ffff"
    harmless_cancel_errors = r"Unknown Job Id|Job has finished|invalid for (state of job|finished array subjob)"
    signal_program = "qsig -s SIG{}"
    harmless_control_errors = harmless_cancel_errors
    holds_tasks = False
    waits_for_whole_arrays = True
    identity = """
cr_native=${PBS_JOBID/\\[*\\]/} cr_task=0 CERULEAN_JOB_ID=$PBS_JOBID
[[ $cr_native == "$PBS_JOBID" ]] || cr_task=$PBS_ARRAY_INDEX
"""
    environment = PbsEnvironment(
        "pbs",
        marker="PBS_JOBID",
        submit_directory="PBS_O_WORKDIR",
        job_variables=f"{pbs_family.JOB_VARIABLES} {_THREADS}",
        safe_to_log="PBS_QUEUE PBS_JOBNAME NCPUS",
    )
    hooks = _HOOKS

    read_options = staticmethod(_read_options)
    read_script = staticmethod(_read_script)
    format_id = staticmethod(format_id)
    cancel_command = staticmethod(_cancel_command)
    submit_command = staticmethod(_submit_command)

    def unsupported(self) -> dict[str, str]:
        return {
            "exclude_nodes": "name the hosts that will do in include_nodes",
            "gpu_type": "ask for the site's resource, as in -l select=1:ngpus=1:gpu_model=a100, in " + FIELD,
            **dict.fromkeys(("requeue_on", "max_requeues"), "only its operators may requeue a job"),
        }

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        _select_and_place(spec.resources, resources_in(_parse(spec.resources.options)))

    def fields_in_options(self, resources: ResourceSpec) -> Collection[str]:
        options = _parse(resources.options)
        pasted = resources_in(options)
        names = {*pasted, *last_values(options), *re.findall(r"(\w+)=", pasted.get("select", ""))}
        return [field for field, own in _OPTIONS_BY_FIELD.items() if names & own]

    def time_limit(self, resources: ResourceSpec) -> int | None:
        return resources.time_reserved or parse_clock_time(resources_in(_parse(resources.options)).get("walltime"))

    def queue_name(self, resources: ResourceSpec) -> str | None:
        return resources.queue_name or last_values(_parse(resources.options)).get("-q")

    def file_in_folder(self, folder: str, stream: str, name: str | None) -> str:
        return _file_in_folder(folder, stream)

    def array_log(self, folder: str, rerunnable: bool) -> str:
        return f"{folder}/log-{Placeholder.INDEX.mark()}"

    def probe_commands(self) -> list[str]:
        return [qsub_family.VERSION_COMMAND, "qstat -B -f", "id -un"]

    def parse_probe(self, replies: Sequence[Reply]) -> ProbeResult:
        about, qstat, user = replies
        version = self.read_version(about)
        if not (server := _parse_server(qstat)):
            raise qstat.unusable("qstat")
        name, settings = server
        largest_array = whole_number(settings.get("max_array_size", "10000"))
        return ProbeResult(name, version, largest_array or 1, user=user.stdout.strip())

    def list_command(self) -> str:
        return _QSTAT + _LIST

    def parse_listing(self, reply: Reply) -> Answer:
        answer = _parse_jobs(reply)
        if reply.exit_code or (reply.stderr and not reply.stdout):
            raise reply.unusable("qstat")
        return answer

    def history_commands(self, queries: Sequence[HistoryQuery]) -> list[str]:
        by_id = (f"{_QSTAT}{_BY_ID}cr_by_id {join(ids)}" for ids in _to_confirm(queries))
        return [pbs_family.search_logs(queries, self.log_file), *by_id]

    def parse_history(self, replies: Sequence[Reply], queries: Sequence[HistoryQuery]) -> Answer:
        logs, *confirmations = replies
        answers = []
        for reply, ids in zip(confirmations, map(set, _to_confirm(queries)), strict=True):
            jobs = [query.job for query in queries if not query.log_only and format_id(_whole(query.job)) in ids]
            answers.append((_parse_confirmation(reply, jobs), [job.number for job in jobs]))
        return merge([*answers, (Answer(list(pbs_family.parse_logs(logs, queries, "F"))), [])])

    def queues_commands(self) -> list[str]:
        return ["qstat -Q -f", "qstat -B -f", "pbsnodes -a -v"]

    def parse_queues(self, replies: Sequence[Reply]) -> list[QueueInfo]:
        queues, server, vnodes = replies[0], _parse_server(replies[1]), _parse_vnodes(replies[2])
        return pbs_family.parse_queues(queues, server and server[1], lambda name, queue: _nodes_of(name, queue, vnodes))

    def hold_command(self, jobs: Sequence[JobId]) -> str:
        return with_each(self.hold_program, dict.fromkeys(format_id(_whole(job)) for job in jobs))

    def release_command(self, jobs: Sequence[JobId]) -> str:
        return with_each(self.release_program, dict.fromkeys(format_id(_whole(job)) for job in jobs))

"""HTCondor on a pool whose nodes cannot see the submit host's files.

HTCondor carries job.sh, the task's line and the inputs to the node. There transfer.sh gives the job a record of its
own, whose events HTCondor carries back with the outputs. The node can claim nothing in the real record, so the job's
requirements keep it from running twice:

- It matches no node until CeruleanMayStart is true. Only the owner gets that, from the submit or from its gate.
- Unless it is rerunnable, it matches no node once one has taken it.

The job is also submitted on hold, as a release has HTCondor look for a node at once. But a hold alone would not do, as
`condor_release` of all a user's jobs lifts it.
"""

import posixpath
import re
from collections.abc import Mapping

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import JobSpec, files
from cerulean_async.schedulers.dialects import FIELD, Submission, render, used_in
from cerulean_async.schedulers.dialects.condor import ads, options, submit, unstarted
from cerulean_async.schedulers.dialects.condor.dialect import Condor
from cerulean_async.terminals import join, quote, shell_file

_UNCONFIRMED_SECONDS = 24 * 3600
# A node may turn a job away before it has even got its ad. That is common, and certainly no run, so it may happen once.
_NOT_TAKEN = f'{unstarted.NEVER_STARTED} || (MY.NumShadowStarts == 1 && MY.VacateReason =?= "Failed to activate claim")'
_WAS_STOPPED = (
    '(LastVacateTime =!= undefined || LastHoldReasonCode =?= 1) && !regexp("^(Error|Failed)", VacateReason ?: "")'
)
_UNSAFE_IN_PATH = re.compile(r"[$\\\x00-\x1f\x7f\udc80-\udcff]|\s$")
_UNSAFE_IN_LIST = re.compile(r"[,\"]|^\s")
_UNSAFE_IN_STREAM = re.compile(";")  # If it is not streamed, HTCondor would cut its path there.
_UNSAFE_IN_STATE_DIRECTORY = re.compile(r"[,;=\"]")
_RESERVED_NAME = re.compile(
    r"\.cerulean|cerulean-(job\.sh|events)|\d+\.cerulean-task|_condor_.*|\.(job|machine|update)\.ad|\.chirp\.config"
)
# The commands that would undo the transfer, each with the only value that it may have.
_FIXED_COMMANDS = {
    "should_transfer_files": "yes",
    "when_to_transfer_output": "on_exit",
    "transfer_executable": "true",
    "preserve_relative_paths": "false",
    "log_xml": "false",
    **dict.fromkeys(("output_destination", "output_directory", "dagman_log", "max_idle", "max_materialize")),
}
# A line such as `+Requirements = true` would beat our own, which keep the promises.
_OWN_ATTRIBUTES = re.compile(
    r"\+(requirements|periodic(hold|remove)|transfer(in|out|exec)\w*|shouldtransferfiles|whentotransferoutput"
    r"|preserverelativepaths|outputdestination|userlogusexml|jobstatus|numshadowstarts|dagmannodes\w+|cerulean\w+)"
)
_UNIVERSES = ("vanilla", "container", "docker")

# Each task gets only its own line, as the lines hold the tasks' variables.
_SPLIT_TASKS = """(umask 077 && LC_ALL=C awk '{ file = (NR - 1) ".cerulean-task"; print > file; close(file) }' tasks)"""
_FUNCTIONS = """
cr_make_file() {
    { [[ -d ${1%/*}/ ]] || mkdir -p "${1%/*}"; [[ -e $1 && ! -f $1 ]] || true >>"$1"; } 2>/dev/null && return
    echo "the file $1, for its output or its errors, cannot be written" >&2
    return 1
}
cr_note_folders() {
    local cr_file=$1.cerulean-task cr_directory=$2 cr_name
    for cr_name in "${@:3}"; do
        [[ ! -d $cr_directory/$cr_name ]] || printf 'cr_folders+=(%q)\\n' "$cr_name" >>"$cr_file" || return
    done
}
"""


class CondorWithTransfer(Condor):
    """HTCondor with `shared_file_system=False`."""

    least_version = "9.4"  # Before that, the time limit would need the periodic hold that forbids a second start.
    transfers_files = True
    identity = f"{Condor.identity}cr_unpack\n"
    hooks = Condor.hooks + shell_file(__package__, "transfer.sh")
    gate = f"{Condor.gate}{shell_file(__package__, 'transfer_gate.sh')}"
    empties_files_on_restart = False  # It does, but job.sh cannot open them in its place.

    def unsupported(self) -> dict[str, str]:
        return super().unsupported() | {
            "requeue_on": "without a shared file system, a further leg would not find the files of the last",
            "signal": "without a shared file system, no request reaches the job",
        }

    def interpret(self, spec: JobSpec) -> JobSpec:
        lines = spec.resources.extra_scheduler_options
        return options.read(lines, transfers_files=True).apply(spec) if lines else spec

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        pasted = options.settings(spec.resources.extra_scheduler_options)
        for command, allowed in _FIXED_COMMANDS.items():
            if command in pasted and pasted[command].lower() != allowed:
                raise InvalidInputError(FIELD, f"{command} cannot be changed without a shared file system")
        if attribute := next(filter(_OWN_ATTRIBUTES.fullmatch, pasted), None):
            problem = "cannot be set without a shared file system; use the submit command of that name, if there is one"
            raise InvalidInputError(FIELD, f"{attribute} {problem}")
        if pasted.get("universe", "vanilla").lower() not in _UNIVERSES:
            raise InvalidInputError(FIELD, f"without a shared file system, the universe is {', '.join(_UNIVERSES)}")
        for field in ("working_directory", "stdin_file", "stdout_file", "stderr_file"):
            _check_characters(getattr(spec, field) or "", field, _UNSAFE_IN_PATH)
        for field in ("stdout_file", "stderr_file", "system_out_file", "system_err_file"):
            if path := getattr(spec, field, None) or getattr(spec.resources, field, None):
                folder = "" if path.startswith(("/", "~/")) else spec.working_directory or ""
                _check_characters(posixpath.join(folder, path), field, _UNSAFE_IN_STREAM)
        _check_inputs(spec)
        for path in spec.output_files:
            _check_not_reserved(path, "output_files")

    def check_path(self, path: str, field: str) -> None:
        super().check_path(path, field)
        if field == "state_directory":  # Its path is in the lists of files too.
            _check_characters(path, field, _UNSAFE_IN_STATE_DIRECTORY)

    def submit_command(self, submission: Submission) -> str:
        assert self._pool
        text = quote(_submit_file(submission, self._pool))
        condor_submit = "_CONDOR_SUBMIT_FACTORY_JOBS_BY_DEFAULT=false cr_bounded condor_submit -terse"
        # A pool that forbids streaming says so. A second job would be harmless, as only the owner can start.
        without_streams = f"{condor_submit} -append stream_output=false -append stream_error=false"
        steps = [
            "chmod u+x job.sh && ln -f job.sh cerulean-job.sh",  # An input may be called job.sh too.
            _SPLIT_TASKS,
            f"{{\n{_prepare_files(submission)}\n}}",
            self._submit_gate() if submission.gated else "true >unconfirmed",
            f"cr_text={text}",
            f'{{ {condor_submit} <<<"$cr_text" || {{ grep -qi stream log && {without_streams} <<<"$cr_text"; }}; }}',
        ]
        return _FUNCTIONS + " &&\n".join(steps)


def _check_characters(path: str, field: str, unsafe: re.Pattern[str]) -> None:
    if character := unsafe.search(path):
        problem = f"without a shared file system, HTCondor cannot use {path[:80]!r}, for its {character[0]!r}"
        raise InvalidInputError(field, problem)


def _check_not_reserved(path: str, field: str) -> None:
    if _RESERVED_NAME.fullmatch(name := path.partition("/")[0]):
        raise InvalidInputError(field, f"the name {name!r} is taken in the job's scratch folder")


def _check_inputs(spec: JobSpec) -> None:
    """Each input arrives at the top of the scratch folder, by its name, and only then moves to its place."""
    inputs = files.outermost(spec.transferred_inputs)
    tops = {path.partition("/")[0]: path for path in inputs if not files.is_outside(path)}
    names: dict[str, str] = {}
    for path in inputs:
        field, name = "input_files" if path in spec.input_files else "stdin_file", posixpath.basename(path)
        _check_characters(path, field, _UNSAFE_IN_PATH)
        _check_characters(path, field, _UNSAFE_IN_LIST)
        if name in ("", "..") or path == "~":
            raise InvalidInputError(field, f"{path!r} has no name of its own; name the files or folders in it")
        _check_not_reserved(name, field)
        _check_not_reserved(files.place_in_scratch(path), field)
        if other := names.get(name) or (files.is_outside(path) and tops.get(name)):
            problem = f"{other!r} and {path!r} would share the name {name!r} in the job's scratch folder"
            raise InvalidInputError(field, f"{problem}; rename one, or name the folder that holds it")
        names[name] = path


def _prepare_files(submission: Submission) -> str:
    """Return bash that makes the files of the streams, and notes the folders that the outputs expect.

    HTCondor would not say which file it cannot open. It empties them itself, as the job starts. The folders are made on
    the node, so that a command finds those that it would find with shared files.
    """
    streams = [submission.stdout, submission.stderr]
    streams += [path for task in submission.tasks for path in (task.stdout, task.stderr)]
    wanted = dict.fromkeys(path for path in streams if path != f"{submission.folder}/log" and not used_in(path))
    lines = [f"cr_make_file {quote(path)} || exit" for path in wanted]
    for number, task in enumerate(submission.tasks):
        folders = {folder for path in task.outputs for folder in (path, *files.folders_above(path))} - {"."}
        if folders:
            lines.append(f"cr_note_folders {join([str(number), task.directory, *sorted(folders)])} || exit")
    return "\n".join([*lines, "true"])


def _submit_file(submission: Submission, pool: submit.CondorPool) -> str:
    wanted, folder = submission.resources, submission.folder
    pasted = options.settings(wanted.extra_scheduler_options)
    settings = submit.settings(submission, pool)
    is_held = wanted.hold or options.is_true(pasted.get("hold"))
    remaps = [pasted.get("transfer_output_remaps", "").strip('"'), f"cerulean-events = {folder}/$(Process).events"]

    def extend(name: str, operator: str, clause: str) -> None:
        earlier = settings.get(name) or pasted.get(name)
        settings[name] = f"({earlier}) {operator} ({clause})" if earlier else clause

    extend("requirements", "&&", "MY.CeruleanMayStart =?= true")
    if not submission.gated:  # This clears away a job whose submit was given up.
        extend("periodic_remove", "||", f"!CeruleanMayStart && time() - QDate > {_UNCONFIRMED_SECONDS}")
    if not wanted.rerunnable:
        interrupted = f"JobStatus == 1 && !({_NOT_TAKEN})"
        cause = f'ifThenElse({_WAS_STOPPED}, "{ads.EVICTED}", "{ads.DISCONNECTED}")'
        cause = f'strcat({cause}, ifThenElse(size(VacateReason ?: "") > 0, strcat(": ", VacateReason), ""))'
        other_cause = pasted.get("periodic_hold_reason", "undefined")
        extend("requirements", "&&", _NOT_TAKEN)
        extend("periodic_hold", "||", interrupted)
        settings["periodic_hold_reason"] = f"ifThenElse({interrupted}, {cause}, {other_cause})"
    settings |= {
        "executable": f"{folder}/cerulean-job.sh",
        "log": f"{folder}/userlog",
        # HTCondor adds each ending to this second log, which tells waiters and gates to look.
        "dagman_log": f"{posixpath.dirname(posixpath.dirname(folder))}/journal",
        "MY.DAGManNodesMask": '"5,9,12"',
        # Otherwise the log does not give the node of a job that was killed.
        "job_ad_information_attrs": ", ".join(filter(None, [pasted.get("job_ad_information_attrs"), "RemoteHost"])),
        "hold": "true",
        "MY.HoldReason": None if is_held else '"its submit has not finished; if this lasts, repeat it with its key"',
        "MY.CeruleanHeld": "true" if is_held else None,
        "MY.CeruleanMayStart": "false",
        "should_transfer_files": "YES",
        "transfer_executable": "true",  # Otherwise an absolute path counts as one in the job's container.
        "skip_filechecks": "true",  # A parent may yet make the inputs.
        "initialdir": "$(cerulean_directory)",
        "output": "$(cerulean_stdout)",
        "error": "$(cerulean_stderr)",
        "stream_output": pasted.get("stream_output", "true"),
        "stream_error": pasted.get("stream_error", "true"),
        **_lists(pasted),
        "transfer_output_remaps": f'"{"; ".join(filter(None, remaps))}"',
    }
    return submit.text(submission, settings, *_queue_statement(submission))


def _lists(pasted: Mapping[str, str]) -> dict[str, str]:
    """Return the lists of files, with the pasted ones first. A closing slash means all that is in a folder."""
    ours = {
        "transfer_input_files": "$(cerulean_inputs)",
        "transfer_output_files": ".cerulean/out/, .cerulean/cerulean-events",
    }
    return {name: ", ".join(filter(None, [pasted.get(name, "").strip('"'), ours[name]])) for name in ours}


def _queue_statement(submission: Submission) -> tuple[list[str], str]:
    """Return macros, and what follows `queue`: a row for each task. `check` has refused what would not stay text.

    Commas and spaces part the values of a row, but for its last. So a value that has one goes into a macro. Only those
    do, as condor_submit takes quadratic time over macros.
    """
    macros: dict[str, str] = {}

    def word(value: str) -> str:
        return f"$({macros.setdefault(value, f'cerulean_{len(macros)}')})" if re.search(r"[,\s]", value) else value

    rows = []
    for task in submission.tasks:
        stdout, stderr = (render(path, submit.MACROS) for path in (task.stdout, task.stderr))
        paths = map(word, [task.directory, stdout, "/dev/null" if stderr == stdout else stderr])
        inputs = ("./" if path == "." else path for path in task.inputs)
        rows.append(", ".join([*paths, f"{submission.folder}/$(Process).cerulean-task", *inputs]))
    variables = "cerulean_directory, cerulean_stdout, cerulean_stderr, cerulean_inputs"
    return [f"{name} = {value}" for value, name in macros.items()], "\n".join([f"{variables} from (", *rows, ")"])

"""The bash command of a map's jobs."""

from cerulean_async.functions.node.worker import FINISHED

QUIT_EARLY = 88
"""The exit code of a job whose worker exited with 0 before it had finished."""
WORKER_FILES = ("worker.zip", "function", "items")
"""What a worker reads in the map's folder."""
RESULTS_VARIABLE, RESULTS_DESCRIPTOR = "CERULEAN_RESULTS_FD", 57
"""boot.py writes to the descriptor that this variable names, if it is set."""


def worker_command(python: str) -> str:
    """Bash code that runs worker.zip with the job's arguments. `$1` is the map's folder, and `$2` the chunk's name.

    It makes the result file first, so a file that is missing afterwards is known to be late. If the file has content,
    it stops: the chunk has run before, in a job whose id was never stored and whose record has been pruned.

    Do not reword the code. A keyed map stores it, and two callers share their jobs only if they store the same text.
    """
    return (
        '_work() { local code=0; [[ -s $1/$2.out ]] && return 1; true >>"$1/$2.out"\n'
        f'{python} "$1/worker.zip" "$@" || code=$?\n'
        f"return $((code == {FINISHED} ? 0 : code ? code : {QUIT_EARLY})); }}; _work"
    )


def streaming_setup(setup: str) -> str:
    """The setup for `streaming_command`. It keeps the job's output for results, and sends all else to its log."""
    return f"_scratch=$PWD; exec {RESULTS_DESCRIPTOR}>&1 >&2\n{setup}"


def streaming_command(python: str) -> str:
    """Like `worker_command`, for a node that has the map's files only as `input_files`.

    The results go to the job's own output, which is their file. So they come back as they are made, and those of a job
    that is killed are not lost with its scratch folder. Do not reword this code either.
    """
    return (
        "_work() { local code=0; exec >&2\n"
        f'{RESULTS_VARIABLE}={RESULTS_DESCRIPTOR} {python} "$_scratch/worker.zip" "$_scratch" "${{@:2}}" || code=$?\n'
        f"return $((code == {FINISHED} ? 0 : code ? code : {QUIT_EARLY})); }}; _work"
    )


def is_streaming(command: str) -> bool:
    """Whether `streaming_command` made it. A keyed map may have stored either."""
    return command.startswith("_work() { local code=0; exec >&2")

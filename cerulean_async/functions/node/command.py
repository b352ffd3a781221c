"""The bash command of a map's jobs."""

from cerulean_async.functions.node.worker import FINISHED

QUIT_EARLY = 88
"""The exit code of a job whose worker exited with 0 before it had finished."""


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

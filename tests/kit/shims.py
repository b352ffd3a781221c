"""Wrappers round scheduler commands, put first on PATH through `prefix`. They can be changed while clients run."""

import os
import shlex
from pathlib import Path

from tests.kit.waiting import until

SUBMIT = {"slurm": "sbatch", "condor": "condor_submit", "gridengine": "qsub", "torque": "qsub", "pbs": "qsub"}
CANCEL = {"slurm": "scancel", "condor": "condor_rm", "gridengine": "qdel", "torque": "qdel", "pbs": "qdel"}
LISTING = {"direct": "ps", "slurm": "squeue", "condor": "condor_q"} | dict.fromkeys(
    ("gridengine", "torque", "pbs"), "qstat"
)
HISTORY = {"slurm": "sacct", "condor": "condor_history", "gridengine": "awk"}

_WRAPPER = """#!/bin/bash
here={folder} name={name}
PATH=${{PATH//"$here:"/}}
real() {{ command "$name" "$@"; }}
echo >>"$here/$name.calls"
. "$here/$name.behaviour"
"""


class Shims:
    """Each method replaces what a command does. With `times`, the command is itself again after so many calls."""

    def __init__(self, cluster):
        self._cluster = cluster
        self.folder = Path(cluster.folder, "shims")
        self.folder.mkdir()
        self.folder.chmod(0o777)
        self.prefix = f"{cluster.options['prefix']} PATH={self.folder}:$PATH;"
        self._changes = 0

    def connect(self, **settings):
        """A scheduler that goes through the shims."""
        return self._cluster.connect(prefix=self.prefix, **settings)

    def replace(self, name, script, *, times=None):
        """`script` is bash, in which `real "$@"` runs the real command, and `$here` is a folder that it can write."""
        if times is not None:
            self._changes += 1
            tickets = " ".join(f"{self._changes}.{ticket}" for ticket in range(times))
            script = (
                f'for ticket in {tickets}; do\nmkdir "$here/ticket.$ticket" 2>/dev/null || continue\n'
                f'{script}\nexit\ndone\nreal "$@"'
            )
        self._publish(f"{name}.behaviour", f"{script}\n")
        if not (self.folder / name).exists():
            self._publish(name, _WRAPPER.format(folder=self.folder, name=name))

    def restore(self, *names):
        """Let these commands be themselves, and only count their calls."""
        for name in names:
            self.replace(name, 'real "$@"')

    def calls(self, name):
        return self._lines(f"{name}.calls")

    async def more_calls(self, name, count):
        enough = self.calls(name) + count
        await until(lambda: self.calls(name), lambda calls: calls >= enough)

    def fail(self, name, words="it is out of order", *, code=1, times=None):
        self.replace(name, f"echo {shlex.quote(words)} >&2; exit {code}", times=times)

    def succeed_but_fail(self, name, words, *, code=1, times=None):
        """The real command runs, and its answer is hidden."""
        self.replace(name, f'real "$@" >/dev/null; echo {shlex.quote(words)} >&2; exit {code}', times=times)

    def empty(self, name, *, times=None):
        self.replace(name, "exit 0", times=times)

    def half(self, name, *, times=None):
        """The answer stops in the middle of a line, and the exit code does not show it."""
        cut = 'answer=$(real "$@"); answer=${answer:0:${#answer}/2}; printf %s "${answer%?}"'
        self.replace(name, cut, times=times)

    def block(self, name, *, after=False, times=None):
        """Stop until `release`, before the real command runs or `after` it has."""
        (self.folder / f"{name}.released").unlink(missing_ok=True)
        hold = 'echo >>"$here/$name.blocked"; while [[ -d $here && ! -e $here/$name.released ]]; do sleep 0.1; done'
        run = 'answer=$(real "$@"); code=$?'
        steps = [run, hold] if after else [hold, "[[ -d $here ]] || exit 1", run]
        self.replace(name, "\n".join([*steps, 'echo "$answer"; exit $code']), times=times)

    async def blocked(self, name, count=1):
        await until(lambda: self._lines(f"{name}.blocked"), lambda calls: calls >= count)

    def release(self, name):
        (self.folder / f"{name}.released").touch()

    def _lines(self, name):
        path = self.folder / name
        return path.stat().st_size if path.exists() else 0

    def _publish(self, name, text):
        draft = self.folder / "draft"
        draft.write_text(text)
        draft.chmod(0o755)
        draft.replace(self.folder / name)


def local_tools(cluster, monkeypatch):
    """Shims for the tools of a local terminal that has yet to start a shell. They also hold where no prefix does."""
    shims = Shims(cluster)
    monkeypatch.setenv("PATH", str(shims.folder), prepend=os.pathsep)
    return shims

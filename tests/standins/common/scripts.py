"""What both qsubs do with a script and with their own environment."""

import os
import shlex

from .server import Refusal

_INHERITED = ("HOME", "LOGNAME", "PATH", "MAIL", "SHELL", "TZ", "LANG")


def directives(script, prefix):
    """Yield the words of each directive ahead of the first command."""
    lines = iter(os.fsdecode(script).split("\n"))
    for line in map(str.lstrip, lines):
        if line and not line.startswith("#"):
            return
        if prefix and line.startswith(prefix):
            while line.endswith("\\"):
                line = line[:-1] + next(lines, "")
            try:
                yield shlex.split(line[len(prefix) :])
            except ValueError:
                raise Refusal(1, "qsub: unmatched \0\n") from None


def inherited_variables():
    return {f"PBS_O_{key}": os.environ[key] for key in _INHERITED if key in os.environ}


def seconds_in(time):
    return sum(int(n) * unit for n, unit in zip(time.split(":")[::-1], (1, 60, 3600, 86400), strict=False))


def clock_time(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def keep_script(path, script):
    with open(path, "wb") as file:
        os.fchmod(file.fileno(), 0o700)
        file.write(script)

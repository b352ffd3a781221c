"""Bash code as callers write it."""

import os
import re
import shlex

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks

_QUOTED_OR_COMMENT = re.compile(
    r"""\\.|\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|(?P<comment>(?<![^\s;&|])\#[^\n]*)""", re.DOTALL
)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*['"\\]?(\w+)""")


def code(value: object, field: str) -> str:
    """Text with the line ends of Windows mended: bash would take each CR for a part of the line's last word."""
    return checks.text(value, field).replace("\r\n", "\n")


def shell_command(value: object, field: str) -> str:
    """Code as it stands, or a path as one word."""
    if not isinstance(value, os.PathLike):
        return code(checks.filled(value, field), field).strip()
    program = checks.path(value, field)
    if program.startswith("~/"):
        return "~/" + shlex.quote(program[2:])
    return shlex.quote(program if "/" in program else f"./{program}")  # pathlib drops the "./".


def check_takes_arguments(command: str, field: str) -> None:
    """Refuse a command after which arguments would be dropped, changed, or run as a command of their own."""
    last = _QUOTED_OR_COMMENT.sub(lambda match: "\0" if match["comment"] else "_", command)[-1]
    if last == "\0":
        ending = "a comment"
    elif last in ";&|\\":
        ending = f'"{last}"'
    elif "\n" in command and command.rpartition("\n")[2].strip() in _HERE_DOCUMENT.findall(command):
        ending = "a here-document"
    else:
        return
    raise InvalidInputError(field, f"ends in {ending}, so arguments cannot be appended; end it with what takes them")

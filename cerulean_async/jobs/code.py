"""Checks on the values that are bash code, and not data: `command`, `setup`, `prefix` and the like."""

import os
import re
import shlex

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks

_QUOTED_OR_COMMENT = re.compile(
    r"""
      \\.                                  # An escaped character.
    | \$'(?:\\.|[^'\\])*'                  # A string in $'...'.
    | '[^']*'                              # A string in single quotes.
    | "(?:\\.|[^"\\])*"                    # A string in double quotes.
    | (?P<comment>(?<![^\s;&|])\#[^\n]*)   # A comment, which can begin only where a word could.
    """,
    re.DOTALL | re.VERBOSE,
)
_HERE_DOCUMENT_DELIMITER = re.compile(r"""(?<!<)<<-?[ \t]*['"\\]?(\w+)""")


def code(value: object, field: str) -> str:
    """Accept text, and change its CRLF line ends to LF. Bash would take each CR for a part of the line's last word."""
    return checks.text(value, field).replace("\r\n", "\n")


def shell_command(value: object, field: str) -> str:
    """Accept a string, which is code, or a path object, which names a program and is quoted as one word."""
    if not isinstance(value, os.PathLike):
        return code(checks.filled(value, field), field).strip()
    program = checks.path(value, field)
    if program.startswith("~/"):
        return "~/" + shlex.quote(program[2:])
    # pathlib drops a leading "./", without which bash would look for the program on PATH.
    return shlex.quote(program if "/" in program else f"./{program}")


def check_takes_arguments(command: str, field: str) -> None:
    """Refuse a command after which arguments would be dropped, changed, or run as a command of their own."""
    # Each quoted part becomes a plain character, and each comment a NUL, which no command can hold.
    last = _QUOTED_OR_COMMENT.sub(lambda match: "\0" if match["comment"] else "_", command)[-1]
    if last == "\0":
        ending = "a comment"
    elif last in ";&|\\":
        ending = f'"{last}"'
    elif "\n" in command and command.rpartition("\n")[2].strip() in _HERE_DOCUMENT_DELIMITER.findall(command):
        ending = "a here-document"
    else:
        return
    raise InvalidInputError(field, f"ends in {ending}, so arguments cannot be appended; end it with what takes them")

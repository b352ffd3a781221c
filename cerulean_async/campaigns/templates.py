"""Fill `{{param}}` into paths and shell text, where it stays data.

A value is never pasted into shell text. It is assigned, quoted, to a variable, and the
placeholder becomes a reference to that variable, spelt to suit the quotes around it.
"""

import functools
import re
from collections.abc import Callable

import attrs

from cerulean_async.campaigns.values import Params, as_text
from cerulean_async.terminals.quoting import quote

_PLACEHOLDER = re.compile(r"""\{\{\s*(?:(["'])\{\{\1|([^{}]*?))\s*\}\}""")
_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:[^\s;&|<>()'"]|'[^']*'|"[^"]*")+)""")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")
_MISREAD_AS_OCTAL = re.compile(r"[-+]?0+([89]|[1-9][0-9]+)")
_HOLE = "\0"
_CONDITION = re.compile(r"\[\[\s.*?[\s)]\]\]", re.S)
_OPERAND = rf"""[-+*/%#\w"'{_HOLE}]*"""
_COMPARISON = re.compile(rf"{_OPERAND}\s+-(?:eq|ne|lt|le|gt|ge)\s+{_OPERAND}")


def placeholders(template: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(template) if not match[1]]


def fill(template: str, params: Params, escape: Callable[[str], str] = str) -> str:
    """Return a path or other plain text with its placeholders replaced."""
    return _PLACEHOLDER.sub(lambda m: "{{" if m[1] else escape(as_text(params[m[2]])), template)


@attrs.frozen
class ShellTemplate:
    code: str
    variables: dict[str, str]  # by parameter name
    in_arithmetic: frozenset[str]
    without_base: frozenset[str]  # Those of them that start a number, unlike 10#{{name}}.

    def check(self, params: Params) -> None:
        # Bash evaluates the *contents* of a variable in arithmetic, commands included.
        for name in self.in_arithmetic:
            if not _WHOLE_NUMBER.fullmatch(text := as_text(params[name])):
                raise ValueError(f"does arithmetic on {{{{{name}}}}}, but {text!r} is no whole number")
            if name in self.without_base and _MISREAD_AS_OCTAL.fullmatch(text):
                raise ValueError(f"does arithmetic on {text!r}, which bash takes for octal; write 10#{{{{{name}}}}}")

    def render(self, params: Params) -> str:
        self.check(params)
        lines = [f"{var}={quote(as_text(params[name]))}" for name, var in self.variables.items()]
        return "\n".join([*lines, self.code])


@functools.lru_cache(maxsize=256)
def shell_template(template: str) -> ShellTemplate:
    names = placeholders(template)
    variables = {name: f"cerulean_param_{i}" for i, name in enumerate(dict.fromkeys(names), 1)}
    text = _PLACEHOLDER.sub(lambda match: "{{" if match[1] else _HOLE, template)
    pieces = text.split(_HOLE)
    code, in_arithmetic, without_base = [], set(), set()
    for name, before, context, compared in zip(names, pieces, _Scanner(text).contexts(), _compared(text), strict=False):
        if context == "literal":
            raise ValueError(
                f"{{{{{name}}}}} cannot be filled in a here-document whose delimiter is quoted; "
                "pass it as an argument, or unquote the delimiter"
            )
        if context == "arithmetic" or (compared and context != "comment"):
            in_arithmetic.add(name)
            if not re.search(r"""[#0-9]["']?\Z""", before):
                without_base.add(name)
        code += [_detach(before, context), _REFERENCES[context] % variables[name]]
    return ShellTemplate("".join([*code, pieces[-1]]), variables, frozenset(in_arithmetic), frozenset(without_base))


def _compared(text: str) -> list[bool]:
    """Whether each placeholder is an operand as in `[[ a -lt b ]]`, which is arithmetic even within quotes."""
    spans = [
        range(*comparison.span())
        for condition in _CONDITION.finditer(text)
        for comparison in _COMPARISON.finditer(text, *condition.span())
    ]
    return [any(hole.start() in span for span in spans) for hole in re.finditer(_HOLE, text)]


_REFERENCES = {
    "bare": '"${%s}"',
    "double": "${%s}",
    "pattern": "${%s}",
    "arithmetic": "${%s}",
    "single": "'\"${%s}\"'",
    "ansi": "'\"${%s}\"$'",
    "comment": '"${%s}"',  # It may be none, as in ${a:- #}.
}


def _detach(before: str, context: str) -> str:
    """Keep a `$` or backslash just before a placeholder from acting on the reference."""
    stem = before.removesuffix("$")
    escaped = (len(stem) - len(stem.rstrip("\\"))) % 2 == 1
    if context == "single":
        return before
    if stem == before:
        return before + "\\" if escaped else before
    return before if escaped or context == "ansi" else stem + "\\$"


class _Scanner:
    """Follows bash's quoting far enough to tell what surrounds each placeholder."""

    # For each context: what opens another within it, and what closes that one.
    _EXPANSIONS = (
        ("$((", "arithmetic", "))"),
        ("$[", "arithmetic", "]"),
        ("$(", "bare", ")"),
        ("`", "bare", "`"),
    )
    _OPENERS = {  # noqa: RUF012
        "bare": (
            *_EXPANSIONS,
            ("((", "arithmetic", "))"),
            ("(", "bare", ")"),
            ("$'", "ansi", "'"),
            ("'", "single", "'"),
            ('"', "double", '"'),
        ),
        "double": _EXPANSIONS,
        "pattern": (*_EXPANSIONS, ("${", "pattern", "}"), ("'", "single", "'"), ('"', "double", '"')),
        "arithmetic": (*_EXPANSIONS, ("(", "arithmetic", ")"), ("[", "arithmetic", "]")),
    }
    # A subscript or an offset, as in ${list[i]} and ${text:i:n}, is arithmetic too.
    _INDEX = re.compile(r"\$\{[#!]?[\w@*]+(?:\[[\w@*]+\](?=:[^-=?+]))?(\[|:(?![-=?+]))")
    # Quotes start afresh in a pattern, as in "${file%"suffix"}".
    _PATTERN = re.compile(r"\$\{\w+[#%/]")
    # These count only as a command's first word. The ) of a pattern in `case` closes nothing.
    _FIRST_WORD = re.compile(r"(?:^|[;&|(){`\n]|\b(?:then|do|else)\s)\s*\Z")
    _CASE = re.compile(r"case\s")
    _ELEMENT = re.compile(r"\w+\[(?=[^]\n]*\]\+?=)")

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._found: list[str] = []
        self._here_documents: list[re.Match[str]] = []

    def contexts(self, context: str = "bare") -> list[str]:
        self._scan(context, None)
        return self._found

    def _scan(self, context: str, closer: str | None) -> None:
        text = self._text
        while self._at < len(text):
            if closer and self._take(closer):
                return
            if self._take(_HOLE):
                self._found.append(context)
            elif text[self._at] == "\\" and context not in ("single", "comment", "literal"):
                self._at += 1 if text.startswith(_HOLE, self._at + 1) else 2
            elif not (self._nested(context) or (context == "bare" and self._statement())):
                self._at += 1

    def _take(self, token: str) -> bool:
        if found := self._text.startswith(token, self._at):
            self._at += len(token)
        return found

    def _nested(self, context: str) -> bool:
        if context in self._OPENERS and (index := self._INDEX.match(self._text, self._at)):
            self._at = index.end()
            self._scan("arithmetic", "]" if index[1] == "[" else "}")
            return True
        if context == "double" and (pattern := self._PATTERN.match(self._text, self._at)):
            self._at = pattern.end()
            self._scan("pattern", "}")
            return True
        for opener, inner, closer in self._OPENERS.get(context, ()):
            if self._take(opener):
                self._scan(inner, closer)
                return True
        return False

    def _statement(self) -> bool:
        """Step over what has rules of its own, such as a comment or a here-document, in which quotes mean nothing."""
        text, at = self._text, self._at
        if text[at] == "#" and (at == 0 or text[at - 1] in " \t\n;&|("):
            self._body(self._line_end(), "comment")
        elif self._take_first_word(self._CASE):
            self._scan("bare", "esac")
        elif self._take_first_word(self._ELEMENT):
            self._scan("arithmetic", "]")
        elif self._take("<<<"):
            pass
        elif (start := _HERE_DOCUMENT.match(text, at)) and _HOLE not in start[0]:
            self._here_documents.append(start)
            self._at = start.end()
        elif self._take("\n"):
            while self._here_documents:
                tabs, word = self._here_documents.pop(0).groups()
                bare = re.sub(r"""['"\\]""", "", word)
                last_line = re.compile(("^\t*" if tabs else "^") + re.escape(bare) + "$", re.M)
                end = last_line.search(text, self._at)
                self._body(end.end() if end else len(text), "double" if bare == word else "literal")
        else:
            return False
        return True

    def _take_first_word(self, pattern: re.Pattern[str]) -> bool:
        if (word := pattern.match(self._text, self._at)) and self._FIRST_WORD.search(self._text, 0, self._at):
            self._at = word.end()
            return True
        return False

    def _line_end(self) -> int:
        return self._at + len(self._text[self._at :].partition("\n")[0])

    def _body(self, end: int, context: str) -> None:
        self._found += _Scanner(self._text[self._at : end]).contexts(context)
        self._at = end

"""Find out which kind of bash quoting surrounds each placeholder in shell text."""

import re

HOLE = "\0"
"""Stands for a placeholder in the text that is scanned."""

_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:[^\s;&|<>()'"]|'[^']*'|"[^"]*")+)""")
_CONDITION = re.compile(r"\[\[\s.*?[\s)]\]\]", re.S)
_OPERAND = rf"""[-+*/%#\w"'{HOLE}]*"""
_COMPARISON = re.compile(rf"{_OPERAND}\s+-(?:eq|ne|lt|le|gt|ge)\s+{_OPERAND}")


def numeric_operands(text: str) -> list[bool]:
    """Whether each placeholder is an operand as in `[[ a -lt b ]]`, which is arithmetic even within quotes."""
    spans = [
        range(*comparison.span())
        for condition in _CONDITION.finditer(text)
        for comparison in _COMPARISON.finditer(text, *condition.span())
    ]
    return [any(hole.start() in span for span in spans) for hole in re.finditer(HOLE, text)]


class QuotingScanner:
    """Follows bash's quoting far enough to tell what surrounds each placeholder, which is called its context.

    | Context      | Where                                        |
    |--------------|----------------------------------------------|
    | `bare`       | outside any quotes                           |
    | `double`     | in `"..."`, or in a here-document            |
    | `single`     | in `'...'`                                   |
    | `ansi`       | in `$'...'`                                  |
    | `pattern`    | in the pattern of `"${name%...}"`            |
    | `arithmetic` | in `$((...))`, a subscript or an offset      |
    | `comment`    | after `#`                                    |
    | `literal`    | in a here-document whose delimiter is quoted |
    """

    _EXPANSIONS = (
        ("$((", "arithmetic", "))"),
        ("$[", "arithmetic", "]"),
        ("$(", "bare", ")"),
        ("`", "bare", "`"),
    )
    # For each context: the text that opens another within it, that other context, and the text that closes it.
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
        """Return the context of each placeholder, in text that starts in `context`."""
        self._scan(context, None)
        return self._found

    def _scan(self, context: str, closer: str | None) -> None:
        text = self._text
        while self._at < len(text):
            if closer and self._take(closer):
                return
            if self._take(HOLE):
                self._found.append(context)
            elif text[self._at] == "\\" and context not in ("single", "comment", "literal"):
                self._at += 1 if text.startswith(HOLE, self._at + 1) else 2
            elif not (self._scan_nested(context) or (context == "bare" and self._scan_special())):
                self._at += 1

    def _take(self, token: str) -> bool:
        if found := self._text.startswith(token, self._at):
            self._at += len(token)
        return found

    def _scan_nested(self, context: str) -> bool:
        """Scan the quotes or the expansion that start here, and return whether there are any."""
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

    def _scan_special(self) -> bool:
        """Step over what has rules of its own, such as a comment or a here-document, in which quotes mean nothing."""
        text = self._text
        at = self._at
        if text[at] == "#" and (at == 0 or text[at - 1] in " \t\n;&|("):
            self._scan_until(at + len(text[at:].partition("\n")[0]), "comment")
        elif self._take_first_word(self._CASE):
            self._scan("bare", "esac")
        elif self._take_first_word(self._ELEMENT):
            self._scan("arithmetic", "]")
        elif self._take("<<<"):
            pass  # A here-string is an ordinary word, and must not be taken for a here-document.
        elif (start := _HERE_DOCUMENT.match(text, at)) and HOLE not in start[0]:
            self._here_documents.append(start)
            self._at = start.end()
        elif self._take("\n"):
            while self._here_documents:
                tabs, word = self._here_documents.pop(0).groups()
                bare = re.sub(r"""['"\\]""", "", word)
                last_line = re.compile(("^\t*" if tabs else "^") + re.escape(bare) + "$", re.M)
                end = last_line.search(text, self._at)
                self._scan_until(end.end() if end else len(text), "double" if bare == word else "literal")
        else:
            return False
        return True

    def _take_first_word(self, pattern: re.Pattern[str]) -> bool:
        if (word := pattern.match(self._text, self._at)) and self._FIRST_WORD.search(self._text, 0, self._at):
            self._at = word.end()
            return True
        return False

    def _scan_until(self, end: int, context: str) -> None:
        self._found += QuotingScanner(self._text[self._at : end]).contexts(context)
        self._at = end

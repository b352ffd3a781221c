"""Splitting `extra_scheduler_options` into words.

A directive line is quoted as its scheduler reads it, and any other line as bash does. On both, bash's operators are
text, and `$VAR` and `$(...)` are left for bash to expand on the cluster.
"""

import functools
import re
from collections.abc import Iterable
from typing import Literal

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.terminals import quote

FIELD = "extra_scheduler_options"
"""The field that holds native options, and that errors about them name."""

# These include the prefixes of schedulers that have no dialect, as users paste scripts that were written for them.
_ANY_DIRECTIVE = re.compile(r"#(?:SBATCH|PBS|BSUB|\$)(?=[ \t]*-|[ \t]+hetjob)")
_TEXT = re.compile(r"[\w=,.:/@%+-]+|.", re.DOTALL)
_CONTINUATION = re.compile(r"\\[ \t]*(?=\n|\Z)")
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\}|\$)", re.ASCII)
_OPTION_ON_THIS_LINE = re.compile(r"[^\n]*[ \t]-[A-Za-z]")
_PATH_OPTIONS = ("-o", "-e")
_BACKTICKS = re.compile(r"`(?:\\.|[^`\\])*`", re.DOTALL)
_HOME = re.compile(r"~[\w.-]*(?:/|(?=\s|\Z))")
_ONLY_IN_BASH = re.compile(r"""\$'(?:\\.|[^'\\])*'|\{[\w.-]*(?:,[\w.,-]*|\.\.\w+)\}""", re.DOTALL)
_QUOTED_OR_BRACKET = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|[(){}]""", re.DOTALL)


@attrs.frozen(kw_only=True)
class Syntax:
    """How a scheduler reads the directive lines of a job script."""

    prefix: str
    old_prefix: str | None = None
    """An earlier prefix that it still reads. It counts only in front of an option, as it may also begin a comment."""
    backslash: Literal["escapes anywhere", "escapes outside quotes", "as in bash", "is text"] = "as in bash"
    comment: Literal["starts a word", "is unquoted", "is anywhere", "has no option behind it"] = "starts a word"
    """Where a `#` must stand to end the line."""
    path_variables: str = "(?!)"
    """A pattern for the variables that the scheduler expands in the paths of `-o` and `-e`. There they stay as text."""
    also_reads: str | None = None
    """Another scheduler's prefix, whose lines it translates if they stand in a batch script."""
    reads_indented: bool = False
    reads_whole_script: bool = False
    """Whether directives also count after a script's first command."""
    expands: bool = True
    """Whether `$VAR`, `$(...)` and `~` are left for bash to expand. In a batch script they are text."""


@attrs.frozen
class Word:
    """One word of the options, or a part of one."""

    text: str | None
    """Its value, or `None` if only bash on the cluster can tell."""
    code: str
    """Bash that expands to it."""


@attrs.frozen
class SplitOptions:
    """The words of a job's native options, and warnings about the lines that were left out."""

    words: tuple[Word, ...]
    warnings: tuple[str, ...]

    @property
    def texts(self) -> tuple[str, ...] | None:
        """The value of each word, or `None` if any must be expanded first."""
        texts = tuple(word.text for word in self.words if word.text is not None)
        return texts if len(texts) == len(self.words) else None


@functools.lru_cache(maxsize=16)
def split(options: str, syntax: Syntax) -> SplitOptions:
    """Split native options into words.

    Another scheduler's directives are comments in a script that was written for several. Alone, they are a mistake.
    """
    splitter = _WordSplitter(options, syntax)
    words = []
    foreign = []
    while splitter.skip_blanks():
        is_ours = splitter.take_prefix()
        if not is_ours and (directive := _ANY_DIRECTIVE.match(options, splitter.at)):
            foreign.append(directive[0])
        words += splitter.line(directive=is_ours)
    if foreign and not re.search(rf"^[ \t]*{re.escape(syntax.prefix)}", options, re.MULTILINE):
        raise InvalidInputError(FIELD, f"{foreign[0]} lines are another scheduler's; write {syntax.prefix} lines")
    return SplitOptions(tuple(words), warnings_about_foreign(foreign))


def prefix_of(line: str) -> str | None:
    """Return the prefix, such as `#PBS`, if the line is a directive of any scheduler."""
    directive = _ANY_DIRECTIVE.match(line)
    return directive[0] if directive else None


def warnings_about_foreign(prefixes: Iterable[str]) -> tuple[str, ...]:
    """Return one warning for each other scheduler whose directives were found."""
    return tuple(
        f"The {prefix} lines in {FIELD} are another scheduler's, and are ignored" for prefix in dict.fromkeys(prefixes)
    )


class _WordSplitter:
    """Moves through the text of the options. `at` is its position, which each method moves past what it has read."""

    def __init__(self, options: str, syntax: Syntax) -> None:
        self._options = options
        self._syntax = syntax
        self.at = 0

    def skip_blanks(self) -> bool:
        """Skip blanks, and return whether anything is left."""
        self._match(r"[ \t\r]*")
        return self.at < len(self._options)

    def take_prefix(self) -> bool:
        """Skip the prefix of one of this scheduler's directives, and return whether one came next."""
        old = rf"|{re.escape(self._syntax.old_prefix)}(?=[ \t]+-)" if self._syntax.old_prefix else ""
        return bool(self._match(re.escape(self._syntax.prefix) + old))

    def line(self, *, directive: bool) -> list[Word]:
        """Read the words up to the end of the line, which is a directive's or else plain bash."""
        words: list[Word] = []
        while self.skip_blanks() and not self._match("\n"):
            if self._at_comment(directive):
                self._match("[^\n]*")
            elif not self._match(_CONTINUATION):
                follows_flag = bool(words) and words[-1].text in _PATH_OPTIONS
                is_path = follows_flag or self._options.startswith(_PATH_OPTIONS, self.at)
                words.append(self._word(directive, is_path=is_path))
        return words

    def _at_comment(self, directive: bool) -> bool:
        if not self._options.startswith("#", self.at):
            return False
        reads_on = directive and self._syntax.comment == "has no option behind it"
        return not (reads_on and _OPTION_ON_THIS_LINE.match(self._options, self.at))

    def _word(self, directive: bool, *, is_path: bool) -> Word:
        """Read one word, as a series of parts that are each either text or something for bash to expand."""
        syntax = self._syntax if directive else Syntax(prefix="")
        home = self._syntax.expands and self._match(_HOME)
        parts = [Word(None, home)] if home else []
        open_quote = ""
        while self.at < len(self._options):
            character = self._options[self.at]
            if character == "#" and syntax.comment == "is anywhere":
                open_quote = ""  # The comment ends the quotes too.
                break
            if not open_quote and (character in " \t\r\n" or _CONTINUATION.match(self._options, self.at)):
                break
            if not open_quote and character == "#" and syntax.comment == "is unquoted":
                break
            if character == "\n" and directive:  # Unlike in bash, quotes cannot span lines.
                break
            if character == open_quote or (not open_quote and character in "'\""):
                open_quote = "" if open_quote else character
                self.at += 1
                parts.append(_literal(""))
            elif character == "\\" and self._escapes(syntax, open_quote):
                parts.append(_literal(self._options[self.at + 1 : self.at + 2].replace("\n", " ")))
                self.at += 2
            elif is_path and (variable := self._match(self._syntax.path_variables)):
                parts.append(_literal(variable))
            elif open_quote != "'" and (expansion := self._expansion(directive, quoted=bool(open_quote))):
                parts.append(expansion)
            else:
                parts.append(_literal(self._match(_TEXT).replace("\n", " ")))
        if open_quote:
            raise InvalidInputError(FIELD, f"line {self._line_number()} has a {open_quote} that is not closed")
        texts = [part.text for part in parts if part.text is not None]
        return _literal("".join(texts)) if len(texts) == len(parts) else Word(None, "".join(p.code for p in parts))

    def _escapes(self, syntax: Syntax, open_quote: str) -> bool:
        """Whether the backslash at this position escapes the next character."""
        following = self._options[self.at + 1 : self.at + 2]
        if syntax.backslash == "escapes anywhere":
            return True
        if syntax.backslash == "is text" or (syntax.backslash == "escapes outside quotes" and open_quote):
            return following in ("$", "`") and open_quote != "'"
        return not open_quote or (open_quote == '"' and following in ("$", "`", '"', "\\", "\n"))

    def _expansion(self, directive: bool, *, quoted: bool) -> Word | None:
        """Read what bash must expand, if that comes next. A variable gets braces, as more text may be joined to it."""
        if not self._syntax.expands:
            return None
        variable = _VARIABLE.match(self._options, self.at)
        in_bash = not directive and not quoted
        if variable and variable[1]:
            code = f"${{{self._match(_VARIABLE)[1:]}}}"
        elif self._options.startswith(("$(", "${"), self.at):
            code = self._bracketed()
        else:
            code = self._match(_VARIABLE) or self._match(_BACKTICKS) or (self._match(_ONLY_IN_BASH) if in_bash else "")
        if not code:
            return None
        return Word(None, f'"{code}"' if quoted else code)

    def _bracketed(self) -> str:
        """Read a `$(...)` or a `${...}`, which may hold quotes and more brackets."""
        start = self.at
        opening = self._options[start + 1]
        depth_change = {"(": 1, ")": -1} if opening == "(" else {"{": 1, "}": -1}
        depth = 0
        for token in _QUOTED_OR_BRACKET.finditer(self._options, start):
            depth += depth_change.get(token[0], 0)
            if not depth:
                self.at = token.end()
                return self._options[start : self.at]
        raise InvalidInputError(FIELD, f"line {self._line_number()} has a ${opening} that is not closed")

    def _match(self, pattern: str | re.Pattern[str]) -> str:
        """Read the text that matches at this position, which may be none."""
        match = re.compile(pattern).match(self._options, self.at)
        if not match:
            return ""
        self.at = match.end()
        return match[0]

    def _line_number(self) -> int:
        return self._options.count("\n", 0, self.at) + 1


def _literal(text: str) -> Word:
    return Word(text, quote(text))

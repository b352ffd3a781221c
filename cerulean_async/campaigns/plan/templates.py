"""Fill `{{param}}` into paths and shell text, where it stays data.

A value is never pasted into shell text. It is assigned, quoted, to a variable, and the
placeholder becomes a reference to that variable, spelt to suit the quotes around it.
"""

import functools
import re
from collections.abc import Callable

import attrs

from cerulean_async.campaigns.plan.shell_scanner import HOLE, QuotingScanner, numeric_operands
from cerulean_async.campaigns.values import Params, as_text
from cerulean_async.terminals import quote

# It matches `{{name}}`, or `{{"{{"}}`, which stands for two literal braces.
_PLACEHOLDER = re.compile(r"""\{\{\s*(?:(?P<quote>["'])\{\{(?P=quote)|(?P<name>[^{}]*?))\s*\}\}""")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")
_MISREAD_AS_OCTAL = re.compile(r"[-+]?0+([89]|[1-9][0-9]+)")


def placeholders(template: str) -> list[str]:
    return [match["name"] for match in _PLACEHOLDER.finditer(template) if not match["quote"]]


def text_around_placeholders(template: str) -> list[str]:
    return _PLACEHOLDER.sub(lambda match: "{{" if match["quote"] else HOLE, template).split(HOLE)


def fill(template: str, params: Params, escape: Callable[[str], str] = str) -> str:
    """Return a path or other plain text with its placeholders replaced."""
    form, names = _as_format(template)
    return form % tuple([escape(as_text(params[name])) for name in names])


@functools.lru_cache(maxsize=256)
def _as_format(template: str) -> tuple[str, list[str]]:
    """Return the text for the % operator, and the names of its values. Planning fills a template for every task."""
    return "%s".join(text.replace("%", "%%") for text in text_around_placeholders(template)), placeholders(template)


@attrs.frozen
class ShellTemplate:
    """Shell text in which each placeholder has become a reference to a variable."""

    code: str
    variables: dict[str, str]
    """The variable for each parameter."""
    in_arithmetic: frozenset[str]
    """The parameters on which the code does arithmetic."""
    without_base: frozenset[str]
    """The parameters in arithmetic that have no base before them, as `10#{{name}}` has."""

    def check(self, params: Params) -> None:
        """Allow only whole numbers in arithmetic, where bash evaluates a variable's contents, commands included."""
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
    pieces = text_around_placeholders(template)
    text = HOLE.join(pieces)
    code = []
    in_arithmetic = set()
    without_base = set()
    contexts = QuotingScanner(text).contexts()
    for name, before, context, is_operand in zip(names, pieces, contexts, numeric_operands(text), strict=False):
        if context == "literal":
            raise ValueError(
                f"{{{{{name}}}}} cannot be filled in a here-document whose delimiter is quoted; "
                "pass it as an argument, or unquote the delimiter"
            )
        if context == "arithmetic" or (is_operand and context != "comment"):
            in_arithmetic.add(name)
            if not re.search(r"""[#0-9]["']?\Z""", before):
                without_base.add(name)
        code += [_escape_ending(before, context), _REFERENCES[context] % variables[name]]
    return ShellTemplate("".join([*code, pieces[-1]]), variables, frozenset(in_arithmetic), frozenset(without_base))


# How a variable is referred to in each of the scanner's contexts, so that it is neither split nor expanded.
_REFERENCES = {
    "bare": '"${%s}"',
    "double": "${%s}",
    "pattern": "${%s}",
    "arithmetic": "${%s}",
    "single": "'\"${%s}\"'",
    "ansi": "'\"${%s}\"$'",
    "comment": '"${%s}"',  # What looks like a comment may be code, as in ${a:- #}.
}


def _escape_ending(before: str, context: str) -> str:
    """Escape a `$` or backslash at the end of the text before a placeholder, or it would act on the reference."""
    stem = before.removesuffix("$")
    escaped = (len(stem) - len(stem.rstrip("\\"))) % 2 == 1
    if context == "single":
        return before
    if stem == before:
        return before + "\\" if escaped else before
    return before if escaped or context == "ansi" else stem + "\\$"

"""Turning data into bash words, and shell files into text to send."""

import functools
import re
from collections.abc import Iterable
from importlib import resources

_PLAIN = re.compile(r"[A-Za-z0-9_@%+:,./-]+")
# This matches the single quote, the backslash, and every byte that is not printable ASCII.
_SPECIAL = re.compile(rb"[^ -&(-\[\]-~]")


def quote(text: str) -> str:
    """One bash word that stands for exactly `text`. It is a single line of ASCII, so no locale can misread it."""
    if _PLAIN.fullmatch(text):
        return text
    escaped, changes = _SPECIAL.subn(lambda match: b"\\%03o" % match[0][0], encode(text))
    return f"$'{escaped.decode()}'" if changes else f"'{text}'"


def quote_path(path: str) -> str:
    """Like `quote`, but a leading `~/` is the home, and the word never looks like an option."""
    if path == "~" or path.startswith("~/"):
        return "~/" + (quote(path[2:]) if path[2:] else "")
    return quote(path if path.startswith("/") else f"./{path}")


def join(words: Iterable[str]) -> str:
    """The words, each quoted, with spaces between them."""
    return " ".join(map(quote, words))


def encode(text: str) -> bytes:
    """The text in UTF-8. Lone surrogates stand for bytes that are not UTF-8, as in file names."""
    return text.encode(errors="surrogateescape")


@functools.cache
def shell_file(package: str, name: str) -> str:
    """A shell file of the package, without the comment lines and indentation that would only fill the link."""
    lines = map(str.strip, resources.files(package).joinpath(name).read_text("ascii").splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))

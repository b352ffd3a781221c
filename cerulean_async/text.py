"""Wording for messages: users' text that is safe to print, counts, and shortened lists."""

from collections.abc import Sequence


def printable(value: object) -> str:
    """The value on one line, with control characters spelt out as in `\\x1b`, as a terminal would obey them."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def counted(number: int, noun: str) -> str:
    """Return `1 job` or `2,000 jobs`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(items: Sequence[str], most: int) -> str:
    """Return `a, b, ...`, with at most so many of the items."""
    return ", ".join([*items[:most], "..."] if len(items) > most else items)

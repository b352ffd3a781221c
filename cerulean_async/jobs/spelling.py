"""Telling people what they may have meant by a word that is not known."""

import difflib
from collections.abc import Collection


def nearest(word: str, choices: Collection[str]) -> str | None:
    """Return the choice that is spelt most like the word, if any comes close."""
    lowered = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), lowered, n=1)
    return lowered[close[0]] if close else None


def suggestion(word: str, choices: Collection[str]) -> str:
    """Return the end of a message about a misspelt word: the closest choice, or else all of them."""
    if close := nearest(word, choices):
        return f"did you mean {close!r}?"
    return f"the choices are {', '.join(choices)}" if choices else "there are none"

"""Showing users' text on a terminal."""


def printable(value: object) -> str:
    """The value on one line, with control characters spelt out as in `\\x1b`, as a terminal would obey them."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

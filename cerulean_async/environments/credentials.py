"""Keeping the credentials in URLs out of messages and names."""

import re

# After the colon comes no port, so this is a password. pip would end the host's name at its /, ? or #.
_BROKEN_LOGIN = re.compile(r"(?<=://)[^/\s:@\[]+:(?!\d+/)[^/?#\s@]*[/?#]\S*@")
_USER = re.compile(rf"{_BROKEN_LOGIN.pattern}|(?<=://)[^/\s]+@")
_QUERY = re.compile(r"""((?:://|url: /|': /)[^\s?]*\?)[^\s#'")]+""")


def redact(text: str) -> str:
    """The text with stars for the user, the password and the query of each URL."""
    return _QUERY.sub(r"\1****", without_logins(text))


def without_logins(text: str) -> str:
    return _USER.sub("****@", text)


def has_broken_login(text: str) -> bool:
    return bool(_BROKEN_LOGIN.search(text))


def has_credentials(text: str) -> bool:
    """Whether a web address in the text has a user, a password or a query. The `git@` of an SSH URL is no secret."""
    return bool(re.search(r"https?://([^/\s]+@|\S+\?)", text, re.IGNORECASE))

"""Keeping the credentials in URLs out of messages and names."""

import re

_USER = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"""((?:://|url: /|': /)[^\s?]*\?)[^\s#'")]+""")


def redact(text: str) -> str:
    """The text with stars for the user, the password and the query of each URL."""
    return _QUERY.sub(r"\1****", without_logins(text))


def without_logins(text: str) -> str:
    return _USER.sub("****@", text)


def has_credentials(text: str) -> bool:
    """Whether a web address in the text has a user, a password or a query. The `git@` of an SSH URL is no secret."""
    return bool(re.search(r"https?://([^/\s]+@|\S+\?)", text, re.IGNORECASE))

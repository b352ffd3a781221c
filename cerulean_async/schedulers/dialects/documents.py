"""XML from schedulers, which put users' bytes into it unescaped."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from cerulean_async.errors import SchedulerUnavailableError

_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def elements(text: str, tag: str, command: str) -> Iterator[Element | None]:
    """Each `tag` element, parsed by itself so that one job cannot spoil another. `None` for one that is broken."""
    if "<!ENTITY" in text:
        raise SchedulerUnavailableError(f"{command} answered with XML that declares entities, which is refused")
    for piece in re.split(rf"(?=<{tag}[ >])", _ILLEGAL.sub("\ufffd", text))[1:]:
        body, end, _ = piece.partition(f"</{tag}>")
        try:
            yield fromstring(body + end, forbid_dtd=True)
        except (ParseError, DefusedXmlException):
            yield None

"""Building an `Answer` that says exactly which jobs are in doubt: from a scheduler's XML, or from several answers."""

import re
from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from cerulean_async.errors import SchedulerUnavailableError
from cerulean_async.schedulers.dialects.messages import Answer, Reply, Row

_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def read_xml_jobs(
    reply: Reply, command: str, parse: Callable[[Element], Row | None], *, element: str, number: str, complete: bool
) -> Answer:
    """Read the jobs out of a scheduler's XML, which may be broken, as schedulers do not escape users' text.

    Each job is parsed by itself, so that one which cannot be read is in doubt, and no other.

    Args:
        parse: Turns a job's element into a row, or into `None` if it makes no sense.
        element: The name of the element that holds one job.
        number: A pattern that finds a job's number in the text of its element, even if that is broken.
        complete: Whether the document has its proper end.
    """
    if "<!ENTITY" in reply.stdout:
        raise SchedulerUnavailableError(f"{command} answered with XML that declares entities, which is refused")
    rows = []
    doubted = set()
    for piece in re.split(rf"(?=<{element}[ >])", _ILLEGAL_IN_XML.sub("\ufffd", reply.stdout))[1:]:
        body, end, _ = piece.partition(f"</{element}>")
        try:
            row = parse(fromstring(body + end, forbid_dtd=True))
        except (ParseError, DefusedXmlException):
            row = None
        if row:
            rows.append(row)
        elif end and len(numbers := re.findall(number, body)) == 1:
            doubted.add(numbers[0])
        else:
            complete = False
    if not complete:
        return Answer(rows, reply.unusable(command))
    if doubted:
        flaw = SchedulerUnavailableError(f"what {command} says of job {min(doubted)} cannot be read; ask again later")
        return Answer(rows, flaw, frozenset(doubted))
    return Answer(rows)


def merge(answers: Iterable[tuple[Answer, Iterable[str]]]) -> Answer:
    """Join several answers. Each comes with the numbers that it was asked about, and its flaw concerns no others."""
    rows: list[Row] = []
    doubted: set[str] = set()
    flaw = None
    for answer, numbers in answers:
        rows += answer.rows
        if concerned := {number for number in numbers if answer.flaw_for(number)}:
            flaw = answer.flaw
            doubted |= concerned
    return Answer(rows, flaw, frozenset(doubted) if flaw else None)

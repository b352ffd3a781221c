"""Reading and writing the bits of text that several schedulers have in common."""

import functools
import re
from collections.abc import Iterable, Iterator

from cerulean_async.schedulers.dialects.base import Reply

_MAX_INDICES = 5_000_000
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
_TAG_IN_PATH = re.compile(r"/jobs/([0-9a-f]{20})(?:/job\.sh)?$")


def tag_in(path: str) -> str:
    match = _TAG_IN_PATH.search(path)
    return match[1] if match else ""


def whole_number(text: str | None) -> int | None:
    return int(text) if text and _WHOLE_NUMBER.fullmatch(text) else None


def clock_time(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


@functools.lru_cache
def parse_clock_time(text: str | None) -> int | None:
    """`[[[days-]hours:]minutes:]seconds`."""
    match = re.fullmatch(r"(?:(?:(?:([0-9]+)[-:])?([0-9]+):)?([0-9]+):)?([0-9]+)", text or "")
    return match and sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))


def parse_indices(text: str) -> tuple[int, ...]:
    """Such as `1,3,6-10:2%4`. Raises `ValueError` on anything else."""
    indices: list[int] = []
    for part in text.partition("%")[0].split(","):
        span, _, step = part.partition(":")
        first, dash, last = span.partition("-")
        run = range(int(first), int(last if dash else first) + 1, int(step or 1))
        if run.stop > 2**32 or len(indices) + len(run) > _MAX_INDICES:
            raise ValueError(text)
        indices += run
    return tuple(indices)


def in_chunks(words: Iterable[str], size: int = 2000) -> Iterator[list[str]]:
    """Few enough at a time to fit in one argument."""
    distinct = list(dict.fromkeys(words))
    for start in range(0, len(distinct), size):
        yield distinct[start : start + size]


def with_each(command: str, words: Iterable[str]) -> str:
    """`command` on any number of words that need no more than single quotes."""
    return "printf '%s\\n' " + " ".join(f"'{word}'" for word in words) + f" | xargs {command}"


def check_complaints(reply: Reply, command: str, harmless: str) -> None:
    """For commands whose exit code is the same for an unknown job and for a dead server."""
    lines = [line for line in f"{reply.stdout}\n{reply.stderr}".splitlines() if line.strip()]
    if reply.exit_code and not (lines and all(re.search(harmless, line) for line in lines)):
        raise reply.unusable(command)

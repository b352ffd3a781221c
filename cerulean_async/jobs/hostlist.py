"""Slurm's compressed lists of hosts."""

import itertools
import math
import re

_MAX_HOSTS = 1_000_000


def expand_hostlist(text: str) -> list[str]:
    """Turn `n[01-02,5],gpu1` into n01, n02, n5 and gpu1. Raise `ValueError` for anything that is no such list."""
    hosts: list[str] = []
    for pattern in re.split(r",(?![^\[]*\])", text):
        if not re.fullmatch(r"(?:[^\[\]]|\[[0-9,-]+\])+", pattern):
            raise ValueError(f"{text[:80]!r} is not a list of hosts")
        # Every second piece is what stood in brackets.
        pieces = re.split(r"\[(.*?)\]", pattern)
        choices = [_numbers(piece) if position % 2 else [piece] for position, piece in enumerate(pieces)]
        _check_count(len(hosts) + math.prod(map(len, choices)))
        hosts += map("".join, itertools.product(*choices))
    return hosts


def _numbers(ranges: str) -> list[str]:
    """Return the numbers in `01-03,5`, each as wide as the start of its range."""
    numbers: list[str] = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        _check_count(len(numbers) + int(last or first) - int(first))
        numbers += (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))
    return numbers


def _check_count(count: int) -> None:
    if count > _MAX_HOSTS:
        raise ValueError(f"a list of more than {_MAX_HOSTS} hosts")

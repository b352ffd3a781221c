"""Reading requirements, from a list or a file."""

from collections.abc import Iterable
from pathlib import Path

import attrs


@attrs.frozen
class Requirements:
    """Checked requirements. It is false if there are none."""

    lines: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.lines)

    def adding(self, names: Iterable[str]) -> "Requirements":
        """These and the named packages, at the versions installed here. A name that is there already stays as it is."""
        raise NotImplementedError


def read_requirements(value: Iterable[str] | Path, field: str = "requirements") -> Requirements:
    """Check a list or the `Path` of a requirements file. It sends nothing, and is quick."""
    if value:
        raise NotImplementedError
    return Requirements()

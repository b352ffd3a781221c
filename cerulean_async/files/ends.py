"""The two ends of a copy, each of which is on this machine's disk or behind a terminal."""

from typing import Protocol

from cerulean_async.files.entries import Piece


class Source(Protocol):
    @property
    def total(self) -> int:
        """The bytes in all files. It is known after the first `read`, and for a tree only if it was asked for."""

    async def read(self) -> list[Piece]:
        """About a megabyte of pieces, or none once all have been read without fault."""


class Sink(Protocol):
    """Leaves nothing behind unless it is committed."""

    async def write(self, pieces: list[Piece]) -> None: ...

    async def commit(self) -> None: ...

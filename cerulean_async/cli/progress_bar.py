"""A bar on standard error, for a command that goes through many things or bytes."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from cerulean_async.cli import output


@contextlib.contextmanager
def shown(unit: str | None) -> Iterator[Callable[[int, int], None] | None]:
    """On a terminal, a callback that moves a bar. That appears at the first call, when any login is over.

    It counts `unit`, such as "records", or with `None` bytes.
    """
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress  # It is imported late, as a pipe has no use for it.

    amounts: list[progress.ProgressColumn] = [progress.DownloadColumn(), progress.TransferSpeedColumn()]
    if unit:
        amounts = [progress.TextColumn("{task.completed:,} of {task.total:,} {task.description}")]
    bar = progress.Progress(
        progress.BarColumn(),
        *amounts,
        progress.TimeRemainingColumn(),
        console=output.console(stderr=True),
        transient=True,
    )
    row = bar.add_task(unit or "", total=0)

    def show(done: int, total: int) -> None:
        bar.update(row, completed=done, total=total)
        if total:
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()

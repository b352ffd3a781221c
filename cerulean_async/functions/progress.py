"""Telling the caller how far a map has come."""

import asyncio
import contextlib
import importlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable

import attrs


@attrs.frozen(kw_only=True)
class MapProgress:
    """How far a map has come, in items."""

    done: int
    """The items that failed count too."""
    failed: int
    total: int


ProgressCallback = Callable[[MapProgress], object]


@contextlib.asynccontextmanager
async def progress_reporter(
    progress: ProgressCallback | bool | None, label: str
) -> AsyncIterator[Callable[[MapProgress], Awaitable[None]]]:
    """Give a function that reports to the caller's callback, to a bar if `progress` is `True`, or else to nobody."""
    async with _progress_bar(label) if progress is True else contextlib.nullcontext(progress) as callback:

        async def report(state: MapProgress) -> None:
            if callback and inspect.isawaitable(answer := callback(state)):
                await answer

        yield report


@contextlib.asynccontextmanager
async def _progress_bar(label: str) -> AsyncIterator[ProgressCallback]:
    """Show a bar on standard error, and give the callback that moves it."""
    # Rich is slow to import, so that is done only now, and in a thread.
    await asyncio.to_thread(importlib.import_module, "rich.progress")
    from rich import progress
    from rich.console import Console

    notebook = Console().is_jupyter
    console = Console(stderr=True)
    if notebook:  # A notebook shows colours, but has no width to ask for.
        console = Console(stderr=True, force_jupyter=False, force_terminal=True, color_system="standard", width=80)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[failures]}", style="red"),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        redirect_stdout=False,  # Otherwise, what the program prints would go to standard error.
    )
    row = bar.add_task(label, total=None, failures="")

    def show(state: MapProgress) -> None:
        failures = f"{state.failed} failed" if state.failed else ""
        bar.update(row, completed=state.done, total=state.total, failures=failures)
        if notebook:  # Rich's live display takes ipywidgets there, but every notebook redraws a line after a return.
            with console.capture() as line:
                console.print(bar.get_renderable())
            print("\r" + line.get().rstrip("\n"), end="", file=console.file, flush=True)

    with contextlib.ExitStack() as exits:
        if notebook:
            exits.callback(console.line)
        else:
            exits.enter_context(bar)
        yield show

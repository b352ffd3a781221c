"""`cerulean copy`."""

import asyncio
import contextlib
import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterator

import click

from cerulean_async.cli import event_loop, options, output
from cerulean_async.errors import InvalidInputError
from cerulean_async.files import copying
from cerulean_async.files.path import RemotePath
from cerulean_async.files.result import CopyResult
from cerulean_async.schedulers import saved_clusters
from cerulean_async.terminals import Terminal
from cerulean_async.text import printable

_ON_A_CLUSTER = re.compile(r"([^/:]*):(.*)", re.DOTALL)


@click.command()
@click.argument("source", type=click.Path(readable=False))
@click.argument("target", type=click.Path(readable=False))
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave out what this gitignore pattern matches.")
@click.option("--gitignore", is_flag=True, help="Leave out .git, and what the source's .gitignore files do.")
@click.option("--delete", is_flag=True, help="Remove from TARGET what SOURCE lacks, unless it is excluded.")
@click.option("-n", "--dry-run", is_flag=True, help="Change nothing, and list what would be sent and removed.")
@click.option("-v", "--verbose", is_flag=True, help="List what was sent and removed.")
@options.json_option
@options.connection_options
@event_loop.blocking
async def copy(
    source: str,
    target: str,
    exclude: tuple[str, ...],
    gitignore: bool,
    delete: bool,
    dry_run: bool,
    verbose: bool,
    as_json: bool,
) -> None:
    """Copy a file or a folder. It skips what is unchanged, and goes on where a cut left it.

    Each side is a local path, NAME:PATH on a saved cluster, or :PATH on the one that --on or the default names.
    TARGET names the copy itself, but a file may also go into a folder.

    \b
      cerulean copy --gitignore ./project alpha:project
      cerulean copy alpha:project/results results
    """
    async with contextlib.AsyncExitStack() as exits:
        terminals: dict[str, Terminal] = {}
        ends: list[str | RemotePath] = []
        for name, path in (_split(source, "SOURCE"), _split(target, "TARGET")):
            if name is not None and name not in terminals:
                scheduler = options.open_scheduler(_destination(name) if name else None)
                terminals[name] = (await exits.enter_async_context(scheduler)).terminal
            ends.append(_end(terminals[name] if name is not None else None, path))
        origin, destination = ends[0], await _place_of_copy(ends[0], ends[1], source, target)
        with _progress_bar() as progress:
            result = await copying.copy(
                origin,
                destination,
                exclude=exclude,
                gitignore=gitignore,
                skip_unchanged=True,
                delete=delete,
                dry_run=dry_run,
                progress=progress,
            )
    if as_json:
        output.print_json([result])
    else:
        _show(result, dry_run=dry_run, names=verbose or dry_run)


def _split(word: str, argument: str) -> tuple[str | None, str]:
    """The cluster's name, or `None` for a local path, and the path. A slash before the colon means local."""
    if not word:
        raise click.UsageError(f"{argument} is empty.")
    if not (match := _ON_A_CLUSTER.fullmatch(word)):
        return None, word
    name, path = match.groups()
    if path.startswith("//") or "@" in name:  # The word is not repeated, as it may hold a password.
        raise click.UsageError(f"{argument} takes no URL or login. Write :PATH, and pass --on slurm+ssh://USER@HOST.")
    return name, path


def _end(terminal: Terminal | None, path: str) -> str | RemotePath:
    return RemotePath(terminal, path or "~") if terminal else os.path.expanduser(path)


def _destination(name: str) -> saved_clusters.Destination:
    saved = saved_clusters.SavedClusters.load()
    if name not in saved.names:
        raise InvalidInputError(
            f"{name}:",
            f"is no saved cluster; {saved.describe_names()}. For another host write :PATH and pass --on URL, "
            "and start a local name that has a colon with ./",
        )
    return saved.get(name)


async def _place_of_copy(
    origin: str | RemotePath, destination: str | RemotePath, source: str, target: str
) -> str | RemotePath:
    """A file goes into a folder. A folder never does, or a second run would put it inside the first one's copy."""
    source_path, target_path = _split(source, "SOURCE")[1], _split(target, "TARGET")[1]
    name = posixpath.basename(source_path)
    if name in ("", ".", "..", "~"):  # It is spelt as a folder's content.
        return destination
    if not await _is_folder(origin):
        if target_path.endswith("/") or await _is_folder(destination):
            return destination / name if isinstance(destination, RemotePath) else os.path.join(destination, name)
    elif posixpath.basename(target_path.rstrip("/")) in ("", ".", "..", "~") or _is_local_home(destination):
        # cp and scp would make a folder there, so nobody expects the content to be spread over it.
        inside = posixpath.join(target, name) if target_path else target + name
        raise click.UsageError(
            f"TARGET names the copy itself. Write {printable(inside)} for a folder of that name, "
            f"or {printable(source)}/ as SOURCE to put its content right there."
        )
    return destination


def _is_local_home(path: str | RemotePath) -> bool:
    """The shell has spelt out a `~` by now."""
    return isinstance(path, str) and os.path.normpath(path) == os.path.expanduser("~")


async def _is_folder(path: str | RemotePath) -> bool:
    return await (path.is_dir() if isinstance(path, RemotePath) else asyncio.to_thread(os.path.isdir, path))


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """On a terminal, a callback that moves a bar. That appears at the first call, when any login is over."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress  # It is imported late, as a pipe has no use for it.

    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    bar = progress.Progress(
        *columns, progress.TimeRemainingColumn(), console=output.console(stderr=True), transient=True
    )
    row = bar.add_task("", total=None)

    def show(done: int, total: int) -> None:
        bar.update(row, completed=done, total=total)
        if total:
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _show(result: CopyResult, *, dry_run: bool, names: bool) -> None:
    from rich.filesize import decimal

    sent, skipped, removed = ("would send", "skip", "remove") if dry_run else ("sent", "skipped", "removed")
    if names:
        for verb, listed in (("send" if dry_run else sent, result.sent), (removed, result.removed)):
            for name in listed:
                click.echo(f"{verb:8}{printable(name)}")
    summary = [f"{sent.capitalize()} {output.counted(len(result.sent), 'file')} ({decimal(result.bytes_sent)})"]
    if result.skipped:
        summary.append(f"{skipped} {len(result.skipped):,} unchanged")
    if result.removed:
        summary.append(f"{removed} {len(result.removed):,}")
    click.echo(", ".join(summary) + ".")

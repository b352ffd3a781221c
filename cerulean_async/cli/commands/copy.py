"""`cerulean copy`."""

import asyncio
import contextlib
import os
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

import click

from cerulean_async.cli import event_loop, options, output, progress_bar
from cerulean_async.errors import InvalidInputError
from cerulean_async.files import copying
from cerulean_async.files.path import RemotePath
from cerulean_async.files.result import CopyResult
from cerulean_async.schedulers import saved_clusters
from cerulean_async.terminals import Terminal
from cerulean_async.text import counted, printable

_ON_A_CLUSTER = re.compile(r"([^/:]*):(.*)", re.DOTALL)


class _End(NamedTuple):
    """SOURCE or TARGET."""

    word: str
    cluster: str | None
    """`None` is this machine, and an empty name is the cluster that --on or the default names."""
    path: str

    @property
    def name(self) -> str:
        """The last name of the path. It is empty if the path is spelt as a folder: with a final slash, or as `.`."""
        name = posixpath.basename(self.path)
        is_home = self.path == "~" or (self.cluster is None and self.path == os.path.expanduser("~"))
        return "" if is_home or name in (".", "..") else name


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(readable=False))
@click.argument("target", type=click.Path(readable=False))
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave out what this gitignore pattern matches.")
@click.option("--gitignore", is_flag=True, help="Leave out .git, and what the source's .gitignore files do.")
@click.option("--delete", is_flag=True, help="Remove from the copy what SOURCE lacks, unless it is excluded.")
@click.option("-n", "--dry-run", is_flag=True, help="Change nothing, and list what would be sent and removed.")
@click.option("-v", "--verbose", is_flag=True, help="List what was sent and removed.")
@options.json_option
@options.connection_options
@event_loop.blocking
async def copy(
    sources: tuple[str, ...],
    target: str,
    exclude: tuple[str, ...],
    gitignore: bool,
    delete: bool,
    dry_run: bool,
    verbose: bool,
    as_json: bool,
) -> None:
    """Copy files or folders. It skips what is unchanged, and goes on where a cut left it.

    Each side is a local path, NAME:PATH on a saved cluster, or :PATH on the one that --on or the default names.
    TARGET names the copy itself. If it ends in a slash, SOURCE goes into it, as with rsync.

    \b
      cerulean copy --gitignore ./project alpha:project
      cerulean copy *.py alpha:project/
      cerulean copy alpha:project/results .
    """
    origins, destination = [_parse(word, "SOURCE") for word in sources], _parse(target, "TARGET")
    if len(origins) > 1:
        _check_several(origins, has_rules=bool(exclude) or gitignore or delete)
    results = []
    async with contextlib.AsyncExitStack() as exits:
        terminals: dict[str, Terminal] = {}
        for name in (end.cluster for end in (*origins, destination)):
            if name is not None and name not in terminals:
                scheduler = options.open_scheduler(_saved_cluster(name) if name else None)
                terminals[name] = (await exits.enter_async_context(scheduler)).terminal
        for origin in origins:
            source, place = _path(origin, terminals), _path(destination, terminals)
            if origin.name and (len(origins) > 1 or await _goes_inside(source, destination, place)):
                place = place / origin.name if isinstance(place, RemotePath) else os.path.join(place, origin.name)
            elif delete and origin.name not in ("", destination.name) and await _is_folder(source):
                # rsync would make a folder in TARGET, so its users would not expect all else there to be deleted.
                raise click.UsageError(
                    f"--delete would remove all else from {printable(target)}. If that is meant, write "
                    f"{printable(origin.word)}/ as SOURCE. For a folder in it, write {printable(target)}/ as TARGET."
                )
            with progress_bar.shown(None) as progress, _explaining_missing_path(source, place):
                result = await copying.copy(
                    source,
                    place,
                    exclude=exclude,
                    gitignore=gitignore,
                    skip_unchanged=True,
                    delete=delete,
                    dry_run=dry_run,
                    progress=progress,
                )
            results.append(result)
    if as_json:
        output.print_json(results)
    else:
        _show(results, dry_run=dry_run, names=verbose or dry_run)


def _parse(word: str, argument: str) -> _End:
    """As for scp, a slash before the first colon means a local path."""
    if not word:
        raise click.UsageError(f"{argument} is empty.")
    if not (match := _ON_A_CLUSTER.fullmatch(word)):
        return _End(word, None, word)
    cluster, path = match.groups()
    if path.startswith("//") or "@" in cluster:  # The word is not repeated, as it may hold a password.
        raise click.UsageError(f"{argument} takes no URL or login. Write :PATH, and pass --on slurm+ssh://USER@HOST.")
    return _End(word, cluster, path)


def _check_several(origins: list[_End], *, has_rules: bool) -> None:
    if has_rules:  # A source itself is never excluded, so `--exclude .env .* alpha:` would send that file.
        raise click.UsageError("--exclude, --gitignore and --delete take one SOURCE. Name the folder that holds these.")
    names = set()
    for origin in origins:
        if not origin.name:
            raise click.UsageError(f"{printable(origin.word)} stands for a folder's content, so it must go alone.")
        if origin.name in names:
            raise click.UsageError(f"Two sources are called {printable(origin.name)}, and one would replace the other.")
        names.add(origin.name)


def _saved_cluster(name: str) -> saved_clusters.Destination:
    saved = saved_clusters.SavedClusters.load()
    if name not in saved.names:
        raise InvalidInputError(
            name,
            f"is no saved cluster; {saved.describe_names()}. Save it with `cerulean clusters add`, or write :PATH and "
            f"pass --on direct+ssh://{name}. Start a local name that has a colon with ./",
        )
    return saved.get(name)


def _path(end: _End, terminals: dict[str, Terminal]) -> str | RemotePath:
    return os.path.expanduser(end.path) if end.cluster is None else RemotePath(terminals[end.cluster], end.path or "~")


async def _goes_inside(source: str | RemotePath, destination: _End, place: str | RemotePath) -> bool:
    """For a folder the spelling alone decides, or a second run would put it inside the first one's copy."""
    return not destination.name or (not await _is_folder(source) and await _is_folder(place))


async def _is_folder(path: str | RemotePath) -> bool:
    return await (path.is_dir() if isinstance(path, RemotePath) else asyncio.to_thread(os.path.isdir, path))


@contextlib.contextmanager
def _explaining_missing_path(source: str | RemotePath, place: str | RemotePath) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if isinstance(source, RemotePath) and error.filename == str(source) and "*" in str(source):
            error.strerror = f"{error.strerror} (a * is not expanded on a cluster, so name the folder)"
        elif error.filename == str(place):
            error.strerror = f"{error.strerror} (if this is TARGET, its parent must exist)"
        raise


def _show(results: list[CopyResult], *, dry_run: bool, names: bool) -> None:
    from rich.filesize import decimal

    sent = [name for result in results for name in result.sent]
    removed = [name for result in results for name in result.removed]
    skipped = sum(len(result.skipped) for result in results)
    size = sum(result.bytes_sent for result in results)
    send, skip, remove = ("send", "skip", "remove") if dry_run else ("sent", "skipped", "removed")
    if names:
        for verb, listed in ((send, sent), (remove, removed)):
            for name in listed:
                click.echo(f"{verb:8}{printable(name)}")
    summary = [f"{'Would send' if dry_run else 'Sent'} {counted(len(sent), 'file')} ({decimal(size)})"]
    if skipped:
        summary.append(f"{skip} {skipped:,} unchanged")
    if removed:
        summary.append(f"{remove} {len(removed):,}")
    click.echo(", ".join(summary) + ".")

"""`copy`, which checks its arguments. `transfer/` moves the data, and `sync/` chooses it if not all is wanted."""

import inspect
import os
from collections.abc import Callable, Iterable

from cerulean_async.errors import WrongTypeError
from cerulean_async.files.disk import in_thread
from cerulean_async.files.path import RemotePath
from cerulean_async.files.result import CopyResult
from cerulean_async.files.sync.plan import Options
from cerulean_async.files.sync.rules import Rules
from cerulean_async.files.sync.run import synchronise
from cerulean_async.files.transfer.moving import transfer
from cerulean_async.jobs import StrPath, checks


async def copy(
    source: StrPath | RemotePath,
    target: StrPath | RemotePath,
    *,
    exclude: str | Iterable[str] = (),
    gitignore: bool = False,
    skip_unchanged: bool = False,
    delete: bool = False,
    overwrite: bool = True,
    dry_run: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> CopyResult:
    """Copy a file or a tree, with its modes, modification times, symbolic links and empty folders.

    A file replaces a file, and a tree is merged into a folder. No file is ever seen half-written, and without
    `skip_unchanged` none appears until all have arrived.

    Args:
        source: A path on this machine, or a `RemotePath`.
        target: Likewise. It names the copy itself, not a folder to put it in, and its parent must exist.
        exclude: Patterns as in a .gitignore at the top of the tree, or one pattern. What they match is neither
            copied nor deleted.
        gitignore: Also exclude `.git`, and what the .gitignore files in the source do.
        skip_unchanged: Pass over files whose size and time are the same in the target. What has arrived before a cut
            is kept, so that the next copy goes on from there.
        delete: Remove from the target what the source lacks. It is refused for the home and the folders above it.
        overwrite: If false, all that the target has already stays as it is, and counts as skipped.
        dry_run: Change nothing, and return what would be done.
        progress: Called, or awaited, with the bytes copied so far and their total. The first call has 0, and the last
            comes when the copy is in place. If any other raises, the copy ends as if it had been cut.

    Raises:
        OSError: As pathlib would, such as `FileNotFoundError`; or a file shrank or was rewritten meanwhile.
        ConnectionLostError: The link was cut. It is safe to copy again.
    """
    origin = _checked(source, "source")
    destination = _checked(target, "target")
    patterns = _patterns(exclude)
    options = Options(
        gitignore=checks.flag(gitignore, "gitignore"),
        skip_unchanged=checks.flag(skip_unchanged, "skip_unchanged"),
        delete=checks.flag(delete, "delete"),
        overwrite=checks.flag(overwrite, "overwrite"),
        dry_run=checks.flag(dry_run, "dry_run"),
    )
    if progress is not None and not callable(progress):
        raise WrongTypeError("progress", "a function", progress)

    async def report(done: int, total: int) -> None:
        if progress and inspect.isawaitable(result := progress(done, total)):
            await result

    if patterns or options != Options():
        rules = await in_thread(lambda: Rules([*patterns, ".git"] if gitignore else patterns))
        return await synchronise(origin, destination, rules, options, report)
    moved = await transfer(origin, destination, report, measure=progress is not None)
    own_name = os.path.basename(str(origin))
    return CopyResult(sent=tuple(sorted(name or own_name for name in moved.names)), bytes_sent=moved.size)


def _checked(path: StrPath | RemotePath, field: str) -> str | RemotePath:
    return path if isinstance(path, RemotePath) else os.path.expanduser(checks.path(path, field))


def _patterns(exclude: object) -> list[str]:
    given = [exclude] if isinstance(exclude, str) else checks.items(exclude, "exclude")
    return [checks.text(pattern, f"exclude[{position}]") for position, pattern in enumerate(given)]

"""`RemotePath.walk`. Folders are listed ahead, many in each round trip, so that the caller can still prune."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cerulean_async.errors import SetupError, WrongTypeError
from cerulean_async.files.disk import in_thread
from cerulean_async.files.entries import Parts
from cerulean_async.files.os_errors import remote_error
from cerulean_async.files.scripts import decode_name, name_list, script
from cerulean_async.files.streams import TREE_TIMEOUT
from cerulean_async.terminals import Terminal, encode, transport_of

_MOST_ASKED = 1000  # So many folders are named in one request.

Step = tuple[Parts, list[str], list[str]]
"""A folder's place below the top, the folders in it, and the other names."""


class _Folder(NamedTuple):
    error: str
    folders: list[str]
    """Links to folders are among these."""
    links: set[str]
    others: list[str]


class Walk:
    """One walk. Its driver takes turns at `fetch`, which does the I/O, and `ready`, which may run in another thread."""

    def __init__(
        self,
        terminal: Terminal,
        top: str,
        top_down: bool,
        on_error: Callable[[OSError], object] | None,
        follow_symlinks: bool,
    ) -> None:
        if on_error is not None and not callable(on_error):
            raise WrongTypeError("on_error", "a function", on_error)
        self._transport = transport_of(terminal)
        self._top = top
        self._top_down = top_down
        self._on_error = on_error
        self._follow_symlinks = follow_symlinks
        self._listed: dict[Parts, _Folder] = {}
        self._pending: list[tuple[Parts, Step | None]] = [((), None)]
        """A stack of folders. One that has its step waits for those below it."""

    @property
    def is_over(self) -> bool:
        return not self._pending

    async def fetch(self) -> None:
        code = script("paths.sh", "_list_levels", self._top)
        exit_code, output, errors = await self._transport.request(
            code, name_list(self._wanted()), timeout=TREE_TIMEOUT, reserved=False, own_pipes=False
        )
        if exit_code:  # The top itself cannot be entered.
            self._listed[self._pending[-1][0]] = _Folder(decode_name(errors) or "failed", [], set(), [])
        else:
            self._listed |= await in_thread(lambda: _parse(output))

    def ready(self) -> Iterator[Step]:
        """The next steps, as far as their folders have been listed."""
        while self._pending and (self._pending[-1][1] or self._pending[-1][0] in self._listed):
            place, step = self._pending.pop()
            if step:
                yield step
                continue
            folder = self._listed.pop(place)
            if folder.error:
                self._report(place, folder.error)
                continue
            as_files = set() if self._follow_symlinks else folder.links
            folders = [name for name in folder.folders if name not in as_files]
            step = (place, folders, sorted([*folder.others, *as_files]))
            if self._top_down:
                yield step  # The caller may change `folders`.
            else:
                self._pending.append((place, step))
            self._pending += [((*place, *name.split("/")), None) for name in reversed(folders)]

    def _wanted(self) -> list[Parts]:
        """The folders that will be needed soonest, and have not been listed."""
        wanted: list[Parts] = []
        stack = [place for place, step in self._pending if not step]
        while stack and len(wanted) < _MOST_ASKED:
            if folder := self._listed.get(place := stack.pop()):
                stack += [(*place, name) for name in reversed(folder.folders) if name not in folder.links]
            else:
                wanted.append(place)
        return wanted

    def _report(self, place: Parts, message: str) -> None:
        error = remote_error(encode(message), self._transport.where, "/".join((self._top, *place)))
        if isinstance(error, SetupError):
            raise error
        if self._on_error:
            self._on_error(error)


def _parse(output: bytes) -> dict[Parts, _Folder]:
    """Read what `_list_levels` prints."""
    listed = {}
    words = iter(decode_name(output).split("\0")[:-1])
    for path in words:
        error = next(words)
        names = [name[len(path) + 1 :] for name in iter(words.__next__, "")]
        kinds = {name[len(path) + 2 :]: name[0] for name in iter(words.__next__, "")}
        links = {name for name, kind in kinds.items() if kind == "l"}
        listed[tuple(path.split("/")[1:])] = _Folder(error, [*kinds], links, [n for n in names if n not in kinds])
    return listed

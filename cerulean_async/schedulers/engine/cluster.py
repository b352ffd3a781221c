"""The engine's line to one cluster: several commands in one round trip, and the facts that do not change."""

import logging
import posixpath
import re
import secrets
from collections.abc import Iterable, Sequence

import attrs

from cerulean_async.concurrency import OwnedTasks
from cerulean_async.errors import SchedulerUnavailableError, SetupError
from cerulean_async.files.refresh import refresh_script
from cerulean_async.schedulers.dialects.base import Dialect, Reply, Site
from cerulean_async.schedulers.engine.batcher import Batcher, ClosedError
from cerulean_async.terminals.quoting import encode, join, quote, shell_file
from cerulean_async.terminals.terminal import Terminal

log = logging.getLogger("cerulean_async")

_LAYOUT = "v1"  # All formats of the record share this folder, so that a key holds in each of them.
_UNDO_MODES = "set +aefuvxC\nunset IFS\n"  # A file that the prefix sources may leave these set.
_SHORT_SCRIPT = 20_000  # An old bash reads a request byte by byte. Beyond this, three more processes are quicker.


@attrs.frozen
class Settings:
    prefix: str
    state_directory: str
    poll_interval: float
    command_timeout: float
    submit_timeout: float
    grace_period: float


@attrs.frozen
class Facts:
    site: Site
    host: str
    home: str
    umask: str
    state_directory: str
    root: str
    """This cluster's folder in the state directory."""

    def absolute(self, path: str, start: str | None = None) -> str:
        return _absolute(path, self.home, start or self.home)


@attrs.frozen
class Trip:
    """The replies to one request."""

    replies: Sequence[Reply]
    now: int
    """By the cluster's clock, which is the one in the records."""
    host: str
    """One name can lead to another login node after each reconnect."""


def library(*names: str) -> str:
    return "".join(shell_file("cerulean_async.schedulers.shell", name) for name in names)


class Cluster:
    def __init__(self, terminal: Terminal, dialect: Dialect, settings: Settings) -> None:
        self.terminal, self.dialect, self.settings = terminal, dialect, settings
        self.tasks = OwnedTasks()
        self.closed = False
        self._facts: Facts | None = None
        self._probes: Batcher[None, Facts] = Batcher(self.tasks, self._probe, capacity=2**62)

    @property
    def reached(self) -> bool:
        """Until then, nothing can have been submitted."""
        return self._facts is not None

    async def facts(self) -> Facts:
        return self._facts or await self._probes.call(None)

    async def ask_scheduler(
        self, commands: Sequence[str], *, paths: Iterable[str] = (), timeout: float | None = None
    ) -> Trip:
        """Run commands with the prefix in force. `paths` are those that they look at."""
        prefix = self.settings.prefix.strip().removesuffix("&&")
        # Exported, so that a plain assignment reaches the commands too.
        apply = f'set -a\neval {quote(prefix)} >&2\ncr_code=$?\n{_UNDO_MODES}((cr_code == 0)) || exit "$cr_code"\n'
        opening = (apply if prefix else "") + refresh_script(paths) + self.dialect.preamble
        return await self._run(opening, commands, timeout)

    async def ask_files(self, *commands: str, functions: str = "", paths: Iterable[str] = ()) -> Trip:
        """Run commands on the record, with shell `functions` defined. They do without the prefix, which may be slow."""
        root = (await self.facts()).root
        return await self._run(f"cr_root={quote(root)}\n{refresh_script([root, *paths])}{functions}", commands, None)

    async def _run(self, opening: str, commands: Sequence[str], timeout: float | None) -> Trip:
        if self.closed:
            raise ClosedError
        mark = f"={secrets.token_hex(8)}="
        lines = [
            f'cr_mark() {{ echo "{mark}$1{mark}"; echo {mark} >&2; }}',
            opening,
            'cr_mark "${EPOCHSECONDS:-$(command -p date +%s)} $HOSTNAME"',
            *(f"(\n{command}\n) </dev/null\ncr_mark $?" for command in commands),
        ]
        script, stdin = "\n".join(lines), b""
        if len(script) > _SHORT_SCRIPT:  # In braces, so that none of it runs unless all of it arrives.
            script, stdin = 'eval "$(cat)"', encode(f"{{\n{script}\n}}")
        exit_code, stdout, stderr = await self.terminal._request(
            script, stdin, timeout=timeout or self.settings.command_timeout
        )
        outputs = stdout.decode(errors="surrogateescape").split(f"{mark}\n")[:-1]
        errors = stderr.decode(errors="replace").split(f"{mark}\n")
        if len(outputs) != len(commands) + 1 or len(errors) <= len(outputs):
            words = Reply(exit_code, "", errors[-1]).words
            if not outputs and not self._facts:
                raise SetupError(f"the prefix failed on {self.terminal._where} ({words}); correct it")
            raise SchedulerUnavailableError(f"a request to {self.terminal._where} broke off ({words})")
        (_, _, stamp), *results = (output.rpartition(mark) for output in outputs)
        replies = [Reply(int(code), text, words) for (text, _, code), words in zip(results, errors[1:], strict=False)]
        now, _, host = stamp.partition(" ")
        return Trip(replies, int(now), host)

    async def _probe(self, callers: list[None]) -> list[Facts]:
        self._facts = self._facts or await self._find_facts()
        return [self._facts] * len(callers)

    async def _find_facts(self) -> Facts:
        dialect, where = self.dialect, self.terminal._where
        find = f'for cr_name in {join(dialect.commands)}; do type -P "$cr_name" >/dev/null || echo "$cr_name"; done'
        trip = await self.ask_scheduler(["umask; echo ~", find, *dialect.probe_commands()])
        account, missing, *replies = trip.replies
        if missing.stdout:
            raise SetupError(
                f"{missing.stdout.split()[0]} is not on PATH on {where}. If {dialect.title} is installed there, pass "
                f'a prefix that puts it on PATH, such as prefix="module load {dialect.name};".'
            )
        site = dialect.parse_probe(replies)
        umask, home = account.stdout.splitlines()
        state_directory = _absolute(self.settings.state_directory, home, home).rstrip("/")
        dialect.check_path(state_directory, "state_directory")
        folder = re.sub(r"[^\w.-]", "_", f"{dialect.name}-{site.cluster}", flags=re.ASCII)[:100]
        log.debug("Found %s %s, cluster %s, on %s", dialect.title, site.version, site.cluster, where)
        return Facts(site, trip.host, home, umask, state_directory, f"{state_directory}/{_LAYOUT}/{folder}")


def _absolute(path: str, home: str, start: str) -> str:
    return home + path[1:] if path == "~" or path.startswith("~/") else posixpath.join(start, path)

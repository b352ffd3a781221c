"""The engine's line to one cluster: several commands in one round trip, and the facts that do not change."""

import posixpath
import re
import secrets
from collections.abc import Iterable, Sequence

import attrs

from cerulean_async.concurrency.batching import Batcher
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.errors import ClosedError, Hint, Message, SchedulerUnavailableError, SetupError
from cerulean_async.files.refresh import refresh_script
from cerulean_async.log import log
from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects.base import Dialect, ProbeResult, Reply
from cerulean_async.terminals.quoting import encode, join, quote
from cerulean_async.terminals.terminal import Terminal, transport_of

_LAYOUT = "v1"  # All formats of the record share this folder, so that a key holds in each of them.
_UNDO_MODES = "set +aefuvxC\nunset IFS\n"  # A file that the prefix sources may leave these set.
_SHORT_SCRIPT = 20_000  # An old bash reads a request byte by byte. Beyond this, three more processes are quicker.


@attrs.frozen
class ClusterFacts:
    site: ProbeResult
    host: str
    home: str
    umask: str
    state_directory: str
    root: str
    """This cluster's folder in the state directory."""

    def absolute(self, path: str, start: str | None = None) -> str:
        return _absolute(path, self.home, start or self.home)


@attrs.frozen
class RoundTrip:
    """The replies to one request."""

    replies: Sequence[Reply]
    now: int
    """By the cluster's clock, which is the one in the records."""
    host: str
    """One name can lead to another login node after each reconnect."""


class Connection:
    def __init__(self, terminal: Terminal, dialect: Dialect, settings: Settings) -> None:
        self.terminal, self.dialect, self.settings = terminal, dialect, settings
        self.tasks = OwnedTasks()
        self.closed = False
        self._facts: ClusterFacts | None = None
        self._probes: Batcher[None, ClusterFacts] = Batcher(self.tasks, self._probe, capacity=2**62)

    @property
    def reached(self) -> bool:
        """Until then, nothing can have been submitted."""
        return self._facts is not None

    async def facts(self) -> ClusterFacts:
        return self._facts or await self._probes.call(None)

    async def ask_scheduler(
        self, commands: Sequence[str], *, paths: Iterable[str] = (), timeout: float | None = None
    ) -> RoundTrip:
        """Run commands with the prefix in force. `paths` are those that they look at."""
        prefix = self.settings.prefix.strip().removesuffix("&&")
        # Exported, so that a plain assignment reaches the commands too.
        apply = f'set -a\neval {quote(prefix)} >&2\ncr_code=$?\n{_UNDO_MODES}((cr_code == 0)) || exit "$cr_code"\n'
        opening = (apply if prefix else "") + refresh_script(paths) + self.dialect.preamble
        return await self._run(opening, commands, timeout)

    async def ask_files(self, *commands: str, functions: str = "", paths: Iterable[str] = ()) -> RoundTrip:
        """Run commands on the record, with shell `functions` defined. They do without the prefix, which may be slow."""
        root = (await self.facts()).root
        return await self._run(f"cr_root={quote(root)}\n{refresh_script([root, *paths])}{functions}", commands, None)

    async def _run(self, opening: str, commands: Sequence[str], timeout: float | None) -> RoundTrip:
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
        exit_code, stdout, stderr = await transport_of(self.terminal).request(
            script, stdin, timeout=timeout or self.settings.command_timeout
        )
        outputs = stdout.decode(errors="surrogateescape").split(f"{mark}\n")[:-1]
        errors = stderr.decode(errors="replace").split(f"{mark}\n")
        if len(outputs) != len(commands) + 1 or len(errors) <= len(outputs):
            words = Reply(exit_code, "", errors[-1]).words
            if not outputs and not self._facts:
                raise SetupError(f"the prefix failed on {transport_of(self.terminal).where} ({words}); correct it")
            raise SchedulerUnavailableError(f"a request to {transport_of(self.terminal).where} broke off ({words})")
        (_, _, stamp), *results = (output.rpartition(mark) for output in outputs)
        replies = [Reply(int(code), text, words) for (text, _, code), words in zip(results, errors[1:], strict=False)]
        now, _, host = stamp.partition(" ")
        return RoundTrip(replies, int(now), host)

    async def _probe(self, callers: list[None]) -> list[ClusterFacts]:
        self._facts = self._facts or await self._find_facts()
        return [self._facts] * len(callers)

    async def _find_facts(self) -> ClusterFacts:
        dialect, where = self.dialect, transport_of(self.terminal).where
        find = f'for cr_name in {join(dialect.commands)}; do type -P "$cr_name" >/dev/null || echo "$cr_name"; done'
        trip = await self.ask_scheduler(["umask; echo ~", find, *dialect.probe_commands()])
        account, missing, *replies = trip.replies
        if missing.stdout:
            example = f"module load {dialect.name};"
            raise SetupError(
                Message(
                    f"{missing.stdout.split()[0]} is not on PATH on {where}. "
                    f"If {dialect.title} is installed there, pass "
                    "a prefix that puts it on PATH, such as ",
                    Hint("prefix", f'prefix="{example}"', example),
                    ".",
                )
            )
        site = dialect.parse_probe(replies)
        umask, home = account.stdout.splitlines()
        state_directory = _absolute(self.settings.state_directory, home, home).rstrip("/")
        dialect.check_path(state_directory, "state_directory")
        folder = re.sub(r"[^\w.-]", "_", f"{dialect.name}-{site.cluster}", flags=re.ASCII)[:100]
        log.debug("Found %s %s, cluster %s, on %s", dialect.title, site.version, site.cluster, where)
        self.dialect = dialect.configured(site)
        return ClusterFacts(site, trip.host, home, umask, state_directory, f"{state_directory}/{_LAYOUT}/{folder}")


def _absolute(path: str, home: str, start: str) -> str:
    return home + path[1:] if path == "~" or path.startswith("~/") else posixpath.join(start, path)

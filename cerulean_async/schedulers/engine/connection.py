"""The engine's connection to one cluster: several commands in one round trip, and the facts that do not change."""

import posixpath
import re
import secrets
from collections.abc import Iterable, Sequence

import attrs

from cerulean_async.concurrency import OwnedTasks, SharedCall
from cerulean_async.errors import ClosedError, Hint, Message, SchedulerUnavailableError, SetupError
from cerulean_async.files.refresh import refresh_script
from cerulean_async.log import log
from cerulean_async.schedulers.backend import Settings
from cerulean_async.schedulers.dialects import Dialect, ProbeResult, Reply
from cerulean_async.terminals import LongRequest, Terminal, encode, join, quote, transport_of

_LAYOUT = "v1"  # All formats of the record share this folder, so that a key holds in each of them.
_UNDO_MODES = "set +aefuvxC\nunset IFS\n"  # A file that the prefix sources may leave these set.
_SHORT_SCRIPT = 20_000  # Before version 5, bash reads a request byte by byte, so a longer one is quicker through `cat`.


@attrs.frozen
class ClusterFacts:
    """What the first round trip finds out about the cluster and the account."""

    probe: ProbeResult
    host: str
    home: str
    umask: str
    state_directory: str
    root: str
    """This cluster's folder in the state directory."""

    def absolute(self, path: str, start: str | None = None) -> str:
        """The path with `~` expanded. A relative one is taken from `start`, or else from the home."""
        return _absolute(path, self.home, start or self.home)


@attrs.frozen
class RoundTrip:
    """The replies to the commands of one request, and where and when they ran."""

    replies: Sequence[Reply]
    now: int
    """The time by the cluster's clock, which is the one in the records."""
    host: str
    """The login node that answered. One name can lead to another node after each reconnect."""


class Connection:
    """Sends the engine's commands through the terminal. It probes the cluster on first use."""

    def __init__(self, terminal: Terminal, dialect: Dialect, settings: Settings) -> None:
        self.terminal = terminal
        self.dialect = dialect
        """The probe replaces it with one that is configured for this cluster, so read it after `facts`."""
        self.settings = settings
        self.tasks = OwnedTasks()
        """The engine's background tasks, which end when it closes."""
        self.closed = False
        self._transport = transport_of(terminal)
        self._facts: ClusterFacts | None = None
        self._bash_is_old = False
        self._probes = SharedCall(self.tasks, self._probe_once)

    @property
    def reached(self) -> bool:
        """Whether the probe has succeeded. Until it has, nothing can have been submitted."""
        return self._facts is not None

    async def facts(self) -> ClusterFacts:
        return self._facts or await self._probes.call()

    async def ask_scheduler(
        self, commands: Sequence[str], *, paths: Iterable[str] = (), timeout: float | None = None
    ) -> RoundTrip:
        """Run commands with the prefix in force. The host's caches of `paths` are refreshed first."""
        opening = prefix_script(self.settings.prefix) + refresh_script(paths) + self.dialect.preamble
        return await self._run(opening, commands, timeout, own_pipes=True)

    async def ask_files(self, *commands: str, functions: str = "", paths: Iterable[str] = ()) -> RoundTrip:
        """Run commands on the record, with shell `functions` defined. They do without the prefix, which may be slow."""
        opening = _files_opening(await self.facts(), functions, paths)
        return await self._run(opening, commands, None, own_pipes=False)

    def wait_on_files(self, command: str, *, functions: str, duration: float) -> LongRequest:
        """Like `ask_files`, for a command that waits for up to `duration`. The cluster must have been `reached`."""
        if self.closed:
            raise ClosedError
        assert self._facts
        script = f"{_files_opening(self._facts, functions, ())}{command}"
        return self._transport.long_request(script, duration=duration, timeout=self.settings.command_timeout)

    async def _run(self, opening: str, commands: Sequence[str], timeout: float | None, *, own_pipes: bool) -> RoundTrip:
        if self.closed:
            raise ClosedError
        # A random mark ends each part of both streams. On stdout it holds the time and host, and then each exit code.
        mark = f"={secrets.token_hex(8)}="
        lines = [
            f'cr_mark() {{ echo "{mark}$1{mark}"; echo {mark} >&2; }}',
            opening,
            'cr_mark "${EPOCHSECONDS:-$(command -p date +%s)} $HOSTNAME"',
            *(f"(\n{command}\n) </dev/null\ncr_mark $?" for command in commands),
        ]
        script = "\n".join(lines)
        stdin = b""
        if len(script) > _SHORT_SCRIPT and self._bash_is_old:
            stdin = encode(f"{{\n{script}\n}}")  # In braces, none of it runs unless all of it arrives.
            script = 'eval "$(cat)"'
        timeout = timeout or self.settings.command_timeout
        exit_code, stdout, stderr = await self._transport.request(script, stdin, timeout=timeout, own_pipes=own_pipes)

        outputs = stdout.decode(errors="surrogateescape").split(f"{mark}\n")[:-1]
        errors = stderr.decode(errors="replace").split(f"{mark}\n")
        if len(outputs) != len(commands) + 1 or len(errors) <= len(outputs):
            words = Reply(exit_code, "", errors[-1]).words
            if not outputs and not self._facts:
                raise SetupError(f"the prefix failed on {self._transport.where} ({words}); correct it")
            raise SchedulerUnavailableError(f"a request to {self._transport.where} broke off ({words})")
        replies = []
        for output, error in zip(outputs[1:], errors[1:], strict=False):
            text, _, code = output.rpartition(mark)
            replies.append(Reply(int(code), text, error))
        now, _, host = outputs[0].rpartition(mark)[2].partition(" ")
        return RoundTrip(replies, int(now), host)

    async def _probe_once(self) -> ClusterFacts:
        if not self._facts:
            self._facts = await self._probe()
            self.dialect = self.dialect.configured(self._facts.probe)
        return self._facts

    async def _probe(self) -> ClusterFacts:
        dialect = self.dialect
        find = f'for cr_name in {join(dialect.commands)}; do type -P "$cr_name" >/dev/null || echo "$cr_name"; done'
        trip = await self.ask_scheduler(["umask; echo ~; echo $BASH_VERSINFO", find, *dialect.probe_commands()])
        account, missing, *replies = trip.replies
        if missing.stdout:
            raise self._not_on_path(missing.stdout.split()[0])
        probe = dialect.parse_probe(replies)
        umask, home, bash_version = account.stdout.splitlines()
        self._bash_is_old = int(bash_version) < 5
        state_directory = _absolute(self.settings.state_directory, home, home).rstrip("/")
        dialect.check_path(state_directory, "state_directory")
        folder = re.sub(r"[^\w.-]", "_", f"{dialect.name}-{probe.cluster}", flags=re.ASCII)[:100]
        log.debug("Found %s %s, cluster %s, on %s", dialect.title, probe.version, probe.cluster, self._transport.where)
        if dialect.first_warning:
            log.warning("%s", dialect.first_warning)
        return ClusterFacts(probe, trip.host, home, umask, state_directory, f"{state_directory}/{_LAYOUT}/{folder}")

    def _not_on_path(self, command: str) -> SetupError:
        example = f"module load {self.dialect.name};"
        problem = f"{command} is not on PATH on {self._transport.where}. "
        advice = f"If {self.dialect.title} is installed there, pass a prefix that puts it on PATH, such as "
        return SetupError(Message(problem, advice, Hint("prefix", f'prefix="{example}"', example), "."))


def prefix_script(prefix: str) -> str:
    """Bash that runs the user's prefix, and exits if it fails. `set -a` lets a plain assignment reach the commands."""
    prefix = prefix.strip().removesuffix("&&")
    if not prefix:
        return ""
    return f'set -a\neval {quote(prefix)} >&2\ncr_code=$?\n{_UNDO_MODES}((cr_code == 0)) || exit "$cr_code"\n'


def _files_opening(facts: ClusterFacts, functions: str, paths: Iterable[str]) -> str:
    return f"cr_root={quote(facts.root)}\n{refresh_script([facts.root, *paths])}{functions}"


def _absolute(path: str, home: str, start: str) -> str:
    if path == "~" or path.startswith("~/"):
        return home + path[1:]
    return posixpath.join(start, path)

"""The host keys that a login trusts."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import asyncssh
from asyncssh.public_key import get_certificate_algs

from cerulean_async.errors import SetupError
from cerulean_async.terminals.ssh_settings import HostSettings, in_each_home


class KnownHosts(asyncssh.SSHKnownHosts):
    """Reads files as ssh does: it passes over a file or a line that it cannot read. With none, it trusts no key."""

    def __init__(self, settings: HostSettings, file: str | None) -> None:
        """`file` takes the place of the configured ones, and must exist."""
        super().__init__()
        self._settings = settings
        if file:
            self._load_lines(_read_lines(file))
        else:
            for name in settings.known_hosts_files:
                for path in in_each_home(name):
                    with contextlib.suppress(OSError):
                        self._load_lines(_read_lines(path))
        for name in settings.revoked_keys_files:
            lines = _read_lines(in_each_home(name)[-1])
            if lines and lines[0].startswith("SSHKRL"):
                raise SetupError(f"RevokedHostKeys {name} is a binary revocation list, which is not supported")
            self._load_lines([f"@revoked * {line}" for line in lines])

    def _load_lines(self, lines: Sequence[str]) -> None:
        for line in lines:
            with contextlib.suppress(ValueError):
                self.load(_with_hosts_in_lower_case(line))

    def match(self, host: str, addr: str, port: int | None) -> Any:
        keys, *others = super().match(host.lower(), addr, port)
        return ([key for key in keys if self._is_long_enough(key)], *others)

    def _is_long_enough(self, key: Any) -> bool:
        return bool(key.algorithm != b"ssh-rsa" or key.pyca_key.key_size >= self._settings.least_rsa_size)

    def algorithms(self) -> Sequence[str]:
        """Those of HostKeyAlgorithms for which a key is known. Given all, the server might choose one that is not."""
        if not self._settings.host_key_algorithms:
            return ()
        options = self._settings.options
        port = None if options["port"] == 22 else options["port"]
        keys, authorities, *_ = self.match(options["host_key_alias"] or options["host"], "", port)
        known = {algorithm for key in keys for algorithm in key.sig_algorithms}
        if authorities:
            known.update(get_certificate_algs())
        return tuple(name for name in self._settings.host_key_algorithms if name.encode() in known)


def _with_hosts_in_lower_case(line: str) -> str:
    """ssh matches names in any case, and asyncssh does not. A hashed name stays as it is."""
    return re.sub(r"^\s*(@\S+\s+)?[^|@\s]\S*", lambda found: found[0].lower(), line)


def _read_lines(path: str) -> list[str]:
    """In ASCII, as asyncssh drops a key whose comment is not."""
    return Path(path).read_text("ascii", errors="backslashreplace").splitlines()

"""The host keys that a login trusts."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import asyncssh
from asyncssh.public_key import get_certificate_algs

from cerulean_async.errors import SetupError
from cerulean_async.terminals.ssh.config import HostConfig, in_each_home


class KnownHosts(asyncssh.SSHKnownHosts):
    """The trusted keys, read as ssh reads them: it passes over a bad file or line, and with no file trusts no key."""

    def __init__(self, config: HostConfig, file: str | None) -> None:
        """Read the files, which blocks. `file` takes the place of the configured ones, and must exist."""
        super().__init__()
        self._config = config
        if file:
            self._load_lines(_read_lines(file))
        else:
            for name in config.known_hosts_files:
                for path in in_each_home(name):
                    with contextlib.suppress(OSError):
                        self._load_lines(_read_lines(path))
        for name in config.revoked_keys_files:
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
        return bool(key.algorithm != b"ssh-rsa" or key.pyca_key.key_size >= self._config.least_rsa_size)

    def algorithms(self) -> Sequence[str]:
        """The HostKeyAlgorithms for which a key is known. If offered all, the server might present an unknown key."""
        if not self._config.host_key_algorithms:
            return ()
        options = self._config.options
        port = None if options["port"] == 22 else options["port"]
        keys, authorities, *_ = self.match(options["host_key_alias"] or options["host"], "", port)
        known = {algorithm for key in keys for algorithm in key.sig_algorithms}
        if authorities:
            known.update(get_certificate_algs())
        return tuple(name for name in self._config.host_key_algorithms if name.encode() in known)


def _with_hosts_in_lower_case(line: str) -> str:
    """Lower the names of a line, as ssh matches them in any case and asyncssh does not. A hashed name is kept."""
    return re.sub(r"^\s*(@\S+\s+)?[^|@\s]\S*", lambda found: found[0].lower(), line)


def _read_lines(path: str) -> list[str]:
    """The lines with all but ASCII escaped, as asyncssh drops a key whose comment has other characters."""
    return Path(path).read_text("ascii", errors="backslashreplace").splitlines()

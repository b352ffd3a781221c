"""What ssh_config says of one host, in the terms that a login with asyncssh needs.

`ssh -G` resolves the files, so that `Match`, `Include` and the system's own settings mean what they mean to ssh.
Where there is no ssh, or it rejects the files, asyncssh reads them.
"""

import asyncio
import contextlib
import hashlib
import importlib.util
import os
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import asyncssh
import attrs
from asyncssh.encryption import get_encryption_algs
from asyncssh.kex import get_kex_algs
from asyncssh.mac import get_mac_algs
from asyncssh.public_key import get_public_key_algs

from cerulean_async.errors import SetupError
from cerulean_async.terminals.remote.base import CONNECT_TIMEOUT, SshAddress
from cerulean_async.terminals.remote.ssh_program import ResolvedConfig, resolve_config
from cerulean_async.terminals.ssh.keywords import KNOWN_KEYWORDS

_USER_CONFIG = "~/.ssh/config"
_USER_KNOWN_HOSTS = "~/.ssh/known_hosts"
_SYSTEM_KNOWN_HOSTS = "/etc/ssh/ssh_known_hosts"
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
# For each keyword that lists algorithms, this gives asyncssh's argument and the algorithms that asyncssh has.
_ALGORITHMS = {
    "ciphers": ("encryption_algs", get_encryption_algs),
    "kexalgorithms": ("kex_algs", get_kex_algs),
    "macs": ("mac_algs", get_mac_algs),
    "pubkeyacceptedalgorithms": ("signature_algs", get_public_key_algs),
}


@attrs.frozen(kw_only=True)
class HostConfig:
    """The settings of ssh_config that are in force for one host."""

    options: Mapping[str, Any]
    """Arguments for asyncssh, among them the host."""
    proxy_jump: str | None
    proxy_command: str | None = None
    identity_files: Sequence[str]
    """The private keys. It is empty if the default ones are meant."""
    certificate_files: Sequence[str]
    identities_only: bool
    known_hosts_files: Sequence[str]
    revoked_keys_files: Sequence[str] = ()
    least_rsa_size: int = 0
    host_key_algorithms: Sequence[str] = ()
    chooses_ciphers: bool
    connect_timeout: float = CONNECT_TIMEOUT
    notes: Sequence[str] = ()
    """Sentences about settings that may not have been honoured."""


async def read_config(address: SshAddress) -> HostConfig:
    if os.name != "posix":
        return await asyncio.to_thread(_from_asyncssh, address, [])
    config_file = address.ssh_config or await asyncio.to_thread(_config_in_another_home)
    try:
        resolved = await resolve_config(attrs.evolve(address, ssh_config=config_file))
        defaults = await resolve_config(SshAddress(address.host, ssh_config=os.devnull))
    except SetupError as error:
        return await asyncio.to_thread(_from_asyncssh, address, [f"asyncssh read the configuration, because {error}"])
    return await asyncio.to_thread(_from_ssh, address, resolved, defaults)


def parse_jumps(proxy_jump: str, destination: SshAddress) -> list[SshAddress]:
    """The hosts of a ProxyJump, each of which is `[ssh://][user@]host[:port]`."""
    jumps = []
    for jump in proxy_jump.split(","):
        user, _, place = jump.removeprefix("ssh://").rpartition("@")
        if not (found := re.fullmatch(r"(?:\[(.+)]|([^:]+))(?::(\d+))?/?", place)):
            raise SetupError(f"ProxyJump {jump} is not of the form [user@]host[:port]")
        ipv6, host, port = found.groups()
        jumps.append(SshAddress(ipv6 or host, int(port) if port else None, user or None, destination.ssh_config))
    return jumps


# Translating what `ssh -G` prints.


def _from_ssh(address: SshAddress, resolved: ResolvedConfig, defaults: ResolvedConfig) -> HostConfig:
    """Translate the output of `ssh -G`. `defaults` is its output with no configuration at all."""
    # ssh prints its defaults too. Where the user has chosen nothing, asyncssh keeps its own.
    chosen = {keyword: values for keyword, values in resolved.items() if values != defaults.get(keyword)}
    last = {keyword: values[-1] for keyword, values in resolved.items()}
    tokens = _token_values(address.host, last)

    def paths(keyword: str) -> list[str]:
        return [_expand_path(value, tokens) for value in chosen.get(keyword, ()) if value != "none"]

    def proxy(keyword: str) -> str | None:
        return None if last.get(keyword, "none") == "none" else _expand_tokens(last[keyword], tokens)

    proxy_jump, proxy_command = proxy("proxyjump"), proxy("proxycommand")
    if proxy_command and last.get("proxyusefdpass") == "yes":
        raise SetupError("ProxyUseFdpass is not supported")
    if "bindinterface" in chosen and not (proxy_command or proxy_jump):
        raise SetupError("BindInterface is not supported")
    known_hosts = [
        _expand_path(name, tokens)
        for keyword in ("userknownhostsfile", "globalknownhostsfile")
        for name in _file_names(last.get(keyword, "none"))
    ]
    timeout = last.get("connecttimeout", "none")
    unsupported = [keyword for keyword in chosen if keyword not in KNOWN_KEYWORDS]
    return HostConfig(
        options={**_asyncssh_options(last, chosen, tokens), **_algorithms(chosen)},
        proxy_jump=proxy_jump,
        proxy_command=proxy_command,
        identity_files=paths("identityfile"),
        certificate_files=paths("certificatefile"),
        identities_only=last.get("identitiesonly") == "yes",
        known_hosts_files=known_hosts,
        revoked_keys_files=paths("revokedhostkeys"),
        least_rsa_size=int(last["requiredrsasize"]) if "requiredrsasize" in chosen else 0,
        host_key_algorithms=last["hostkeyalgorithms"].split(",") if "hostkeyalgorithms" in chosen else (),
        chooses_ciphers="ciphers" in chosen,
        connect_timeout=max(int(timeout) if timeout.isdigit() else 0, CONNECT_TIMEOUT),
        notes=[f"SshTerminal does not honour {', '.join(unsupported)}"] if unsupported else [],
    )


def _asyncssh_options(last: Mapping[str, str], chosen: ResolvedConfig, tokens: Mapping[str, str]) -> dict[str, Any]:
    """asyncssh's arguments for the settings that it can apply by itself."""
    options: dict[str, Any] = {
        "config": [],
        "host": last["hostname"],
        "port": int(last["port"]),
        "username": last["user"],
        "family": _FAMILIES.get(last.get("addressfamily", ""), socket.AF_UNSPEC),
        "local_addr": (last["bindaddress"], 0) if "bindaddress" in last else None,
        "tcp_keepalive": last.get("tcpkeepalive") != "no",
        "preferred_auth": last.get("preferredauthentications", ()),
        "password_auth": last.get("passwordauthentication") != "no",
        "kbdint_auth": last.get("kbdinteractiveauthentication") != "no",
        "gss_delegate_creds": last.get("gssapidelegatecredentials") == "yes",
        "agent_path": _agent_socket(last.get("identityagent", "SSH_AUTH_SOCK"), tokens),
        "public_key_auth": last.get("pubkeyauthentication") not in ("no", "false"),
        "host_key_alias": last.get("hostkeyalias"),
        "send_env": chosen.get("sendenv", []),
        "env": dict(line.split("=", 1) for line in chosen.get("setenv", ())),
    }
    if last.get("compression") == "yes":
        options["compression_algs"] = ["zlib@openssh.com", "zlib", "none"]
    if (forwarded := last.get("forwardagent", "no")) != "no":
        options["agent_forwarding"] = True if forwarded == "yes" else _agent_socket(forwarded, tokens)
    size, seconds = map(int, last.get("rekeylimit", "0 0").split())
    if size:
        options["rekey_bytes"] = size
    if seconds:
        options["rekey_seconds"] = seconds
    if "pkcs11provider" in chosen and importlib.util.find_spec("pkcs11"):  # Without it, asyncssh tries no key at all.
        options["pkcs11_provider"] = last["pkcs11provider"]
    return options


def _algorithms(chosen: ResolvedConfig) -> dict[str, list[str]]:
    """asyncssh's arguments for the lists that the user has chosen, less the algorithms that it does not have."""
    options = {}
    for keyword, (argument, available) in _ALGORITHMS.items():
        for line in chosen.get(keyword, ()):
            options[argument] = [name for name in line.split(",") if name.encode() in available()]
            if not options[argument]:
                raise SetupError(f"none of the {keyword} {line} is supported")
    return options


def _agent_socket(value: str, tokens: Mapping[str, str]) -> str:
    """The path of an agent's socket, which is empty for none."""
    if variable := re.fullmatch(r"(SSH_AUTH_SOCK)|\$(\w+)", value):
        return os.environ.get(variable[1] or variable[2], "")
    return "" if value == "none" else os.path.expanduser(_expand_path(value, tokens))


def _file_names(line: str) -> list[str]:
    """Split the file names that `ssh -G` has joined with spaces. Full paths may hold spaces, and stay whole."""
    if line == "none":
        return []
    return re.split(" (?=[/~])" if line.startswith(("/", "~")) else " ", line)


# Reading the configuration where ssh cannot.


def _from_asyncssh(address: SshAddress, notes: Iterable[str]) -> HostConfig:
    """Have asyncssh read the user's file. It knows less of the syntax than ssh does."""
    files = [address.ssh_config] if address.ssh_config else list(filter(os.path.isfile, in_each_home(_USER_CONFIG)))[:1]
    options: dict[str, Any] = {"host": address.host, "port": address.port or (), "username": address.username or ()}
    reading: dict[str, Any] = {"config": files, "client_keys": None, "client_certs": [], "agent_identities": None}
    config: Any = asyncssh.SSHClientConnectionOptions(**options, **reading).config
    if config.has_match_final():
        config = asyncssh.SSHClientConnectionOptions(**options, **reading, final=True).config
    # asyncssh reads the files again for `Match final`, and older releases then forget what the alias had set.
    options.update(port=config.get("Port", ()), username=config.get("User", ()))
    proxies = [keyword for keyword in config.get_options(False) if keyword in ("ProxyJump", "ProxyCommand")]
    jump_is_first = proxies[:1] == ["ProxyJump"]  # The first of the two holds, even if it is `none`.
    if jump_is_first:
        options["proxy_command"] = None
    return HostConfig(
        options={**options, "config": files},
        proxy_jump=config.get("ProxyJump") if jump_is_first else None,
        identity_files=config.get("IdentityFile", ()),
        certificate_files=config.get("CertificateFile", ()),
        identities_only=bool(config.get("IdentitiesOnly")),
        known_hosts_files=[
            *config.get("UserKnownHostsFile", [_USER_KNOWN_HOSTS]),
            *config.get("GlobalKnownHostsFile", [_SYSTEM_KNOWN_HOSTS]),
        ],
        chooses_ciphers=bool(config.get("Ciphers")),
        notes=list(notes),
    )


# Expanding `~`, `%` tokens and variables, as ssh does.


def in_each_home(path: str) -> list[str]:
    """The places that a path in the home may mean. To Python `~` is $HOME, and to ssh it is the account's home."""
    account_home = _account_home()
    homes = dict.fromkeys([os.path.expanduser("~"), account_home])
    for start in ("~/", f"{account_home}/"):
        if path.startswith(start):
            return [os.path.join(home, path.removeprefix(start)) for home in homes]
    return [os.path.expanduser(path)]


def _account_home() -> str:
    with contextlib.suppress(ImportError, KeyError):  # Windows has no pwd, and a container's user may have no account.
        import pwd

        return pwd.getpwuid(os.getuid()).pw_dir.rstrip("/")
    return os.path.expanduser("~")


def _config_in_another_home() -> str | None:
    """The user's file, if $HOME leads to one that ssh would not find."""
    in_home, *in_account_home = in_each_home(_USER_CONFIG)
    differs = any(os.path.realpath(other) != os.path.realpath(in_home) for other in in_account_home)
    return in_home if differs and os.path.isfile(in_home) else None


def _token_values(alias: str, last: Mapping[str, str]) -> dict[str, str]:
    """What each of the TOKENS of ssh_config(5) stands for. `ssh -G` leaves them unexpanded in some settings.

    `last` has the last value that `ssh -G` printed for each keyword.
    """
    import pwd  # It is imported here because Windows does not have it.

    local_host = socket.gethostname()
    jump = re.sub(r".*[,@]|:\d+$", "", last.get("proxyjump", "")).strip("[]")
    connection = local_host + last["hostname"] + last["port"] + last["user"]
    return {
        "%": "%",
        "C": hashlib.sha1(os.fsencode(connection), usedforsecurity=False).hexdigest(),
        "d": _account_home(),
        "h": last["hostname"],
        "i": str(os.getuid()),
        "j": jump,
        "k": last.get("hostkeyalias", alias),
        "L": local_host.partition(".")[0],
        "l": local_host,
        "n": alias,
        "p": last["port"],
        "r": last["user"],
        "u": pwd.getpwuid(os.getuid()).pw_name,
    }


def _expand_tokens(text: str, tokens: Mapping[str, str]) -> str:
    return re.sub("%(.)", lambda found: tokens.get(found[1], found[0]), text)


def _expand_path(path: str, tokens: Mapping[str, str]) -> str:
    return re.sub(r"\$\{(\w+)}", lambda found: os.environ.get(found[1], found[0]), _expand_tokens(path, tokens))

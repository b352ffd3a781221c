"""`SshTerminal` beside `ssh`, on the same configuration and the same server."""

import asyncio
import contextlib
import getpass
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cerulean_async import CeruleanError, ConnectionLostError, HostKeyError, SetupError, SshTerminal
from tests.kit.processes import holdings
from tests.kit.sshd import CHEAP_KEX, HOST_KEY, KEY, private_sshd
from tests.kit.waiting import until

# Who logged in, from which address, and what of the client's came along.
LOOK = 'echo "$(id -un) ${SSH_CONNECTION%% *} [$LC_SITE] ${SSH_AUTH_SOCK:+agent}"'


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True)


def public(key):
    return Path(f"{key}.pub").read_text().strip()


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """A cluster and a gateway, the keys that they use, and an agent that holds the client's."""
    keys = tmp_path_factory.mktemp("keys")
    for name in ("authority", "certified", "other", "host"):
        keygen("-t", "ed25519", "-N", "", "-f", keys / name)
    keygen("-t", "rsa", "-b", "2048", "-N", "", "-f", keys / "rsa")
    keygen("-k", "-f", keys / "list.krl", keys / "other.pub")
    shutil.copy(f"{HOST_KEY}.pub", keys / "host.pub")
    keygen("-s", keys / "authority", "-I", "host", "-h", "-n", "127.0.0.1", keys / "host.pub")
    settings = {
        "HostKey": f"{HOST_KEY}\nHostKey {keys}/rsa",
        "HostCertificate": keys / "host-cert.pub",
        "TrustedUserCAKeys": keys / "authority.pub",
        "AcceptEnv": "LC_SITE",
        "KexAlgorithms": f"{CHEAP_KEX},sntrup761x25519-sha512@openssh.com",
    }
    with (
        private_sshd(**settings) as cluster,
        private_sshd() as gateway,
        subprocess.Popen(["ssh-agent", "-D", "-a", keys / "agent"], stdout=subprocess.DEVNULL) as agent,
    ):
        try:
            keygen("-s", keys / "authority", "-I", "user", "-n", cluster.user, keys / "certified.pub")
            (keys / "certified-cert.pub").rename(keys / f"certificate-{cluster.user}")
            asyncio.run(until((keys / "agent").exists))
            subprocess.run(["ssh-add", "-q", KEY], env={**os.environ, "SSH_AUTH_SOCK": f"{keys}/agent"}, check=True)
            yield cluster, gateway, keys
        finally:
            agent.terminate()


class Client:
    """Writes the configuration for `alpha`. A case's lines come first, and so win over the working ones."""

    def __init__(self, servers, folder):
        self.cluster, self.gateway, keys = servers
        self.config, self.known_hosts = folder / "config", folder / "known_hosts"
        self.names = {
            "folder": folder,
            "keys": keys,
            "key": KEY,
            "port": self.cluster.port,
            "user": self.cluster.user,
            "place": f"[127.0.0.1]:{self.cluster.port}",
            "host_key": public(HOST_KEY),
            "rsa_host_key": public(keys / "rsa"),
            "authority": public(keys / "authority"),
            "gateway": f"{self.gateway.user}@127.0.0.1:{self.gateway.port}",
            "through_gateway": f"ssh -F {self.gateway.ssh_config} -W %h:%p {self.gateway.alias}",
            "gateway_config_from_home": os.path.relpath(self.gateway.ssh_config, Path.home()),
        }
        shutil.copy(KEY, folder / f"key-{self.cluster.user}-{getpass.getuser()}")
        (folder / "jump.conf").write_text("ProxyJump gateway\n")

    def configure(self, lines, known_hosts="{place} {host_key}"):
        self.known_hosts.write_bytes(known_hosts.format(**self.names).encode("latin-1") + b"\n")
        shutil.copy(self.known_hosts, self.known_hosts.with_name(f"hosts of {self.cluster.user}"))
        own_key = {"IdentityFile": None} if "IdentityFile" in lines else {}
        self.config.write_text(
            f"Host alpha\n{lines.format(**self.names)}\n"
            + self.cluster.host_entry("alpha", UserKnownHostsFile=self.known_hosts, **own_key)
            + self.gateway.host_entry("gateway alpha-gateway 127.0.0.1")
        )

    async def by_ssh(self):
        before = self.gateway.logins
        kex = [] if "KexAlgorithms" in self.config.read_text() else [f"-oKexAlgorithms={CHEAP_KEX}"]
        ssh = ["ssh", "-F", self.config, "-oBatchMode=yes", *kex, "alpha", LOOK]
        result = await asyncio.to_thread(subprocess.run, ssh, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return (result.stdout, self.gateway.logins - before) if result.returncode == 0 else None

    async def by_terminal(self):
        before = self.gateway.logins
        async with SshTerminal("alpha", ssh_config=self.config) as terminal:
            return (await terminal.run(LOOK)).stdout, self.gateway.logins - before


@pytest.fixture
def client(servers, tmp_path, monkeypatch):
    monkeypatch.setenv("LC_SITE", "sent")
    monkeypatch.setenv("SHELL", "/bin/sh")
    monkeypatch.setenv("SITE_AGENT", str(servers[2] / "agent"))
    monkeypatch.setenv("SITE_FOLDER", str(tmp_path))
    return Client(servers, tmp_path)


SETTINGS = {
    "command substitution in ProxyCommand": "ProxyCommand $(echo ssh) $(echo {through_gateway} | cut -c 5-)",
    "tilde in ProxyCommand": "ProxyCommand ssh -F ~/{gateway_config_from_home} -W %h:%p private",
    "pipe and variable in ProxyCommand": "ProxyCommand cat | ${{SITE_SSH:-env}} {through_gateway}",
    "ProxyCommand that talks on stderr": "ProxyCommand {through_gateway} -vvv",
    "ProxyJump under Match final": "Match final originalhost alpha\nProxyJump gateway",
    "ProxyJump under Match exec": 'Match exec "test %n = alpha"\nProxyJump gateway',
    "ProxyJump in an included file": "Include {folder}/*.conf",
    "ProxyJump as a URL to an address": "ProxyJump ssh://{gateway}",
    "tokens in ProxyJump": "ProxyJump %n-gateway",
    "ProxyJump none before a jump": "ProxyJump none\nHost * !gateway\nProxyJump gateway",
    "ProxyCommand none before a jump": "ProxyCommand none\nHost * !gateway\nProxyJump gateway",
    "ProxyCommand before a jump": "ProxyCommand {through_gateway}\nProxyJump 127.0.0.1:1",
    "times with units": "ServerAliveInterval 1m\nConnectTimeout 1m30s\nRekeyLimit 1G 1h",
    "no count of keep-alives": "ServerAliveCountMax 0",
    "comments, quotes and equals signs": 'Port = {port} # the login node\nUser="{user}" # not root',
    "PKCS11Provider": "PKCS11Provider {folder}/missing.so",
    "methods that the server does not offer": "GSSAPIAuthentication yes\nHostbasedAuthentication yes",
    "an order of methods": "PreferredAuthentications gssapi-with-mic,publickey\nPubkeyAuthentication unbound",
    "tokens in IdentityFile": "IdentityFile ${{SITE_FOLDER}}/key-%r-%u",
    "a certificate": "IdentityFile {keys}/certified\nCertificateFile {keys}/certificate-%r",
    "a missing certificate": "CertificateFile {folder}/missing",
    "an agent named by a variable": "IdentityFile {key}.pub\nIdentityAgent $SITE_AGENT",
    "a forwarded agent": "IdentityAgent {keys}/agent\nForwardAgent yes",
    "tokens and spaces in UserKnownHostsFile": 'UserKnownHostsFile {folder}/missing "{folder}/hosts of %r"',
    "GlobalKnownHostsFile": "UserKnownHostsFile none\nGlobalKnownHostsFile {folder}/known_hosts",
    "lists of algorithms": "Ciphers ^aes128-ctr\nMACs -umac*\nKexAlgorithms -diffie*\nCompression yes",
    "older signatures allowed": "HostKeyAlgorithms +ssh-rsa\nPubkeyAcceptedKeyTypes +ssh-rsa",
    "BindAddress": "BindAddress 127.0.0.2\nAddressFamily inet",
    "SendEnv": "SendEnv LC_S*",
    "SetEnv beside SendEnv": "SendEnv LC_SITE\nSetEnv LC_SITE=set",
    "SendEnv taken back": "SendEnv LC_*\nSendEnv -LC_*",
    "a keyword of another platform": "IgnoreUnknown UseKeychain\nUseKeychain yes",
    "settings for a person": "RequestTTY no\nForwardX11 yes\nVisualHostKey yes\nLogLevel QUIET",
    "SetEnv": 'SetEnv LC_SITE="a b=c"',
    "a revoked key of another host": "RevokedHostKeys {keys}/other.pub",
}
KNOWN_HOSTS = {
    "a stray word": "oops\n{place} {host_key}",
    "an unknown marker and a broken hash": "@odd host {host_key}\n|1|broken {host_key}\n{place} {host_key}",
    "bytes that are not UTF-8": "# caf\xe9\n{place} {host_key} caf\xe9",
    "only the server's second key": "{place} {rsa_host_key}",
    "an authority": "@cert-authority * {authority}",
    "no port": "127.0.0.1 {host_key}",
    "a pattern, tabs and a carriage return": " \tother,[127.0.?.*]:{port}\t{host_key}\r",
    "an old key before the present one": "{place} {authority}\n{place} {host_key}",
}


@pytest.mark.parametrize("lines", SETTINGS.values(), ids=SETTINGS)
async def test_the_terminal_logs_in_as_ssh_does(client, lines):
    client.configure(lines)
    expected = await client.by_ssh()
    assert expected
    assert await client.by_terminal() == expected


@pytest.mark.parametrize("known_hosts", KNOWN_HOSTS.values(), ids=KNOWN_HOSTS)
async def test_the_terminal_trusts_the_host_that_ssh_trusts(client, known_hosts):
    client.configure("HostKeyAlgorithms +ssh-rsa\nUpdateHostKeys no", known_hosts)
    expected = await client.by_ssh()
    assert expected
    assert await client.by_terminal() == expected


@pytest.mark.parametrize("hashed", [False, True], ids=["plain", "hashed"])
async def test_names_in_known_hosts_match_in_any_case(client, hashed):
    client.configure("HostKeyAlias Login.Alpha\nUpdateHostKeys no", "LOGIN.alpha {host_key}")
    if hashed:
        keygen("-H", "-f", client.known_hosts)
    expected = await client.by_ssh()
    assert expected
    assert await client.by_terminal() == expected


async def test_a_word_of_a_known_hosts_files_name_is_not_taken_for_another_file(client, tmp_path, monkeypatch):
    client.configure('UserKnownHostsFile "{folder}/no known_hosts"')
    monkeypatch.chdir(tmp_path)
    assert not await client.by_ssh()
    with pytest.raises(HostKeyError):
        await client.by_terminal()


@pytest.mark.parametrize(
    ("lines", "known_hosts"),
    [
        ("StrictHostKeyChecking no\nUserKnownHostsFile /dev/null", ""),
        ("NoHostAuthenticationForLocalhost yes", ""),
        ("KnownHostsCommand /bin/echo {place} {host_key}", ""),
        ("KexAlgorithms sntrup761x25519-sha512@openssh.com", "{place} {host_key}"),
        ("BindInterface lo", "{place} {host_key}"),
        ("RevokedHostKeys {keys}/list.krl", "{place} {host_key}"),
        ("ProxyUseFdpass yes\nProxyCommand {python} {folder}/pass_socket.py %p", "{place} {host_key}"),
    ],
    ids=lambda value: value.partition(" ")[0].strip("{}"),
)
async def test_what_only_ssh_can_do_is_named_in_an_error_that_points_to_openssh(client, tmp_path, lines, known_hosts):
    (tmp_path / "pass_socket.py").write_text(
        "import socket, sys\n"
        "link = socket.create_connection(('127.0.0.1', int(sys.argv[1])))\n"
        "socket.send_fds(socket.socket(fileno=1), [b'0'], [link.fileno()])\n"
    )
    client.names["python"] = sys.executable
    client.configure(lines, known_hosts)
    assert await client.by_ssh()
    with pytest.raises(CeruleanError, match=rf"(?i){lines.split()[0]}.*\+openssh"):
        await client.by_terminal()


@pytest.mark.parametrize(
    ("lines", "known_hosts", "error"),
    [
        ("RevokedHostKeys {keys}/host.pub", "{place} {host_key}", HostKeyError),
        ("", "{place} {host_key}\n@revoked * {host_key}", HostKeyError),
        ("RequiredRSASize 3072", "{place} {rsa_host_key}", HostKeyError),
        ("PubkeyAuthentication no", "{place} {host_key}", PermissionError),
        ("IdentityFile {keys}/other\nIdentityAgent {keys}/agent", "{place} {host_key}", PermissionError),
        ("Ciphers aes128-cbc", "{place} {host_key}", SetupError),
    ],
    ids=["RevokedHostKeys", "revoked", "RequiredRSASize", "PubkeyAuthentication", "IdentitiesOnly", "Ciphers"],
)
async def test_what_stops_ssh_stops_the_terminal(client, lines, known_hosts, error):
    client.configure(lines, known_hosts)
    assert not await client.by_ssh()
    with pytest.raises(error):
        await past_early_hang_ups(client.by_terminal, lines)


async def past_early_hang_ups(log_in, lines):
    """With no cipher in common, the server hangs up at once. Now and then asyncssh sees that before the ciphers.

    That login counts as a lost connection, and the next one gives the cause.
    """
    for _ in range(3 if "Ciphers" in lines else 0):
        with contextlib.suppress(ConnectionLostError):
            return await log_in()
    return await log_in()


async def test_a_proxy_command_that_fails_is_quoted(client):
    client.configure("ProxyCommand sh -c 'echo the token has expired >&2'")
    with pytest.raises(ConnectionLostError, match="the token has expired"):
        await client.by_terminal()


@pytest.mark.parametrize(
    ("lines", "words"), [("ProxyCommand no-such-program %h", "no-such-program"), ("Ciphers aes128-cbc", "aes128-ctr")]
)
async def test_a_setting_that_can_never_work_is_no_outage(client, kind, lines, words):
    client.configure(lines)
    async with kind("alpha", ssh_config=client.config) as terminal:
        with pytest.raises(SetupError, match=words):
            await past_early_hang_ups(lambda: terminal.run("true"), lines)


def test_a_proxy_command_can_ask_the_user_and_outlasts_ctrl_c(client):
    client.configure("ProxyCommand sh -c 'read code </dev/tty && [ $code = 1234 ] && exec {through_gateway}'")
    program = f"""if True:
        import asyncio, fcntl, os, signal, termios
        from cerulean_async import SshTerminal
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, lambda *_: None)
        async def main():
            async with SshTerminal("alpha", ssh_config={str(client.config)!r}) as terminal:
                before = await terminal.run("echo $SSH_CONNECTION")
                os.killpg(0, signal.SIGINT)
                print(before == await terminal.run("echo $SSH_CONNECTION"))
        asyncio.run(main())
    """
    keyboard, tty = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(tty, "rb") as stdin:
        keys.write(b"1234\n")
        command = [sys.executable, "-c", program]
        result = subprocess.run(command, stdin=stdin, capture_output=True, text=True, start_new_session=True)
    assert result.stdout == "True\n", result.stderr


async def test_closing_ends_a_proxy_command_that_hangs(client, tmp_path):
    client.configure("ProxyCommand sh -c 'touch {folder}/began; sleep 300'")
    before = holdings()
    async with SshTerminal("alpha", ssh_config=client.config) as terminal:
        call = asyncio.create_task(terminal.run("true"))
        await until((tmp_path / "began").exists)
    with pytest.raises(ConnectionLostError):
        await call
    assert holdings() <= before


async def test_the_settings_that_ssh_finds_by_itself_are_used(client, tmp_path, monkeypatch):
    """The system's file is not a test's to change, so this ssh has a default file of its own."""
    client.configure("ProxyJump gateway")
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {client.config} "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    getaddrinfo = asyncio.get_running_loop().getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host == "127.0.0.1", f"{host} was taken for a host's name"
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", only_loopback)
    async with SshTerminal("alpha") as terminal:
        assert (await terminal.run("id -un")).stdout == f"{client.cluster.user}\n"


@pytest.mark.parametrize("case", ["ProxyJump under Match final", "ProxyCommand none before a jump", "SendEnv"])
async def test_a_machine_without_ssh_takes_the_same_route(client, monkeypatch, tmp_path, case):
    client.configure(SETTINGS[case])
    expected = await client.by_ssh()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        assert await client.by_terminal() == expected


async def test_a_keyword_that_this_ssh_rejects_does_not_stop_the_terminal(client):
    client.configure("UseKeychain yes")
    assert not await client.by_ssh()
    assert (await client.by_terminal())[0].startswith(client.cluster.user)

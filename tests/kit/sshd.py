"""A real sshd for one test to configure or restart, on a free loopback port, with a throw-away account.

with private_sshd(MaxSessions=1, shell="/usr/bin/tcsh") as sshd:
    terminal = SshTerminal(sshd.alias, ssh_config=sshd.ssh_config)
"""

import contextlib
import hmac
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from filelock import FileLock

from tests.kit import testbed
from tests.kit.relay import Relay

KEY = testbed.TESTBED / "sshd/id_ed25519"
HOST_KEY = testbed.TESTBED / "sshd/host_key"
CHATTY = "echo 'Welcome to the cluster'; echo 'Your quota is nearly used up' >&2; printf 'no newline'\n"
CHEAP_KEX = "curve25519-sha256"  # The default of ssh, sntrup761, would take most of the CPU time of a login.
_CODE_SECRET = b"a secret for tests.."


class PrivateSshd:
    """A running sshd, with its log and a client's configuration. `private_sshd` makes one."""

    alias = "private"

    def __init__(self, folder, user):
        self.folder = folder
        self.user = user
        self.home = Path(f"~{user}").expanduser()
        self.ssh_config = folder / "ssh_config"
        self.known_hosts = folder / "known_hosts"
        self.authorized_keys = folder / "authorized_keys"
        self._program = folder / folder.name  # sshd takes its own name for that of its PAM service.
        self._codes_used = 0
        # This socket is bound but does not listen, which keeps the port from others even while sshd is stopped.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self._process = None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def logins(self):
        return len(re.findall(r"^Accepted \S+ for ", self.log, re.MULTILINE))

    @property
    def connections(self):
        return self.log.count("Connection from ")

    def relay(self, **options):
        return Relay(self.port, ssh_config=self.ssh_config, host=self.alias, **options)

    def host_entry(self, alias, **options):
        """A block of ssh_config that leads here. An option that is `None` is left out."""
        options = {
            "HostName": "127.0.0.1",
            "Port": self.port,
            "User": self.user,
            "IdentityFile": KEY,
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "UserKnownHostsFile": self.known_hosts,
            **options,
        }
        return f"Host {alias}\n" + "".join(f"    {name} {value}\n" for name, value in options.items() if value)

    def configure_client(self, **options):
        self.ssh_config.write_text(self.host_entry(self.alias, **options))

    def next_code(self):
        """The next one-time code, by RFC 4226."""
        digest = hmac.digest(_CODE_SECRET, self._codes_used.to_bytes(8), "sha1")
        self._codes_used += 1
        return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"

    def processes(self):
        """What the account runs, as `PID COMMAND` lines."""
        listing = _output("ps", "-ww", "-u", self.user, "-o", "stat=,pid=,args=")
        return [line.split(None, 1)[1] for line in listing.splitlines() if not line.startswith("Z")]

    def start(self):
        ready = self.log.count("Server listening")
        command = [self._program, "-D", "-f", self.folder / "sshd_config", "-E", self.folder / "log"]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + 60
        while self.log.count("Server listening") == ready:
            assert self._process.poll() is None, self.log
            assert time.monotonic() < deadline, self.log
            time.sleep(0.01)

    def stop(self):
        """End the listener and its connections, as a reboot of the login node would."""
        if process := self._process:
            self._process = None
            process.send_signal(signal.SIGSTOP)  # It must accept no more connections while they are listed.
            monitors = _children([process.pid])
            _kill([*monitors, *_children(monitors)])
            process.kill()
            process.wait()

    def restart(self):
        self.stop()
        self.start()


@contextlib.contextmanager
def private_sshd(*, shell="/bin/bash", profile=None, password=None, one_time_code=False, user=None, **settings):
    """Start an sshd, whose `settings` are those of sshd_config.

    Args:
        profile: Shell code for every start-up file of the account, such as `CHATTY`.
        password: Logins need it, and no key works.
        one_time_code: After the key or the password, logins need `next_code()`, by keyboard-interactive.
        user: An existing account, such as `testbed.USER` for running jobs. It is left as it is.
    """
    testbed.need("sshd")
    assert not user or (shell, profile, password) == ("/bin/bash", None, None), "these need a throw-away account"
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(testbed.shared_folder())
        folder = folder / f"cerulean-sshd-{secrets.token_hex(4)}"
        folder.mkdir()
        sshd = PrivateSshd(folder, user or stack.enter_context(_account(folder / "home", shell, profile, password)))
        stack.enter_context(sshd._reservation)
        stack.enter_context(_pam_service(folder, sshd.user, password, one_time_code))
        if one_time_code:  # PAM then asks for the password too, if there is one.
            methods = "keyboard-interactive" if password else "publickey,keyboard-interactive"
        else:
            methods = "password" if password else "publickey"
        settings = {
            "ListenAddress": f"127.0.0.1:{sshd.port}",
            "HostKey": HOST_KEY,
            "KexAlgorithms": CHEAP_KEX,
            "PidFile": "none",
            "LogLevel": "VERBOSE",
            "AllowUsers": sshd.user,
            "AuthorizedKeysFile": sshd.authorized_keys,
            "StrictModes": "no",
            "UsePAM": "yes",
            "AuthenticationMethods": methods,
            **settings,
        }
        (folder / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        (folder / "log").touch()
        shutil.copy(f"{KEY}.pub", sshd.authorized_keys)
        sshd.known_hosts.write_text(f"[127.0.0.1]:{sshd.port} {Path(f'{HOST_KEY}.pub').read_text()}")
        sshd.configure_client()
        sshd._program.symlink_to("/usr/sbin/sshd")
        stack.callback(sshd.stop)
        sshd.start()
        yield sshd


@contextlib.contextmanager
def _account(home, shell, profile, password):
    uid = 100_000 + secrets.randbelow(10**9)  # It is new each time, as an earlier account's processes may linger.
    user = f"cerulean{uid}"
    hashed = _output("openssl", "passwd", "-6", "-stdin", input=password).strip() if password else "*"
    lock = FileLock(testbed.TESTBED / "accounts.lock")
    with lock:
        options = ["-l", "-M", "-N", "-K", "SUB_UID_COUNT=0", "-K", "SUB_GID_COUNT=0", "-K", f"UID_MAX={uid}"]
        subprocess.run(["useradd", *options, "-u", str(uid), "-d", home, "-s", shell, "-p", hashed, user], check=True)
    try:
        home.mkdir()
        os.chown(home, uid, -1)
        if profile:
            for name in [".cshrc"] if shell.endswith("csh") else [".bash_profile", ".bashrc"]:
                (home / name).write_text(profile)
        yield user
    finally:
        _kill(_output("ps", "-u", user, "-o", "pid=").split())
        with lock:
            subprocess.run(["userdel", "--force", user], check=True, capture_output=True)


@contextlib.contextmanager
def _pam_service(folder, user, password, one_time_code):
    """Make a PAM service for this sshd alone. The system's own are not touched."""
    rules = ["auth requisite pam_unix.so nodelay"] if password else []
    if one_time_code:
        (folder / "codes").write_text(f"HOTP {user} - {_CODE_SECRET.hex()}\n")
        rules.append(f"auth required pam_oath.so usersfile={folder}/codes window=20")
    rules += [f"{stage} required pam_permit.so" for stage in ("auth", "account", "session")]
    service = Path("/etc/pam.d", folder.name)
    service.write_text("\n".join(rules) + "\n")
    try:
        yield
    finally:
        service.unlink()


def _output(*command, input=None):
    return subprocess.run(command, input=input, stdout=subprocess.PIPE, text=True).stdout


def _children(parents):
    """The children that are sshd themselves, and not the commands that it runs."""
    return _output("pgrep", "-P", ",".join(map(str, parents)), "sshd").split() if parents else []


def _kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)

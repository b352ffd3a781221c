"""A loopback TCP relay in front of an sshd, to slow, cut, freeze and count its connections.

In a test it runs on threads, so that it outlasts any event loop:

    with Relay(delay=0.025) as relay:  # A round trip of 50 ms.
        terminal = SshTerminal(relay.alias, ssh_config=relay.ssh_config)

A benchmark takes `relay_process`, which does not share the client's interpreter. By hand:

    python -m tests.kit.relay --delay 0.025
"""

import argparse
import contextlib
import queue
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.kit import testbed

ALIAS = "relay"
UP, DOWN = "up", "down"
"""From the client to the server, and back."""


class Relay:
    """Passes connections on to the sshd on `port`, and breaks them on demand.

    `delay` is in seconds, each way. `ssh_config` and `host` say how that sshd is reached directly.
    """

    def __init__(
        self, port=testbed.SSH_PORT, *, delay=0.0, ssh_config=testbed.SSH_CONFIG, host=testbed.SSH_HOST, alias=ALIAS
    ):
        self.delay, self.alias = delay, alias
        self.connections = 0
        """How many it has passed on, which is how many logins were tried."""
        self.refused = 0
        self.cuts = 0
        """How many times a cut hit an open connection."""
        self.passed = {UP: 0, DOWN: 0}
        """How many bytes it has delivered in each direction."""
        self._target, self._direct = port, (ssh_config, host)
        self._state = threading.Condition()
        self._open = set()
        self._threads = []
        self._budgets = {}
        self._before_cut = None
        self._frozen_at_birth = set()
        self._refusing = False

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._folder = tempfile.TemporaryDirectory(prefix="cerulean-relay-")
        self.ssh_config = Path(self._folder.name, "ssh_config")
        config, host = self._direct
        self.ssh_config.write_text(
            f"Host {self.alias}\n    Port {self.port}\n    HostKeyAlias [127.0.0.1]:{self._target}\n"
            + re.sub(rf"(?m)^Host {host}(?= |$)", f"Host {self.alias} {host}", Path(config).read_text())
        )
        self._acceptor = _start(self._accept)
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.cut()
        for thread in self._threads:
            thread.join()
        self._folder.cleanup()

    @property
    def open_connections(self):
        return len(self._open)

    def cut(self):
        """Drop every open connection, with whatever is on its way. New ones work."""
        with self._state:
            self.cuts += bool(self._open)
            self._budgets.clear()
            for connection in list(self._open):
                self._drop(connection)

    def cut_after(self, size, direction, *, first=None):
        """Deliver `size` more bytes in that direction, and cut in place of the next.

        A cut also loses what a busy receiver has not yet read. To wait for it, pass a function as `first`.
        """
        with self._state:
            self._budgets[direction], self._before_cut = size, first

    def freeze(self, *directions, new_too=True):
        """Hold back everything, or these directions, and close nothing.

        With `new_too=False` later connections work, as when a firewall has forgotten the old one.
        """
        with self._state:
            held = set(directions or (UP, DOWN))
            self._frozen_at_birth = held if new_too else set()
            for connection in self._open:
                connection.frozen = held

    def thaw(self):
        with self._state:
            self._frozen_at_birth = set()
            for connection in self._open:
                connection.frozen = set()
            self._state.notify_all()

    def refuse(self, refusing=True):
        """Close each new connection at once, as a busy sshd does. Open ones go on."""
        self._refusing = refusing

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            try:
                if self._refusing:
                    raise ConnectionRefusedError
                server = socket.create_connection(("127.0.0.1", self._target))
            except OSError:
                self.refused += 1
                client.close()
                continue
            with self._state:
                connection = _Connection(client, server, self._frozen_at_birth)
                self._open.add(connection)
                self.connections += 1
            self._threads = [*filter(threading.Thread.is_alive, self._threads), _start(self._serve, connection)]

    def _serve(self, connection):
        client, server = connection.sockets
        with client, server:
            threads = []
            for direction, source, sink in ((UP, client, server), (DOWN, server, client)):
                on_the_way = queue.SimpleQueue()  # SSH's own windows bound it.
                threads.append(_start(self._receive, source, on_the_way))
                threads.append(_start(self._deliver, connection, direction, on_the_way, sink))
            for thread in threads:
                thread.join()

    def _receive(self, source, on_the_way):
        with contextlib.suppress(OSError):
            while data := source.recv(2**20):
                on_the_way.put((time.monotonic() + self.delay, data))
        on_the_way.put((time.monotonic() + self.delay, b""))

    def _deliver(self, connection, direction, on_the_way, sink):
        with contextlib.suppress(OSError):
            while True:
                due, data = on_the_way.get()
                if (pause := due - time.monotonic()) > 0:
                    time.sleep(pause)
                with self._state:
                    self._state.wait_for(lambda: direction not in connection.frozen or connection not in self._open)
                    if not data or connection not in self._open:
                        break
                    allowed = data[: self._budgets.get(direction)]
                    if direction in self._budgets:
                        self._budgets[direction] -= len(allowed)
                    self.passed[direction] += len(allowed)
                sink.sendall(allowed)
                if len(allowed) < len(data):
                    try:
                        if self._before_cut:
                            self._before_cut()
                    finally:
                        self.cut()
        with self._state:
            self._drop(connection)

    def _drop(self, connection):
        if connection in self._open:
            self._open.remove(connection)
            for end in connection.sockets:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            self._state.notify_all()


class _Connection:
    """The two sockets of one relayed connection, and the directions in which it is frozen."""

    def __init__(self, client, server, frozen):
        self.sockets = (client, server)
        self.frozen = frozen
        for end in self.sockets:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


@contextlib.contextmanager
def relay_process(delay):
    """A relay to the testbed in a process of its own. Yields the ssh_config in which `ALIAS` leads through it."""
    command = [sys.executable, "-m", "tests.kit.relay", "--delay", str(delay)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:
        yield Path(process.stdout.readline().strip())


def main():
    parser = argparse.ArgumentParser(
        description="Relay to the testbed's sshd. Prints the path of an ssh_config, and runs until its input ends."
    )
    parser.add_argument("--delay", type=float, default=0, help="seconds, each way")
    parser.add_argument("--alias", default=ALIAS, help="the name that leads through the relay")
    with Relay(**vars(parser.parse_args())) as relay, contextlib.suppress(KeyboardInterrupt):
        print(relay.ssh_config, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()

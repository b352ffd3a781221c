"""A forward and its link: what the server forbids, reconnects, the user's ControlMaster, and what is left behind."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from cerulean_async import ConnectionLostError, LocalTerminal, OpenSshTerminal, SetupError, SshTerminal
from cerulean_async.terminals.forwarding import check
from cerulean_async.terminals.remote.master_tunnel import MasterTunnel
from tests.kit import testbed
from tests.kit.cancelling import Call, both_ways
from tests.kit.processes import holdings
from tests.kit.tcp import Server, ask, connected, is_refused, rest
from tests.kit.waiting import is_empty, until

pytestmark = pytest.mark.usefixtures("no_error_is_logged")
every_link = pytest.mark.parametrize("link", ["ssh", "openssh", "borrowed"])


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture(autouse=True)
def temporary(monkeypatch):
    """The folder for temporary files. Its name has characters that mean something to ssh."""
    with tempfile.TemporaryDirectory(prefix="a: b") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)


@contextlib.asynccontextmanager
async def users_master(host, *settings):
    """The process of a ControlMaster that the user has opened, and that ssh_config now names."""
    path = host.ssh_config.with_name("master")
    if "ControlPath" not in (config := host.ssh_config.read_text()):
        host.ssh_config.write_text("\n".join([f"ControlPath {path}", *settings, config]))
    command = ["ssh", "-F", host.ssh_config, "-qNM", host.alias]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as master:
        try:
            await until(path.exists)
            yield master
        finally:
            master.kill()  # An ssh that is busy can miss SIGTERM until its next wake-up.
            path.unlink(missing_ok=True)


@contextlib.asynccontextmanager
async def terminal_on(link, host):
    kind = SshTerminal if link == "ssh" else OpenSshTerminal
    async with (
        users_master(host) if link == "borrowed" else contextlib.nullcontext(),
        kind(host.alias, ssh_config=host.ssh_config) as terminal,
    ):
        yield terminal


def open_files(process):
    return {os.path.realpath(file) for file in Path(f"/proc/{process.pid}/fd").iterdir()}


async def enter(terminal, *arguments):
    async with terminal.forward(*arguments):
        pass


@every_link
async def test_a_server_that_forbids_forwards_is_named_whether_or_not_the_target_listens(link, start_sshd, server):
    sshd = start_sshd(AllowTcpForwarding="no")
    async with terminal_on(link, sshd) as terminal:
        for target in (contextlib.nullcontext(), server.serving()):
            async with target:
                with pytest.raises(SetupError, match=rf"forbids a forward to port {server.port}.*AllowTcpForwarding"):
                    await enter(terminal, server.port)
        assert (await terminal.run("echo fine")).stdout == "fine\n"
    assert sshd.logins == 1


@every_link
async def test_a_key_that_may_reach_one_target_reaches_that_one_alone(link, sshd, server):
    sshd.authorized_keys.write_text(f'permitopen="localhost:{server.port}" {sshd.authorized_keys.read_text()}')
    async with terminal_on(link, sshd) as terminal, server.serving():
        with pytest.raises(SetupError, match="forbids a forward"):
            await enter(terminal, server.port, "127.0.0.1")
        async with terminal.forward(server.port) as port:
            assert await ask(port) == b"hello"


@pytest.mark.parametrize("link", ["local", "ssh", "openssh", "borrowed"])
async def test_a_host_that_does_not_exist_is_named(link, relay):
    name = "a..invalid"  # It is malformed, so the resolver fails without a query.
    async with LocalTerminal() if link == "local" else terminal_on(link, relay) as terminal:
        with pytest.raises(SetupError, match=f"knows no host {name}"):
            await enter(terminal, 80, name)


async def test_the_port_survives_a_cut_and_an_outage_with_one_login_for_all_clients(reach, relay, server, caplog):
    async with server.serving(), reach(relay) as terminal, terminal.forward(server.port) as port:
        async with connected(port) as (reader, writer):
            writer.write(b"!")
            assert await reader.read(1) == b"!"
            await terminal.run("true")
            assert relay.connections == 1
            relay.refuse()
            relay.cut()
            assert await rest(reader) == b""
        await until(lambda: ask(port), lambda answer: answer == b"" and "cannot connect to" in caplog.text)

        relay.refuse(False)
        assert await asyncio.gather(*(ask(port) for _ in range(10))) == [b"hello"] * 10
        await terminal.run("true")
        assert relay.connections == 2


async def test_a_client_that_arrives_as_the_master_dies_is_served_by_the_next_login(sshd, server, monkeypatch):
    connect, connections = MasterTunnel._connect, []

    async def noting(*arguments):
        await connect(*arguments)
        connections.append(arguments)

    async with (
        users_master(sshd) as master,
        server.serving(),
        OpenSshTerminal(sshd.alias, ssh_config=sshd.ssh_config) as terminal,
        terminal.forward(server.port) as port,
    ):
        monkeypatch.setattr(MasterTunnel, "_connect", noting)
        master.send_signal(signal.SIGSTOP)
        answer = asyncio.ensure_future(ask(port))
        await until(lambda: connections)
        master.kill()
        assert await answer == b"hello"


async def test_the_users_master_is_left_as_it_was_with_its_own_forward(sshd, server, temporary):
    own = sshd.folder / "own"
    async with (
        users_master(sshd, f"LocalForward {own} localhost:{server.port}") as master,
        OpenSshTerminal(sshd.alias, ssh_config=sshd.ssh_config) as terminal,
    ):
        await until(own.exists)
        before = open_files(master)
        async with terminal.forward(server.port) as port, server.serving():
            assert await ask(port) == b"hello"
        await terminal.aclose()
        await until(lambda: open_files(master), lambda files: files <= before)
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(own))
    assert (sshd.logins, list(temporary.iterdir())) == (1, [])


async def test_the_port_leads_through_the_users_next_master(sshd, server):
    async with server.serving(), contextlib.AsyncExitStack() as stack:
        async with users_master(sshd):
            terminal = await stack.enter_async_context(OpenSshTerminal(sshd.alias, ssh_config=sshd.ssh_config))
            port = await stack.enter_async_context(terminal.forward(server.port))
        async with users_master(sshd):
            assert await ask(port) == b"hello"
    assert sshd.logins == 2


async def test_a_client_that_is_killed_leaves_the_users_master_clean(sshd, server, temporary):
    program = (
        "import asyncio, os, cerulean_async\n"
        "async def main():\n"
        f"    terminal = cerulean_async.OpenSshTerminal({sshd.alias!r}, ssh_config={str(sshd.ssh_config)!r})\n"
        f"    async with terminal.forward({server.port}):\n"
        "        os.kill(os.getpid(), 9)\n"
        "asyncio.run(main())"
    )
    async with server.serving(), users_master(sshd) as master:
        before = open_files(master)
        done = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program], check=False)
        assert done.returncode == -signal.SIGKILL
        await until(lambda: open_files(master), lambda files: files <= before)
        await until(lambda: list(temporary.iterdir()), is_empty)


@every_link
async def test_a_first_connection_that_gets_no_answer_is_no_error_and_is_closed(link, relay, server, monkeypatch):
    monkeypatch.setattr(check, "PROBE_TIMEOUT", 0.5)
    async with server.serving(), terminal_on(link, relay) as terminal:
        await terminal.run("true")
        relay.freeze()
        async with terminal.forward(server.port) as port:
            relay.thaw()
            assert await ask(port) == b"hello"
            await until(lambda: server.clients, is_empty)
        assert relay.connections == 1


async def test_closing_the_terminal_closes_its_forwards_and_fails_one_that_is_opening(reach, relay, server, temporary):
    async with server.serving():
        before = holdings()
        terminal = reach(relay)
        async with terminal.forward(server.port) as port, connected(port) as (reader, writer):
            writer.write(b"!")
            assert await reader.read(1) == b"!"
            relay.freeze()
            opening = asyncio.create_task(enter(terminal, server.port))
            await asyncio.sleep(0)
            await terminal.aclose()
            assert (is_refused(port), await rest(reader), list(temporary.iterdir())) == (True, b"", [])
            with pytest.raises(ConnectionLostError, match="was closed"):
                await opening
        relay.cut()
        await until(lambda: holdings() - before, is_empty)
    assert relay.connections == 1


@both_ways
@pytest.mark.daemon("sshd")
async def test_a_cancellation_at_any_moment_leaves_nothing(kind, way, server, temporary):
    async def use():
        async with terminal.forward(server.port) as port:
            await ask(port)

    async with server.serving(), kind(testbed.SSH_HOST, ssh_config=testbed.SSH_CONFIG) as terminal:
        await terminal.run("true")
        before = holdings()
        pause = 0.0002
        while True:
            call = Call(way, use())
            await asyncio.wait([call.task], timeout=pause)
            call.cancel()
            await asyncio.wait([call.task])
            await until(lambda: (holdings() - before) | set(temporary.iterdir()), is_empty, interval=0.005)
            if not call.task.cancelled():
                break
            pause *= 1.4
        call.task.result()


@pytest.mark.daemon("sshd")
def test_a_loop_that_ends_closes_a_forward_that_is_still_open(kind, server, temporary):
    terminal = kind(testbed.SSH_HOST, ssh_config=testbed.SSH_CONFIG)
    forward = terminal.forward(server.port)
    port = asyncio.run(forward.__aenter__())
    assert (is_refused(port), list(temporary.iterdir())) == (True, [])

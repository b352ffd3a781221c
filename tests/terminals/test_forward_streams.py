"""What passes through a forward, on every terminal."""

import asyncio
import os
import subprocess

import pytest

from cerulean_async import InvalidInputError, LocalTerminal, SshTerminal
from tests.kit.tcp import Server, ask, connected, is_refused, rest
from tests.kit.waiting import is_empty, until
from tests.terminals.kinds import every_terminal

pytestmark = pytest.mark.usefixtures("no_error_is_logged")


@pytest.fixture
def server():
    with Server() as server:
        yield server


@every_terminal
async def test_a_target_is_reached_once_it_listens_by_many_clients_at_once(terminal, server):
    async with terminal.forward(server.port) as port:
        listening = await asyncio.to_thread(subprocess.check_output, ["ss", "-Hltn", f"sport = {port}"], text=True)
        assert [line.split()[3] for line in listening.splitlines()] == [f"127.0.0.1:{port}"]
        assert await ask(port) == b""
        async with server.serving():
            # These are more than the backlog of a ControlMaster's socket.
            requests = [os.urandom(5_000_000), *(b"%d" % number for number in range(150))]
            assert await asyncio.gather(*(ask(port, request) for request in requests)) == requests
    assert is_refused(port)


@every_terminal
async def test_a_client_can_go_on_sending_after_the_target_has_ended_its_stream(terminal, server):
    heard = []

    async def speak_first(reader, writer):
        writer.write(b"greeting")
        writer.write_eof()
        heard.append(await reader.read())

    async with server.serving(speak_first), terminal.forward(server.port) as port, connected(port) as (reader, writer):
        assert await reader.read() == b"greeting"
        writer.write(b"answer")
        writer.write_eof()
        await until(lambda: b"answer" in heard)


@every_terminal
@pytest.mark.parametrize("direction", ["up", "down"])
async def test_a_slow_reader_holds_the_sender_back_and_nobody_else(terminal, server, direction):
    piece, most_in_buffers = bytes(2**20), 64
    # A buffer that asyncssh lets grow does so by only a quarter of what is read.
    rounds = 300 if isinstance(terminal, SshTerminal) and direction == "down" else most_in_buffers
    ends = asyncio.Queue()
    sent = 0

    async def hand_over(reader, writer):
        if await reader.read(1):  # Entering makes a connection that says nothing.
            ends.put_nowait((reader, writer))
            await asyncio.Event().wait()

    async def send(writer):
        nonlocal sent
        while True:
            writer.write(piece)
            await writer.drain()
            sent += 1

    async with server.serving(hand_over), terminal.forward(server.port) as port, connected(port) as near:
        near[1].write(b"!")
        far = await ends.get()
        reader, writer = (far[0], near[1]) if direction == "up" else (near[0], far[1])
        sending = asyncio.create_task(send(writer))
        try:
            for received in range(rounds):
                assert (await terminal.run("echo free")).stdout == "free\n"
                assert await reader.readexactly(len(piece)) == piece
                assert sent - received < most_in_buffers
        finally:
            sending.cancel()
            writer.transport.abort()


@every_terminal
async def test_a_client_that_vanishes_frees_the_target(terminal, server):
    async def flood(reader, writer):
        while True:
            writer.write(bytes(2**16))
            await writer.drain()

    async with server.serving(flood), terminal.forward(server.port) as port:
        async with connected(port) as (reader, writer):
            await reader.readexactly(1)
            writer.transport.abort()
        await until(lambda: server.clients, is_empty)


@every_terminal
async def test_leaving_ends_the_connections_and_spares_another_forward_to_the_same_target(terminal, server):
    async with server.serving(), terminal.forward(server.port) as other:
        forward = terminal.forward(server.port)
        async with connected(await forward.__aenter__()) as (reader, writer):
            writer.write(b"!")
            assert await reader.read(1) == b"!"
            await forward.__aexit__(None, None, None)
            assert await rest(reader) == b""
        await until(lambda: server.clients, is_empty)
        assert await ask(other) == b"hello"


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        *(((port,), "port") for port in (0, -1, 65536, "80", 80.0, True, None)),
        *(((80, host), "host") for host in ("", "node:80", "-oX", "a b", "$(id)", "a]:1", "/tmp/s", "a\n", 1)),
    ],
)
def test_bad_input_is_refused_at_the_call(arguments, field):
    with pytest.raises(InvalidInputError) as caught:
        LocalTerminal().forward(*arguments)
    assert caught.value.field == field

"""The rules by which the pool logs in and lends shells, on a server in memory and in virtual time."""

import asyncio
import contextlib
import itertools

import pytest

from cerulean_async import ConnectionLostError, DeadlineError
from cerulean_async.concurrency import clock
from cerulean_async.terminals.links.base import Channel, Link, SessionRefusedError
from cerulean_async.terminals.pool import MAX_SESSIONS, MAX_SHELLS, ShellPool
from tests.kit.virtual_time import in_virtual_time


class FakeShell(Channel):
    """Answers the handshake, unless it is `mute`, and ends when its input does."""

    exited = False

    def __init__(self, mute):
        super().__init__()
        self._mute = mute

    def write(self, data):
        if b"\0" in data and not self._mute:
            nonce = b"~" + data.rpartition(b"\n~")[2].split()[0]
            self._on_data(False, b"%s\n%s 0\n" % (nonce, nonce))
            self._on_data(True, b"%s\n%s\n" % (nonce, nonce))

    def write_eof(self):
        self._on_closed()

    async def abort(self):
        self._on_closed()

    def _set_reading(self, reading):
        raise AssertionError("a handshake does not fill the buffer")

    def _terminate(self):
        raise AssertionError("the shell has ended with its input")


class FakeLink(Link):
    closed = False

    def __init__(self, server):
        self._server = server
        self.shells = []

    async def open_channel(self):
        if sum(not shell.closed for shell in self.shells) >= self._server.max_sessions:
            raise SessionRefusedError("no further session")
        self.shells.append(FakeShell(self._server.mute))
        return self.shells[-1]

    def tunnel(self, host, port):
        raise AssertionError("these tests forward no port")

    async def aclose(self):
        self.cut()

    def cut(self):
        self.closed = True
        for shell in self.shells:
            shell.write_eof()


class FakeServer:
    def __init__(self, *, max_sessions=100, up=True, mute=False):
        self.max_sessions, self.up, self.mute = max_sessions, up, mute
        self.login_times = []
        self.link = None
        self.pool = ShellPool("alpha", self._log_in)

    async def _log_in(self):
        self.login_times.append(clock.now())
        if not self.up:
            raise ConnectionLostError("alpha is down")
        self.link = FakeLink(self)
        return self.link

    async def ask_for(self, count, *, reserved, timeout=None):
        """Start calls that keep their shells, and give the pool a second to serve them."""
        calls = [asyncio.create_task(self.pool.acquire(timeout, reserved=reserved)) for _ in range(count)]
        await asyncio.sleep(1)
        return calls


@contextlib.asynccontextmanager
async def fake_server(**options):
    server = FakeServer(**options)
    try:
        yield server
    finally:
        await server.pool.aclose()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)


def served(calls):
    return sum(call.done() and not call.exception() for call in calls)


@in_virtual_time
async def test_callers_share_each_login_and_the_pauses_between_failed_ones_double_up_to_eight_seconds():
    async with fake_server(up=False) as server:
        for attempt in range(1, 9):
            calls = (server.pool.acquire(None, reserved=False) for _ in range(20))
            errors = await asyncio.gather(*calls, return_exceptions=True)
            assert {type(error) for error in errors} == {ConnectionLostError}
            assert len(server.login_times) == attempt
    pauses = [later - earlier for earlier, later in itertools.pairwise(server.login_times)]
    for pause, longest in zip(pauses, [0.5, 1, 2, 4, 8, 8, 8], strict=True):
        assert 0.75 * longest <= pause <= longest


@pytest.mark.parametrize(("request_succeeds", "least", "most"), [(True, 0, 0.25), (False, 6, 8)])
@in_virtual_time
async def test_only_a_request_that_succeeds_makes_the_pauses_short_again(request_succeeds, least, most):
    async with fake_server() as server:
        for _ in range(8):
            server.pool.release(await server.pool.acquire(None, reserved=True), reusable=request_succeeds)
            server.link.cut()
    assert least <= server.login_times[-1] - server.login_times[-2] <= most


@pytest.mark.parametrize(
    ("sessions", "commands", "requests"), [(100, 8, 2), (10, 8, 2), (4, 3, 1), (2, 1, 1), (1, 1, 0)]
)
@in_virtual_time
async def test_commands_leave_a_shell_for_reserved_calls_wherever_there_are_two(sessions, commands, requests):
    async with fake_server(max_sessions=sessions) as server:
        others = await server.ask_for(20, reserved=False)
        reserved = await server.ask_for(20, reserved=True)
        assert (served(others), served(reserved)) == (commands, requests)


@in_virtual_time
async def test_reserved_calls_leave_shells_for_commands():
    async with fake_server() as server:
        reserved = await server.ask_for(20, reserved=True)
        others = await server.ask_for(20, reserved=False)
        assert (served(reserved), served(others)) == (MAX_SHELLS, MAX_SESSIONS - MAX_SHELLS)


@in_virtual_time
async def test_a_reserved_call_goes_before_commands_that_have_waited_longer():
    async with fake_server(max_sessions=1) as server:
        first, second = await server.ask_for(2, reserved=False)
        [reserved] = await server.ask_for(1, reserved=True)
        server.pool.release(first.result(), reusable=True)
        assert await reserved is first.result()
        assert not second.done()


@in_virtual_time
async def test_time_behind_other_calls_counts_only_for_reserved_calls():
    async with fake_server(max_sessions=1) as server:
        holder, queued = await server.ask_for(2, reserved=False, timeout=5)
        with pytest.raises(DeadlineError, match=r"within 60 s, as other calls hold all the sessions.*was not sent"):
            await server.pool.acquire(60, reserved=True)
        server.pool.release(holder.result(), reusable=True)
        assert await queued is holder.result()


@in_virtual_time
async def test_after_a_refused_session_the_pool_asks_for_more_only_half_a_minute_later():
    async with fake_server(max_sessions=2) as server:
        calls = await server.ask_for(4, reserved=False)
        server.max_sessions = 10
        calls += await server.ask_for(1, reserved=False)
        assert served(calls) == 1
        await asyncio.sleep(30)
        calls += await server.ask_for(1, reserved=False)
        assert served(calls) == 6


@in_virtual_time
async def test_a_caller_that_is_cancelled_just_as_it_gets_a_shell_passes_that_on():
    async with fake_server(max_sessions=1) as server:
        holder, cancelled, last = await server.ask_for(3, reserved=False)
        server.pool.release(holder.result(), reusable=True)
        cancelled.cancel()
        assert await last is holder.result()


@in_virtual_time
async def test_a_bash_that_never_answers_is_closed_after_a_minute():
    async with fake_server(mute=True) as server:
        with pytest.raises(DeadlineError, match="bash did not start on alpha within 60 s"):
            await server.pool.acquire(None, reserved=False)
        await asyncio.sleep(1)
        assert [shell.closed for shell in server.link.shells] == [True]


@in_virtual_time
async def test_a_closed_pool_lends_nothing_and_does_not_log_in():
    async with fake_server() as server:
        await server.pool.aclose()
        with pytest.raises(ConnectionLostError, match="the terminal for alpha was closed"):
            await server.pool.acquire(None, reserved=True)
    assert not server.login_times


async def lend_until_needed(server):
    """A shell that goes back to the pool as soon as it is asked for. The list says how often that has happened."""
    shell, given_back = await server.pool.acquire(None, reserved=True), []

    def give_back():
        given_back.append(shell)
        asyncio.get_running_loop().call_soon(lambda: server.pool.release(shell, reusable=True))

    server.pool.take_back_when_needed(shell, give_back)
    return given_back


@pytest.mark.parametrize("reserved", [True, False])
@in_virtual_time
async def test_the_only_shell_is_taken_back_from_a_long_request(reserved):
    async with fake_server(max_sessions=1) as server:
        given_back = await lend_until_needed(server)
        await asyncio.sleep(100)
        assert not given_back

        [call] = await server.ask_for(1, reserved=reserved)
        assert given_back == [call.result()]


@in_virtual_time
async def test_a_long_request_keeps_its_shell_while_another_is_idle():
    async with fake_server() as server:
        for call in await server.ask_for(2, reserved=True):
            server.pool.release(call.result(), reusable=True)
        given_back = await lend_until_needed(server)

        assert served(await server.ask_for(1, reserved=True)) == 1
        assert not given_back


@in_virtual_time
async def test_a_long_request_keeps_the_spare_shell_from_calls_that_could_not_have_it():
    async with fake_server(max_sessions=2) as server:
        await server.ask_for(1, reserved=False)
        given_back = await lend_until_needed(server)

        assert served(await server.ask_for(1, reserved=False)) == 0
        assert not given_back
        assert served(await server.ask_for(1, reserved=True)) == 1

"""The rule for shells that have died while idle. test_contract.py has it on real ones."""

import pytest

from cerulean_async import ConnectionLostError
from cerulean_async.terminals.pool import MAX_SESSIONS
from cerulean_async.terminals.protocol import NeverStartedError
from cerulean_async.terminals.transport import skipping_dead_shells


def failing_with(errors):
    async def work():
        if errors:
            raise errors.pop()
        return "done"

    return work


async def test_work_is_done_even_if_every_shell_of_a_full_pool_is_dead():
    assert await skipping_dead_shells(failing_with([NeverStartedError()] * MAX_SESSIONS)) == "done"


async def test_a_host_whose_new_shells_die_too_is_an_error():
    with pytest.raises(NeverStartedError):
        await skipping_dead_shells(failing_with([NeverStartedError()] * (MAX_SESSIONS + 1)))


async def test_work_that_may_have_begun_is_not_repeated():
    with pytest.raises(ConnectionLostError):
        await skipping_dead_shells(failing_with([ConnectionLostError()]))

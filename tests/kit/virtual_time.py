"""An event loop whose clock jumps ahead whenever all tasks wait, so that hours of pauses take no time."""

import asyncio
import functools
import selectors


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise AssertionError("every task waits, and no timer is left to wake one")
        self.now += timeout
        return super().select(0)


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Its time starts at 0. It is for code that uses neither threads nor I/O, as it would not wait for them."""

    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


def in_virtual_time(test):
    """Run an async test on a `VirtualTimeLoop`, where `clock.now()` and `asyncio.sleep` follow the virtual clock."""

    @functools.wraps(test)
    def run(*arguments, **keywords):
        with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
            runner.run(test(*arguments, **keywords))

    return run

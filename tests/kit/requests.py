"""Counting the requests that this process sends to any shell."""

import contextlib
from unittest import mock

from cerulean_async.terminals import Exchange


@contextlib.contextmanager
def recorded_requests():
    """A list that gets the script of each request."""
    scripts, send = [], Exchange.__init__

    def record(exchange, channel, where, script, *arguments, **keywords):
        scripts.append(script)
        send(exchange, channel, where, script, *arguments, **keywords)

    with mock.patch.object(Exchange, "__init__", record):
        yield scripts

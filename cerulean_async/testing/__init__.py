"""A double for the tests of programs that use this package."""

from cerulean_async.testing.scheduler import FakeScheduler

__all__ = ["FakeScheduler"]

"""Comparing what a scheduler makes of our submit with what it makes of a native one."""

import asyncio


async def compare_all(cases, compare):
    """Run `compare(*case)` for all cases at once, so that they share one login. It returns our job and the native one.

    A failure shows each case that differs.
    """
    pairs = dict(zip(map(repr, cases), await asyncio.gather(*(compare(*case) for case in cases)), strict=True))
    assert all(native for _, native in pairs.values())
    assert {case: ours for case, (ours, _) in pairs.items()} == {case: native for case, (_, native) in pairs.items()}

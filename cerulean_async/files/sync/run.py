"""Listing both sides of a copy, and carrying out its plan."""

import asyncio
import os
import posixpath
from collections.abc import Collection, Iterable

from cerulean_async.files.disk import in_thread
from cerulean_async.files.entries import Choice, Parts
from cerulean_async.files.path import RemotePath
from cerulean_async.files.result import CopyResult
from cerulean_async.files.scripts import as_remote_name
from cerulean_async.files.sync.disk_side import DiskSide
from cerulean_async.files.sync.plan import (
    Options,
    Plan,
    check_deletion,
    check_source,
    make_plan,
    omitted_folders,
    removal,
    settling_time,
)
from cerulean_async.files.sync.remote_side import RemoteSide
from cerulean_async.files.sync.resuming import LargeFile
from cerulean_async.files.sync.rules import Rules
from cerulean_async.files.sync.scanning import Tree, scan, scan_like
from cerulean_async.files.sync.side import PART_UNIT, Side
from cerulean_async.files.transfer.moving import transfer
from cerulean_async.files.transfer.remote import ReportProgress
from cerulean_async.log import log
from cerulean_async.terminals import transport_of


async def synchronise(
    origin: str | RemotePath, destination: str | RemotePath, rules: Rules, options: Options, report: ReportProgress
) -> CopyResult:
    """Do what `copy` says. Nothing changes until both sides have been listed without fault."""

    def log_in_meanwhile(listed: Tree) -> None:
        if listed.is_folder and isinstance(destination, RemotePath):
            transport_of(destination.terminal).open_ahead()

    source = await scan(_side(origin), rules, gitignore=options.gitignore, check=log_in_meanwhile)
    check_source(source)
    if options.delete and source.is_folder:
        target = await scan(_side(destination), rules, check=check_deletion)
    else:
        target = await scan_like(_side(destination), rules, source)
    plan = await in_thread(lambda: make_plan(source, target, options))
    run = _Run(origin, destination, source, target, plan, report)
    if options.dry_run:
        await in_thread(run.pretend)
    else:
        if options.skip_unchanged:
            await asyncio.sleep(settling_time(source, plan))
        await run.carry_out()
    return await in_thread(run.result)


def _side(path: str | RemotePath) -> Side:
    return RemoteSide(path.terminal, str(path)) if isinstance(path, RemotePath) else DiskSide(path)


class _Run:
    """One plan under way."""

    def __init__(
        self,
        origin: str | RemotePath,
        destination: str | RemotePath,
        source: Tree,
        target: Tree,
        plan: Plan,
        report: ReportProgress,
    ) -> None:
        self._origin, self._destination = origin, destination
        self._sender, self._receiver = _side(origin), _side(destination)
        self._source, self._target = source, target
        self._plan = plan
        self._report = report
        self._total = self._size(plan.sent)
        self._done = 0
        """The bytes of the steps that are over."""
        self._reported = 0
        self._sent: list[str] = []
        self._bytes_sent = 0

    async def carry_out(self) -> None:
        plan = self._plan
        await self._report(0, self._total)
        await self._remove([*plan.stale_parts, *plan.in_the_way])
        for choice in plan.groups:
            await self._send_group(choice)
        for parts in plan.large:
            await self._send_large(parts)
        await self._restore_folder_times()
        if plan.extra and (self._source.missed or await in_thread(self._not_arrived)):
            # What has gone may have been renamed, and what seems extra may then be the target's only copy of it.
            log.warning("Files in %s went during the copy, so `delete` was put off; copy again", self._source.path)
            plan.extra = []
        await self._remove(plan.extra)
        await self._report(self._total, self._total)

    def pretend(self) -> None:
        self._sent = ["/".join(parts) for parts in self._not_arrived()]
        self._bytes_sent = self._total - sum(self._found(parts) // PART_UNIT * PART_UNIT for parts in self._plan.large)

    def result(self) -> CopyResult:
        own_name = os.path.basename(self._source.path)
        removed = [*self._plan.in_the_way, *self._plan.extra]
        names = ("/".join((*parts, "") if self._target.items[parts].is_folder else parts) for parts in removed)
        return CopyResult(
            sent=tuple(sorted(name or own_name for name in self._sent)),
            skipped=tuple(sorted("/".join(parts) or own_name for parts in self._plan.skipped)),
            removed=tuple(sorted(names)),
            bytes_sent=self._bytes_sent,
        )

    def _not_arrived(self) -> list[Parts]:
        """The files and links of the plan that have not been sent."""
        sent = {as_remote_name(name) for name in self._sent}
        files = (parts for parts in self._plan.sent if not self._source.items[parts].is_folder)
        return [parts for parts in files if as_remote_name("/".join(parts)) not in sent]

    def _size(self, places: Iterable[Parts]) -> int:
        return sum(self._source.items[parts].content_size for parts in places)

    def _found(self, parts: Parts) -> int:
        """The size of the part that an earlier copy has left of this file."""
        left = self._target.leftovers.get(self._plan.large[parts])
        return left.content_size if left else 0

    async def _advance(self, in_this_step: int) -> None:
        done = min(self._done + in_this_step, self._total - 1)  # The total would mean that the copy is in place.
        if done > self._reported:
            self._reported = done
            await self._report(done, self._total)

    async def _send_group(self, choice: Choice) -> None:
        omitted = await in_thread(lambda: omitted_folders(choice, self._source, self._target))
        moved = await transfer(
            self._origin, self._destination, lambda done, _: self._advance(done), choice=choice, omitted=omitted
        )
        self._sent += moved.names
        self._bytes_sent += moved.size
        self._done += self._size(choice)

    async def _send_large(self, parts: Parts) -> None:
        item = self._source.items[parts]
        source, target = (posixpath.join(tree.real, *parts) for tree in (self._source, self._target))
        part = posixpath.join(os.path.dirname(target), self._plan.large[parts][-1])
        large = LargeFile(self._sender, self._receiver, item, source, part, target)
        if (size := await large.send(self._found(parts), self._advance)) is None:
            await self._sender.stat(self._source.real)  # A file in a tree may go, but not the source itself.
        else:
            self._bytes_sent += size
            self._sent.append("/".join(parts))
        self._done += item.size

    async def _restore_folder_times(self) -> None:
        """A new folder has got its time in one step, and lost it if a later step has put something into it."""
        plan = self._plan
        touched = {parts[:-1] for parts in plan.large}
        for choice in plan.groups[1:]:
            touched |= {(), *(parts[:-1] for parts in choice)}
        if self._source.is_folder and (folders := touched.intersection(plan.sent)):
            times = {parts: self._source.items[parts].mtime for parts in folders}
            await self._receiver.set_times(self._target.real, times)

    async def _remove(self, places: Collection[Parts]) -> None:
        if places:
            chosen = await in_thread(lambda: removal(places, self._source, self._target))
            await self._receiver.remove(self._target.folder, chosen)

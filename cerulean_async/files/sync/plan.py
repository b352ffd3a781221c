"""Comparing the source with the target: what to send, skip and remove. Nothing here does I/O."""

import errno
import hashlib
import re
import stat
import unicodedata
from collections.abc import Collection, Iterable

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.files.entries import STAGING_PREFIX, Choice, Parts
from cerulean_async.files.os_errors import os_error
from cerulean_async.files.scripts import as_remote_name
from cerulean_async.files.sync.scanning import Tree
from cerulean_async.files.sync.side import SECOND, Item, Removal
from cerulean_async.terminals import encode

# With `skip_unchanged`, a cut loses less than this many bytes. A file that has so many can be taken up in the middle,
# and the others are put in place in groups of about this size. Each costs a few round trips.
STEP_SIZE = 32 * 2**20
_PART_LIFETIME = 7 * 24 * 3600
_PART = re.compile(rf"({re.escape(STAGING_PREFIX)}[0-9a-f]{{16}}-)[0-9a-f]{{16}}")
_CLOCK_TICK = 0.02  # The time that a file gets may be this far behind the clock.


@attrs.frozen(kw_only=True)
class Options:
    """The flags of `copy`."""

    gitignore: bool = False
    skip_unchanged: bool = False
    delete: bool = False
    overwrite: bool = True
    dry_run: bool = False
    keep_newer: bool = False
    """Pass over a file if the target's is later, or as late and larger. Only campaigns use this."""


@attrs.define
class Plan:
    """What a copy does, in this order."""

    stale_parts: list[Parts] = attrs.Factory(list)
    in_the_way: list[Parts] = attrs.Factory(list)
    """What `delete` must remove before anything is sent."""
    groups: list[Choice] = attrs.Factory(list)
    large: dict[Parts, Parts] = attrs.Factory(dict)
    """The files that go one by one, each with the place of its part."""
    extra: list[Parts] = attrs.Factory(list)
    """The rest of what `delete` removes."""
    sent: list[Parts] = attrs.Factory(list)
    """All that is new in `groups` and `large`, folders too."""
    skipped: list[Parts] = attrs.Factory(list)


def check_source(source: Tree) -> None:
    if () not in source.items:
        raise os_error(errno.ENOENT, source.path)
    if not source.is_folder and not source.items[()].is_file:
        raise os_error(errno.EINVAL, source.path, "Not a regular file")


def check_deletion(target: Tree) -> None:
    if target.holds_home:
        raise InvalidInputError(
            "delete", f"is refused for {target.real}, as that is the home or a folder above it; copy to a folder in it"
        )


def make_plan(source: Tree, target: Tree, options: Options) -> Plan:
    """Raises whatever the lists show would fail, so that nothing has changed by then."""
    _check_roots(source, target)
    deleting = options.delete and source.is_folder
    if deleting:
        check_deletion(target)
        if _place_of(source, target):
            raise InvalidInputError("delete", f"is refused, as the source lies inside the target, {target.real}")
        if inside := _place_of(target, source):
            advice = f"if it holds only a copy, exclude /{'/'.join(inside)}"
            raise InvalidInputError("delete", f"is refused, as the target is a part of the source; {advice}")
    plan = Plan()
    passed_over, conflicts = _compare(source, target, options, plan)
    for parts in source.items if deleting else plan.sent:
        if not source.items[parts].readable:
            raise os_error(errno.EACCES, source.shown(parts))
    _divide(source, target, plan, in_steps=options.skip_unchanged)
    plan.stale_parts = _stale_parts(source, target, plan, deleting=deleting)
    staying = [*target.excluded, *(target.leftovers.keys() - set(plan.stale_parts))]
    protected = {*staying, *ancestors(staying)}
    for parts in sorted(conflicts):
        if not deleting or parts in protected:
            raise os_error(errno.EEXIST if source.items[parts].is_folder else errno.EISDIR, target.shown(parts))
    if deleting:
        _choose_removals(source, target, plan, passed_over, conflicts, protected)
    return plan


def is_unchanged(item: Item, there: Item) -> bool:
    """Whether the target's file or link is as good as the source's. Copies keep whole seconds only."""
    if (stat.S_IFMT(item.mode), item.size, item.mtime) != (stat.S_IFMT(there.mode), there.size, there.mtime):
        return False
    if item.is_file and item.mode & ~there.mode & stat.S_IXUSR:  # It has been made executable.
        return False
    fraction = item.mtime_ns % SECOND
    if there.mtime_ns % SECOND:
        return not fraction or item.mtime_ns == there.mtime_ns
    # A copy that arrived in the second of the last edit may have come before that edit.
    return there.ctime_ns // SECOND != item.mtime or 0 < fraction < there.ctime_ns % SECOND


def settling_time(source: Tree, plan: Plan) -> float:
    """The seconds until a further edit of any file to be sent would give it another time than its copy gets."""
    ends = [source.now]
    for item in (source.items[parts] for parts in plan.sent):
        if not item.is_folder and item.mtime <= source.now + 1:  # No wait helps with a time in the future.
            tick = 1 if item.mtime_ns % (2 * SECOND) else 2  # FAT has even seconds only.
            ends.append(item.mtime + tick + _CLOCK_TICK)
    return max(ends) - source.now


def removal(places: Collection[Parts], source: Tree, target: Tree) -> Removal:
    """A read-only folder is unlocked if it goes too, or if it is the copy of a read-only one."""
    folders = {parts for parts in places if parts in target.items and target.items[parts].is_folder}
    parents = sorted(ancestors(places)) if target.is_folder else []
    locked = [
        parts
        for parts in parents
        if target.items[parts].is_read_only
        and (parts not in source.items or not source.items[parts].is_folder or source.items[parts].is_read_only)
    ]
    return Removal(sorted(set(places) - folders), sorted(folders, reverse=True), parents, locked)


def omitted_folders(choice: Choice, source: Tree, target: Tree) -> set[Parts]:
    """The folders of a group that need not be staged, as the target has them and all the group's folders below them."""
    folders = {parts for parts in choice if source.items[parts].is_folder}
    if not target.takes_loose_files or any(source.items[parts].is_read_only for parts in folders):
        return set()
    new = [parts for parts in folders if parts not in target.items or not target.items[parts].is_folder]
    return folders - {(), *new, *ancestors(new)}


def ancestors(places: Iterable[Parts]) -> set[Parts]:
    found: set[Parts] = set()
    for parts in places:
        parent = parts
        while parent and (parent := parent[:-1]) not in found:
            found.add(parent)
    return found


def _check_roots(source: Tree, target: Tree) -> None:
    there = target.items.get(())
    if source.is_folder:
        if there and not there.is_folder:
            raise os_error(errno.EEXIST, target.path)
    elif target.is_folder or target.path.endswith("/"):
        raise os_error(errno.EISDIR, target.path)
    elif there and not there.is_file:
        raise os_error(errno.EINVAL, target.path, "Not a regular file")


def _place_of(inner: Tree, outer: Tree) -> Parts | None:
    """Where one tree lies inside the other. It goes by name and inode, as two hosts may share a file system."""
    if inner.is_folder:
        name, inode = _folded((inner.name,)), inner.items[()].inode
        for parts, item in outer.items.items():
            if item.inode == inode and item.is_folder and _folded(parts[-1:]) == name:
                return parts
    return None


def _compare(source: Tree, target: Tree, options: Options, plan: Plan) -> tuple[set[Parts], set[Parts]]:
    """Fill in what is sent and skipped. Return what is passed over, and where only one side has a folder."""
    passed_over = set(source.excluded)
    blocked: set[Parts] = set()
    conflicts = set()
    own_copy = _place_of(target, source)
    for parts in sorted(source.items):
        item = source.items[parts]
        there = target.items.get(parts) or target.excluded.get(parts)
        is_special = not (item.is_folder or item.is_file or stat.S_ISLNK(item.mode))
        if is_special or parts == own_copy or parts[:-1] in passed_over:
            passed_over.add(parts)
        elif there and there.is_folder and item.is_folder:
            continue
        elif parts[:-1] in blocked or (there and not options.overwrite):
            blocked.add(parts)
            if not item.is_folder:
                plan.skipped.append(parts)
        elif there and _may_stay(there, item, options):
            plan.skipped.append(parts)
        else:
            plan.sent.append(parts)
            if there and there.is_folder != item.is_folder:
                conflicts.add(parts)
    return passed_over | blocked, conflicts


def _may_stay(there: Item, item: Item, options: Options) -> bool:
    if options.keep_newer and there.is_file and item.is_file and (there.mtime, there.size) > (item.mtime, item.size):
        return True
    return options.skip_unchanged and is_unchanged(item, there)


def _divide(source: Tree, target: Tree, plan: Plan, *, in_steps: bool) -> None:
    groups: list[list[Parts]] = [[]]
    size = 0
    for parts in plan.sent:
        item = source.items[parts]
        in_locked_folder = bool(parts) and source.items[parts[:-1]].is_read_only  # No part can be written there.
        if in_steps and item.content_size >= STEP_SIZE and not in_locked_folder:
            version = _digest(f"{item.size} {item.mtime_ns}")
            plan.large[parts] = (*parts[:-1], _part_prefix(parts, target) + version)
            continue
        if in_steps and size and size + item.content_size > STEP_SIZE:
            groups.append([])
            size = 0
        groups[-1].append(parts)
        size += item.content_size
    for group in filter(None, groups):
        plan.groups.append({parts: source.items[parts].mtime for parts in sorted({*group, *ancestors(group)})})


def _stale_parts(source: Tree, target: Tree, plan: Plan, *, deleting: bool) -> list[Parts]:
    """The parts that nobody will take up. A recent one of a file that the source lacks may be another copy's."""
    wanted = set(plan.large.values())
    found = {parts: match[1] for parts in target.leftovers if (match := _PART.fullmatch(parts[-1]))}
    folders = {parts[:-1] for parts in found}
    ours = {(parts[:-1], _part_prefix(parts, target)) for parts in source.items if parts[:-1] in folders}
    return [
        parts
        for parts, prefix in found.items()
        if parts not in wanted
        and (item := target.leftovers[parts]).is_file
        and (
            deleting
            or (parts[:-1], prefix) in ours
            or (source.is_folder and item.ctime_ns // SECOND < target.now - _PART_LIFETIME)
        )
    ]


def _choose_removals(
    source: Tree, target: Tree, plan: Plan, passed_over: set[Parts], conflicts: set[Parts], protected: set[Parts]
) -> None:
    # Where the target ignores case, a file that is sent takes the place of one whose name is spelt otherwise.
    arriving = {_folded(parts) for parts in plan.sent}
    first = set()
    for parts in sorted(target.items):
        if parts in passed_over or parts[:-1] in passed_over:
            passed_over.add(parts)
        elif parts in conflicts or parts[:-1] in first:
            first.add(parts)
        elif parts not in source.items and parts not in protected:
            if _folded(parts) in arriving:
                first.add(parts)
            else:
                plan.extra.append(parts)
    plan.in_the_way = sorted(first)


def _folded(parts: Parts) -> str:
    return unicodedata.normalize("NFD", as_remote_name("/".join(parts))).casefold()


def _part_prefix(parts: Parts, target: Tree) -> str:
    return f"{STAGING_PREFIX}{_digest(parts[-1] if parts else target.name)}-"


def _digest(text: str) -> str:
    return hashlib.sha256(encode(text)).hexdigest()[:16]

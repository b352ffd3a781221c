"""Listing the two trees of a copy. No excluded folder is entered."""

import functools
import os
import posixpath
from collections.abc import Callable

import attrs

from cerulean_async.files.disk import in_thread
from cerulean_async.files.entries import STAGING_PREFIX, Parts
from cerulean_async.files.sync.rules import Rules
from cerulean_async.files.sync.side import Item, Listing, Side

_EVERY_FOLDER = [("-name", "*")]


@attrs.define
class Tree:
    """What is at the source or the target. The fields from `real` to `missed` are those of a `Listing`."""

    path: str
    real: str = ""
    holds_home: bool = False
    takes_loose_files: bool = False
    now: float = 0
    missed: bool = False
    items: dict[Parts, Item] = attrs.Factory(dict)
    """All that takes part in the copy. The path itself has no parts, and is absent if it is missing."""
    excluded: dict[Parts, Item] = attrs.Factory(dict)
    """What takes no part, without all that lies below it."""
    leftovers: dict[Parts, Item] = attrs.Factory(dict)
    """The staging folders and the parts of files that other copies have left, or are still writing."""

    @property
    def is_folder(self) -> bool:
        return () in self.items and self.items[()].is_folder

    @property
    def name(self) -> str:
        return os.path.basename(self.real)

    @property
    def folder(self) -> str:
        """Where the parts of `leftovers` start."""
        return self.real if self.is_folder else os.path.dirname(self.real)

    def shown(self, parts: Parts) -> str:
        """A place as errors name it."""
        return posixpath.join(self.path, *parts)


async def scan(
    side: Side, rules: Rules, *, gitignore: bool = False, check: Callable[[Tree], None] | None = None
) -> Tree:
    """List a whole tree. With `gitignore`, its own .gitignore files are added to the rules on the way.

    `find` stops at every folder that may be excluded, and those that are not are listed in the next round.
    In the home and above it, a round lists one level only. So `check`, which follows each, can refuse those early.
    """
    tree = Tree(side.path)
    folders: list[Parts] = [()]
    while folders:
        listing = await side.survey(folders, _EVERY_FOLDER if gitignore else rules.stops())
        for folder in folders if gitignore else ():
            parts = (*folder, ".gitignore")
            if parts in listing.items and listing.items[parts].is_file:
                content = await side.read_bytes(posixpath.join(listing.real, *parts))
                await in_thread(functools.partial(rules.add_file, folder, content, tree.shown(parts)))
        folders = await in_thread(functools.partial(_add, tree, listing, rules))
        if check:
            check(tree)
    return tree


async def scan_like(side: Side, rules: Rules, source: Tree) -> Tree:
    """List only those folders that the source has too, in one round."""
    tree = Tree(side.path)
    listing = await side.survey([parts for parts, item in source.items.items() if item.is_folder], _EVERY_FOLDER)
    await in_thread(lambda: _add(tree, listing, rules))
    return tree


def _add(tree: Tree, listing: Listing, rules: Rules) -> list[Parts]:
    """Sort a listing into the tree, and return the folders that are still to be listed."""
    if tree.real and (tree.real != listing.real or () not in listing.items):
        raise OSError(f"{tree.path} was moved or removed while it was being listed")
    tree.real, tree.holds_home, tree.now = listing.real, listing.holds_home, listing.now
    tree.takes_loose_files = listing.takes_loose_files
    tree.missed |= listing.missed
    pending = []
    for parts in sorted(listing.items):
        item = listing.items[parts]
        parent = tree.items.get(parts[:-1])
        if not parts:
            tree.items[parts] = item
        elif len(parts) > 1 and not (parent and parent.is_folder):  # It lies behind a link, or in an excluded folder.
            continue
        elif parts[-1].startswith(STAGING_PREFIX):
            tree.leftovers[parts] = item
        elif rules.excludes(parts, is_folder=item.is_folder):
            tree.excluded[parts] = item
        else:
            tree.items[parts] = item
            if item.is_folder and parts in listing.stopped:
                pending.append(parts)
    return pending

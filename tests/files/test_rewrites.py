"""Copies of files that change meanwhile."""

import errno
import os
import shutil

import pytest

from cerulean_async import LocalTerminal, copy
from tests.files.trees import Route, litter, make_tree
from tests.kit.tools import every_bash, use_bash
from tests.kit.waiting import until

SIZE = 24 * 2**20  # More than all pipes and buffers on the way hold.
AWKWARD = "a: b\\: 100%s \x012 é\udce9\n* "
REWRITE = "printf new | dd conv=notrunc status=none of=$f; touch -d @1 $f"  # It keeps its size and its time.
GROW = "echo more >>$f"


class Changing:
    """A large file, which is changed once a copy has read its start."""

    def __init__(self, folder, monkeypatch):
        self.file = make_tree(folder / "source", {"first": "1", AWKWARD: "old", "last": "2"}) / AWKWARD
        os.truncate(self.file, SIZE)
        os.utime(self.file, (1, 1))
        self._folder, self._monkeypatch = folder, monkeypatch

    async def copy(self, route, source, change):
        folder, changed = self._folder, []
        os.link(self.file, folder / "alias")
        change = f"f={folder}/alias; {change}"

        async def progress(done, total):
            if done > 2**20 and not changed:
                changed.append(await other.run(change))

        if route == "within":  # No data passes the client, so the change is made by the tool that writes the copy.
            tar, cp = shutil.which("tar"), shutil.which("cp")
            halting = f"{{ head -c {2**20}; {change}; cat; }}"
            tools = {"tar": f'[ $1 = -cf ] && exec {tar} "$@"; {halting} | {tar} "$@"', "cp": f'{cp} "$@"; {change}'}
            for path in make_tree(folder / "bin", {n: f"#!/bin/sh\n{code}" for n, code in tools.items()}).iterdir():
                path.chmod(0o755)
            self._monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
        async with LocalTerminal() as terminal, LocalTerminal() as other:
            ends = Route(route, terminal, other)(source, folder / "target")
            await copy(*ends, progress=None if route == "within" else progress)


@pytest.fixture
def changing(folder, monkeypatch):
    return Changing(folder, monkeypatch)


@pytest.mark.parametrize("route", Route.NAMES)
@pytest.mark.parametrize("tree", [False, True], ids=["file", "tree"])
@pytest.mark.parametrize("change", [REWRITE, f"{REWRITE}; {GROW}"], ids=["same size", "grown"])
async def test_a_file_that_is_rewritten_meanwhile_is_an_error(changing, folder, route, tree, change):
    with pytest.raises(OSError, match="was rewritten while") as caught:
        await changing.copy(route, changing.file.parent if tree else changing.file, change)
    assert (caught.value.errno, caught.value.filename) == (errno.EIO, str(changing.file))
    await until(lambda: not litter(folder))
    assert not (folder / "target").exists()


@pytest.mark.parametrize("route", Route.NAMES)
@pytest.mark.parametrize("tree", [False, True], ids=["file", "tree"])
async def test_a_file_that_only_grows_is_copied(changing, folder, route, tree):
    await changing.copy(route, changing.file.parent if tree else changing.file, GROW)
    assert changing.file.stat().st_size > SIZE
    copied = (folder / "target" / AWKWARD if tree else folder / "target").read_bytes()
    assert copied == b"old".ljust(SIZE, b"\0")


@every_bash
async def test_every_bash_reads_the_name_of_a_changed_file_from_tar(changing, bash, tmp_path, monkeypatch):
    use_bash(bash, tmp_path, monkeypatch)
    with pytest.raises(OSError, match="was rewritten while"):
        await changing.copy("down", changing.file.parent, REWRITE)

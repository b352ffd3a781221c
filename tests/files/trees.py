"""Trees to copy, and ways to compare them."""

import contextlib
import os
import pwd
import random
import stat

from cerulean_async import RemotePath, copy

AWKWARD_NAMES = [
    "two words",
    " ",
    'it\'s "quoted"',
    "-rf",
    "--checkpoint=1",
    "new\nline",
    "ends with a newline\n",
    "$HOME `id` $(id) !x;&|",
    "*?[a]",
    "back\\slash\\n",
    "é 日本語 🙂",
    "latin-\udce9",
    "~",
    "@archive",
    ".hidden",
    "long" * 60,
]
LONG_AGO = 1_000_000_000


def noise(size):
    return random.Random(size).randbytes(size)


def make_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def old_tree(root, files):
    """A tree whose files were written so long ago that no copy waits for their second to pass."""
    for path in make_tree(root, files).rglob("*"):
        os.utime(path, (LONG_AGO, LONG_AGO))
    return root


def make_varied_tree(root):
    make_tree(root, {"a/b/c/deep": "deep", "empty file": "", "run": "#!/bin/sh\n", "sealed/kept": "read only"})
    (root / "empty folder").mkdir()
    (root / "large").write_bytes(noise(3 * 2**20 + 17))
    for number, name in enumerate(AWKWARD_NAMES):
        (root / name).mkdir()
        (root / name / name).write_text(str(number))
    os.link(root / "run", root / "hard link")
    links = {"relative": "a/b", "absolute": "/var/empty", "broken": "nowhere", "long link": "far/" * 60, "up": ".."}
    for name, text in links.items():
        (root / name).symlink_to(text)
    for number, path in enumerate([root, *sorted(root.rglob("*"))]):
        os.utime(path, (LONG_AGO + number, LONG_AGO + number), follow_symlinks=False)
    for name, mode in {"run": 0o775, "sealed/kept": 0o444, "sealed": 0o555, "a": 0o777, "large": 0o604}.items():
        (root / name).chmod(mode)
    return root


def describe(path):
    """All that a copy must keep."""
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        content = {child.name: describe(child) for child in path.iterdir()}
    else:
        content = os.readlink(path) if path.is_symlink() else path.read_bytes()
    return stat.filemode(status.st_mode), int(status.st_mtime), content


def texts(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


def litter(folder):
    return [os.path.join(top, name) for top, names, _ in os.walk(folder) for name in names if ".cerulean-" in name]


async def hand_over(terminal, folder):
    """Make all that is in `folder` the property of the terminal's user."""
    owner = int((await terminal.run("id -u")).stdout)
    for path in folder.rglob("*"):
        os.chown(path, owner, -1, follow_symlinks=False)


class Route:
    """Which ends of a copy are remote. All of them are on this machine's disk, where a test can look."""

    NAMES = ("up", "down", "within", "between")

    def __init__(self, name, terminal, second):
        self._source = None if name == "up" else terminal
        self._target = {"down": None, "between": second}.get(name, terminal)

    def __call__(self, source, target):
        ends = (self._source, source), (self._target, target)
        return [RemotePath(terminal, path) if terminal else path for terminal, path in ends]


async def copy_as(user, way, source, target, **options):
    """Where the client reads or writes, it has become that user too."""
    account = pwd.getpwuid(int((await user.run("id -u")).stdout))
    with contextlib.ExitStack() as stack:
        if way != "within":
            for call, value, before in (
                (os.setresgid, account.pw_gid, os.getresgid()),
                (os.setresuid, account.pw_uid, os.getresuid()),
            ):
                call(value, value, -1)
                stack.callback(call, *before)
        return await copy(*Route(way, user, None)(source, target), **options)

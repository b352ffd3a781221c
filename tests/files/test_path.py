"""The contract of `RemotePath`. Where it can, it takes pathlib as the judge."""

import inspect
import os
import shutil
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from cerulean_async import ConnectionLostError, InvalidInputError, LocalTerminal, RemotePath, SshTerminal, copy
from cerulean_async.terminals.protocol import MAX_OUTPUT
from tests.files.trees import AWKWARD_NAMES, litter, make_tree, noise
from tests.kit.relay import Relay
from tests.kit.tools import use_busybox
from tests.terminals.kinds import every_terminal, on_terminals

PLACES = ["file", "full", "empty", "missing", "missing/below", "file/below", "to file", "to folder", "broken", "loop"]
CALLS = [
    ("exists",),
    ("is_file",),
    ("is_dir",),
    ("is_symlink",),
    ("read_bytes",),
    ("write_text", "new"),
    ("iterdir",),
    ("readlink",),
    ("mkdir",),
    ("mkdir", 0o700, True, True),
    ("touch",),
    ("touch", 0o600, False),
    ("chmod", 0o750),
    ("symlink_to", "-text"),
    ("unlink",),
    ("unlink", True),
    ("rmdir",),
    *(("rename", PurePosixPath(place)) for place in ("new", "file", "full", "empty", "to folder", "missing/new")),
]


def furnish(root):
    shutil.rmtree(root, ignore_errors=True)
    make_tree(root, {"file": "text", "full/inner": "text"})
    (root / "empty").mkdir()
    for name, text in {"to file": "file", "to folder": "full", "broken": "nowhere", "loop": "loop"}.items():
        (root / name).symlink_to(text)


async def outcome(root, path, method, arguments):
    try:
        result = getattr(path, method)(
            *(root / item if isinstance(item, PurePosixPath) else item for item in arguments)
        )
        if inspect.isasyncgen(result):
            result = sorted([str(child) async for child in result])
        elif inspect.isgenerator(result) or isinstance(result, map):
            result = sorted(map(str, result))
        elif inspect.isawaitable(result):
            result = await result
    except OSError as error:
        result = (
            type(error),
            error.errno,
            error.filename2 if method == "symlink_to" and error.filename2 else error.filename,
        )
    left = {path: (path.lstat().st_mode, path.lstat().st_size) for path in root.rglob("*")}
    return str(result), left


@pytest.mark.parametrize("call", CALLS, ids=lambda call: "-".join(map(str, call)))
async def test_results_errors_and_effects_are_those_of_pathlib(terminal, folder, call):
    root, (method, *arguments) = folder / "root", call
    before = os.umask(int((await terminal.run("umask")).stdout, 8))
    try:
        for place in PLACES:
            outcomes = []
            for path in (RemotePath(terminal, root / place), root / place):
                furnish(root)
                outcomes.append(await outcome(root, path, method, arguments))
            assert outcomes[0] == outcomes[1], place
    finally:
        os.umask(before)


@pytest.mark.parametrize(
    "call",
    [call for call in CALLS if call != ("rename", PurePosixPath("to folder"))],  # BusyBox's mv refuses that one.
    ids=lambda call: "-".join(map(str, call)),
)
async def test_they_are_the_same_with_busybox(folder, call, tmp_path, monkeypatch):
    use_busybox(tmp_path, monkeypatch)
    async with LocalTerminal() as terminal:
        await test_results_errors_and_effects_are_those_of_pathlib(terminal, folder, call)


async def test_stat_and_resolve_agree_with_pathlib(remote, folder):
    furnish(folder / "root")
    for place in ("root/file", "root/full", "root/to file", "root/to folder/inner"):
        for method in ("stat", "lstat"):
            ours, theirs = await getattr(remote / place, method)(), getattr(folder / place, method)()
            assert ours[:7] == theirs[:7]
            assert (ours.st_mtime, ours.st_mtime_ns) == (theirs.st_mtime, theirs.st_mtime_ns)
    for place in ("root/to folder/../to file", "root/broken", "root/to folder/no/such/../thing", "/", "/nothing"):
        assert str(await (remote / place).resolve()) == str((folder / place).resolve())
    with pytest.raises(FileNotFoundError):
        await (remote / "root/broken").resolve(strict=True)
    assert await (remote / "root/to file").samefile(remote / "root/file")


async def test_glob_finds_what_pathlib_finds(remote, folder):
    names = ["a.csv", ".b.csv", "é.csv", "ab.txt", "[x].txt", "sub/c.csv", "sub/deep/d.csv", "two words/e\n.csv"]
    make_tree(folder, dict.fromkeys(names, ""))
    (folder / "link").symlink_to("sub")
    patterns = ["*", "*.csv", "?.csv", "[aé].*", "[!a]*", "[[]x].txt", "*/*.csv", "**/*.csv", "sub/**/*", "**/**/d*"]
    for pattern in [*patterns, "*/", "sub/c.csv", "two words/*", "none/*", "$(id)*", "[", "a*b*t"]:
        found = sorted([str(path) async for path in remote.glob(pattern)])
        assert found == sorted(map(str, folder.glob(pattern))), pattern
    assert [path.name async for path in remote.rglob("d.*")] == ["d.csv"]
    assert sorted([path.name async for path in remote.glob("sub/**")]) == ["c.csv", "d.csv", "deep", "sub"]
    assert [path async for path in (remote / "missing").glob("*")] == []
    with pytest.raises(InvalidInputError, match="pattern"):
        await anext(remote.glob("/etc/*"))


async def test_the_root_and_the_parent_of_a_link_are_the_folders_that_pathlib_means(folder):
    make_tree(folder, {"scratch/run/log": "", "scratch/data/right": "", "data/wrong": ""})
    (folder / "link").symlink_to("scratch/run")
    async with LocalTerminal() as terminal:
        assert RemotePath(terminal, "/usr") in [path async for path in RemotePath(terminal, "/").iterdir()]
        data = RemotePath(terminal, folder / "link/../data")
        assert [path.name async for path in data.iterdir()] == [path.name async for path in data.glob("*")] == ["right"]
        await copy(data, folder / "copied")
    assert os.listdir(folder / "copied") == ["right"]


async def test_awkward_names_and_text_arrive_byte_for_byte(remote, folder):
    for name in AWKWARD_NAMES:
        await (remote / name).write_text(name, errors="surrogateescape")
        assert (folder / name).read_bytes() == os.fsencode(name)
    read = {path.name: await path.read_text(errors="surrogateescape") async for path in remote.iterdir()}
    assert read == {name: name for name in AWKWARD_NAMES}


async def check_both_ways(remote, folder, data):
    assert await (remote / "file").write_bytes(data) == len(data)
    assert (folder / "file").read_bytes() == data
    assert await (remote / "file").read_bytes() == data
    assert not litter(folder)


@every_terminal
async def test_bytes_go_both_ways_in_one_request_or_as_a_stream(remote, folder):
    for size in (0, 2**20 - 1, 2**20):
        await check_both_ways(remote, folder, noise(size))


async def test_a_file_may_be_larger_than_a_commands_output(remote, folder):
    await check_both_ways(remote, folder, noise(2**20 + 1) * (MAX_OUTPUT // 2**20))


async def test_text_has_an_encoding_and_universal_newlines(remote, folder):
    await (remote / "file").write_text("é\n", "latin-1", newline="\r\n")
    assert (folder / "file").read_bytes() == b"\xe9\r\n"
    assert await (remote / "file").read_text("latin-1") == "é\n"


async def test_writing_keeps_a_private_file_private(remote, folder):
    await (remote / "secret").touch(0o600)
    await (remote / "secret").write_text("text")
    assert (folder / "secret").stat().st_mode & 0o777 == 0o600


@on_terminals("ssh")
async def test_what_is_forbidden_is_a_permission_error(remote, folder):
    """It takes an ordinary user, as nothing is forbidden to root."""
    make_tree(folder, {"closed/file": "", "read only": "kept"})
    (folder / "closed").chmod(0)
    (folder / "read only").chmod(0o444)
    inner = remote / "closed/file"
    for call in (inner.exists, inner.read_bytes, inner.unlink, inner.mkdir, lambda: anext(inner.parent.iterdir())):
        with pytest.raises(PermissionError):
            await call()
    with pytest.raises(PermissionError):
        await (remote / "read only").write_text("lost")


async def test_rmtree_removes_a_tree_and_nothing_that_it_links_to(remote, folder):
    make_tree(folder, {"tree/sub/file": "", "outside/file": "kept"})
    (folder / "tree/link").symlink_to(folder / "outside")
    with pytest.raises(NotADirectoryError):
        await (remote / "tree/link").rmtree()
    await (remote / "tree").rmtree()
    await (remote / "tree").rmtree(missing_ok=True)
    with pytest.raises(FileNotFoundError):
        await (remote / "tree").rmtree()
    assert sorted(path.name for path in folder.rglob("*")) == ["file", "outside"]


async def test_relative_paths_start_at_the_home_which_rmtree_spares(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    async with LocalTerminal() as terminal:
        await RemotePath(terminal, "~/one").write_text("1")
        await RemotePath(terminal, "./~").mkdir()
        assert [await path.is_dir() async for path in RemotePath(terminal, ".").iterdir()] == [False, True]
        assert str(await RemotePath(terminal, "one").absolute()) == str(folder / "one")
        assert str(await RemotePath(terminal, "~/one").expanduser()) == str(folder / "one")
        await (RemotePath(terminal, ".") / "~").rmtree()
        with pytest.raises(PermissionError):
            await RemotePath(terminal, "~").rmtree()
    assert os.listdir(folder) == ["one"]


@pytest.mark.daemon("sshd")
async def test_a_lost_link_is_not_a_missing_file():
    with Relay() as relay:
        relay.refuse()
        async with SshTerminal(relay.alias, ssh_config=relay.ssh_config) as terminal:
            with pytest.raises(ConnectionLostError):
                await RemotePath(terminal, "file").exists()


def test_paths_are_values_with_the_names_of_pathlib():
    terminal = LocalTerminal()
    path = RemotePath(terminal, "~/runs") / PureWindowsPath(r"a\b.tar.gz")
    assert (str(path), path.name, path.stem, path.suffix) == ("~/runs/a/b.tar.gz", "b.tar.gz", "b.tar", ".gz")
    assert str(path.with_suffix(".xz").with_stem("c")) == "~/runs/a/c.xz"
    assert path.relative_to(path.parents[1]) == PurePosixPath("a/b.tar.gz")
    assert {path.parent, RemotePath(terminal, "~/runs/a/")} == {path.parent}
    assert path != RemotePath(LocalTerminal(), str(path))
    assert sorted([path, path.parent]) == [path.parent, path]
    assert not isinstance(path, os.PathLike)


async def test_bad_arguments_are_named():
    path = RemotePath(LocalTerminal(), "file")
    for field, arguments in [
        ("terminal", ("host", "file")),
        ("path", (path.terminal, "")),
        ("path", (path.terminal, 1)),
    ]:
        with pytest.raises(InvalidInputError, match=f"^{field}:"):
            RemotePath(*arguments)
    with pytest.raises(TypeError, match=r"^data:"):
        await path.write_bytes("text")
    with pytest.raises(InvalidInputError, match="another terminal"):
        await path.rename(RemotePath(LocalTerminal(), "other"))

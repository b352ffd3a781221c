"""A copy that skips and deletes, `walk` and `open`, after another host has changed a tree that this one had seen."""

from cerulean_async import RemotePath, copy
from tests.files.trees import texts

BEFORE = "mkdir -p tree/sub tree/still; echo old >tree/still/same-size; echo a >tree/still/grows; : >tree/goes"
CHANGES = "cd tree; echo new >still/same-size; echo b >>still/grows; rm goes; mkdir sub/new; echo new >sub/new/file"
AFTER = {"still/same-size": "new\n", "still/grows": "a\nb\n", "sub/new/file": "new\n"}


async def test_a_second_copy_sees_what_another_host_has_changed(login1, login2, tmp_path):
    async def change(folder):
        assert (await login2.terminal.run(CHANGES, working_directory=folder)).exit_code == 0

    for name in ("pulled", "pushed", "walked"):
        await login1.shell(f"mkdir -p {login1.folder / name}; cd {login1.folder / name}; {BEFORE}")
    pulled, pushed, walked = (
        RemotePath(login1.terminal, login1.folder / n / "tree") for n in ("pulled", "pushed", "walked")
    )
    options = {"skip_unchanged": True, "delete": True}

    await copy(pulled, tmp_path / "pulled", **options)
    await change(login1.folder / "pulled")
    await copy(pulled, tmp_path / "pulled", **options)
    assert texts(tmp_path / "pulled") == AFTER

    await copy(pushed, tmp_path / "pushed", **options)
    await change(login1.folder / "pushed")
    result = await copy(tmp_path / "pushed", pushed, **options)
    assert (result.sent, result.removed) == (("goes", "still/grows", "still/same-size"), ("sub/new/", "sub/new/file"))

    assert len([step async for step in walked.walk()]) == 3
    async with (walked / "still/grows").open() as file:
        assert await file.read() == "a\n"
        await change(login1.folder / "walked")
        assert await file.read() == "b\n"
    assert [name async for _, _, names in walked.walk() for name in names] == ["grows", "same-size", "file"]

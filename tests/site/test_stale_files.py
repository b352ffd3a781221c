"""Files that another host has made, filled, replaced or removed since this one last looked."""

import asyncio

import pytest

from cerulean_async import RemotePath, copy
from cerulean_async.campaigns import Stage, TaskState, Transfer
from cerulean_async.files.refresh import refresh_script
from cerulean_async.terminals.quoting import shell_file
from tests.campaigns.kit import campaign, states
from tests.campaigns.kit import site as campaign_cluster

BEFORE = "mkdir -p tree/sub; : >tree/empty; echo a >tree/grows; echo old >tree/replaced; : >tree/goes; ln -s far/x link"
CHANGES = """mkdir -p tree/sub/new far; echo new >tree/sub/new/file; echo far >far/x; echo filled >>tree/empty
echo b >>tree/grows; mv tree/replaced kept; echo newer >tree/replaced; rm tree/goes"""
AFTER = {"empty": "filled\n", "grows": "a\nb\n", "replaced": "newer\n", "sub/new/file": "new\n"}


async def names(paths):
    return sorted([path.name async for path in paths])


async def size(path):
    return (await path.stat()).st_size


@pytest.fixture
def change_unseen(login1, login2):
    """Makes a new folder, of which login1 has cached an earlier state."""
    made = []

    async def change():
        made.append(folder := login1.folder / f"{len(made)}/inner")
        look = "ls -lR . >/dev/null; test -e tree/sub/new; test -e link; true"
        await login1.shell(f"mkdir -p {folder}; cd {folder}; {BEFORE}; {look}")
        assert (await login2.terminal.run(CHANGES, working_directory=folder)).exit_code == 0
        return RemotePath(login1.terminal, folder)

    return change


async def test_each_look_at_a_path_is_current(login1, change_unseen):
    looks = {
        "new": (lambda top: (top / "tree/sub/new/file").exists(), True),
        "gone": (lambda top: (top / "tree/goes").exists(), False),
        "behind a link": (lambda top: (top / "link").is_file(), True),
        "size": (lambda top: size(top / "tree/grows"), 4),
        "read new": (lambda top: (top / "tree/sub/new/file").read_text(), "new\n"),
        "read replaced": (lambda top: (top / "tree/replaced").read_text(), "newer\n"),
        "list": (lambda top: names((top / "tree/sub/new").iterdir()), ["file"]),
        "glob": (lambda top: names(top.glob("tree/sub/new/file")), ["file"]),
    }

    found = {name: await look(await change_unseen()) for name, (look, _) in looks.items()}

    assert found == {name: expected for name, (_, expected) in looks.items()}


async def test_copies_of_a_tree_are_current(change_unseen, tmp_path):
    def contents(top):
        return {str(path.relative_to(top)): path.read_text() for path in top.rglob("*") if path.is_file()}

    await copy(await change_unseen() / "tree", tmp_path / "down")
    top = await change_unseen()
    await copy(top / "tree", top / "twin")
    await copy(top / "twin", tmp_path / "twin")

    assert contents(tmp_path / "down") == contents(tmp_path / "twin") == AFTER


async def test_upload_merges_into_folders_that_another_host_has_made(change_unseen, tmp_path):
    (tmp_path / "sub/new").mkdir(parents=True)
    (tmp_path / "sub/new/other").touch()
    top = await change_unseen()

    await copy(tmp_path, top / "tree")

    assert await names((top / "tree/sub/new").iterdir()) == ["file", "other"]


async def test_sizes_of_a_campaigns_inputs_are_current(login1, change_unseen):
    script = f"{refresh_script()}{shell_file('cerulean_async.campaigns.run', 'probe.sh')}sizes"

    async def size_of(pattern):
        return int((await login1.terminal.run(script, stdin=f"{await change_unseen()}/{pattern}\0")).stdout)

    assert await size_of("tree/s*/new/file") == len("new\n")
    assert await size_of("tree") == len("".join(AFTER.values()))


async def test_campaign_skips_and_downloads_what_other_hosts_have_made(login1, login2, tmp_path):
    await login1.shell("mkdir out; test -e out/0; test -e out/1; true")
    await login2.terminal.run("echo earlier >out/0", working_directory=login1.folder)
    stage = Stage(
        name="work",
        command="echo made >out/{{i}}",
        params={"i": range(2)},
        skip_if_exists="out/{{i}}",
        download=[Transfer("out/{{i}}")],
    )
    sweep = campaign(tmp_path, stage, clusters={"site": campaign_cluster(login1)}, download_wait_time=0)

    async with asyncio.timeout(90):
        await sweep.run()

    assert await states(sweep) == {TaskState.SKIPPED: 1, TaskState.SUCCEEDED: 1}
    assert (tmp_path / "out/1").read_text() == "made\n"

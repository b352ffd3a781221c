"""`cerulean copy`."""

import os

import pytest

from tests.cli.shell import Shell
from tests.files.trees import old_tree, texts
from tests.kit import testbed
from tests.kit.waiting import until


@pytest.fixture
def cerulean(folder, shell_in):
    """The command, with the clusters `alpha` and `beta`. Both are this machine, with a home in the scratch folder."""
    shell = shell_in(folder)
    (folder / "home").mkdir()
    shell.variables["HOME"] = str(folder / "home")
    shell.cluster_file.write_text('default = "beta"\n[clusters.alpha]\nurl = "direct"\n[clusters.beta]\nurl = "direct"')
    return shell


async def test_a_project_is_pushed_twice_and_its_results_are_fetched(cerulean, folder):
    kept = {".gitignore": ".env\r\nresults/\r\n", "main.py": "1", "data/.gitignore": "*.tmp", "data/in\x1b": "22"}
    project = old_tree(folder / "project", kept | {".env": "", ".git/HEAD": "", "data/a.tmp": "", "notes": ""})
    push = ["copy", "--gitignore", "--exclude", "notes", "--exclude", "*.bak", "--delete"]
    planned = await cerulean(*push, "-n", "./project", "alpha:project")
    assert planned.stdout.splitlines()[-3:] == [
        "send    data/in\\x1b",
        "send    main.py",
        "Would send 4 files (24 bytes).",
    ]
    assert os.listdir(folder / "home") == []
    assert await cerulean(*push, "./project", "alpha:project") == ("Sent 4 files (24 bytes).\n", "")
    old_tree(folder / "home/project", {"results/out": "42", "stale.py": ""})
    old_tree(project, {"main.py": "333"})
    again = await cerulean(*push, "-v", "project/", "alpha:project/")
    assert again.stdout == "sent    main.py\nremoved stale.py\nSent 1 file (3 bytes), skipped 3 unchanged, removed 1.\n"
    assert (folder / "home/project/main.py").read_text() == "333"
    assert sorted(texts(folder / "home/project")) == sorted([*kept, "results/out"])
    expected = [{"sent": ["out"], "skipped": [], "removed": [], "bytes_sent": 2}]
    for ends in [(":project/results", "results"), ("alpha:project/results", "beta:moved"), ("results", "./a:b")]:
        assert await cerulean.json("copy", *ends) == expected
    assert texts(folder / "a:b") == texts(folder / "home/moved") == {"out": "42"}


async def test_what_goes_into_a_folder(cerulean, folder):
    old_tree(folder, {"project/file": "text", "other": "more", "home/sub/old": ""})
    for target in ("alpha:", "alpha:sub", "alpha:sub/", "alpha:renamed"):
        await cerulean("copy", "project/file", target)
    expected = {"file": "text", "sub/file": "text", "sub/old": "", "renamed": "text"}
    assert texts(folder / "home") == expected
    await cerulean("copy", "project", "alpha:")
    await cerulean("copy", "--delete", "project", "alpha:~/sub/")
    assert (await cerulean("copy", "project", "other", "alpha:sub")).stdout == (
        "Sent 1 file (4 bytes), skipped 1 unchanged.\n"
    )
    assert texts(folder / "home") == expected | {
        "project/file": "text",
        "sub/project/file": "text",
        "sub/other": "more",
    }
    await cerulean("copy", "alpha:sub", ".")
    assert texts(folder / "sub") == texts(folder / "home/sub")


async def test_wrong_use_is_explained_and_changes_nothing(cerulean, folder):
    old_tree(folder, {"project/file": "", "home/kept": ""})
    for words, code, message in [
        (["project", "alhpa:project"], 2, "has alpha, beta"),
        (["project", "slurm+ssh://ada:secret@host/project"], 2, "--on slurm+ssh://USER@HOST"),
        (["project", ""], 2, "TARGET is empty"),
        (["--exclude", "./build", "project", "alpha:project"], 2, "--exclude: cannot use './build'"),
        (["--delete", "project/", "alpha:"], 2, "--delete: is refused"),
        (["--delete", "project", "alpha:work"], 2, "write project/ as SOURCE"),
        (["--exclude", "file", "project/file", "project", "alpha:"], 2, "take one SOURCE"),
        (["project/file", "file", "alpha:"], 2, "Two sources are called file"),
        (["project/file", "project/", "alpha:"], 2, "must go alone"),
        (["project/file", "project", "alpha:kept"], 1, "Not a directory"),
        (["--delete", "missing", "alpha:project"], 1, "No such file or directory: 'missing'"),
        (["missing", "alpha:"], 1, "No such file or directory: 'missing'"),
        (["alpha:*.txt", "."], 1, "a * is not expanded on a cluster"),
        (["project", "alpha:no/parent"], 1, "its parent must exist): 'no/parent'"),
    ]:
        errors = (await cerulean("copy", *words, code=code)).stderr
        assert message in errors
        assert "secret" not in errors
    assert os.listdir(folder / "home") == ["kept"]


@pytest.mark.daemon("sshd")
async def test_a_terminal_shows_a_bar_for_a_copy_over_ssh(folder):
    old_tree(folder, {"project/file": "x" * 3_000_000})
    shell = Shell(folder, f"direct+ssh://{testbed.SSH_HOST}", ssh_config=testbed.SSH_CONFIG)
    async with shell.on_a_terminal("copy", "project", f":{folder}/copy") as screen:
        await until(lambda: "Sent 1 file (3.0 MB)." in screen.text)
        assert (await screen.process.wait(), "3.0/3.0 MB" in screen.text) == (0, True)
    assert texts(folder / "copy") == texts(folder / "project")


async def test_names_beyond_ascii_are_neither_lost_nor_leaked_in_an_ascii_locale(cerulean, folder):
    old_tree(folder / "project", {".gitignore": "privé", "privé": "", "données/é": "text"})
    old_tree(folder / "home/project", {"données/é": "text"})
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    await cerulean.as_a_process("copy", "--gitignore", "--delete", "project", "alpha:project", env=locale)
    assert texts(folder / "home/project") == {".gitignore": "privé", "données/é": "text"}

"""`cerulean clusters`, saved names in the other subcommands, and shell completion."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit import testbed
from tests.kit.waiting import until


@pytest.fixture
def shell(folder, shell_in):
    return shell_in(folder)


@pytest.mark.daemon("sshd", "slurm")
async def test_a_cluster_is_saved_only_once_it_answers_and_then_needs_no_options(shell, folder):
    assert "No cluster is saved" in (await shell("clusters")).stderr
    shell.cluster_file.write_text("# Mine.\n")
    add = ["clusters", "add", "alpha", f"slurm+ssh://{testbed.SSH_HOST}", "--state-directory", folder / "state"]
    add += ["--ssh-config", os.path.relpath(testbed.SSH_CONFIG, folder), "--set", "poll_interval=2s", "-q", "parked"]
    failed = await shell(*add, "--prefix", "false", code=1)
    assert "alpha was not saved" in failed.stderr
    assert shell.cluster_file.read_text() == "# Mine.\n"

    assert "Use it with: --on alpha" in (await shell(*add)).stdout
    assert "# Mine.\n" in shell.cluster_file.read_text()
    settings = {"ssh_config": str(testbed.SSH_CONFIG), "state_directory": str(folder / "state"), "poll_interval": 2}
    assert await shell.json("clusters") == [
        {"name": "alpha", "url": add[3], "default": False, "settings": settings, "job": {"queue_name": "parked"}}
    ]
    assert "exists already" in (await shell(*add, code=2)).stderr
    assert "has alpha, but no default" in (await shell("status", code=2)).stderr
    checks = await shell.json("doctor", "--no-job", "--on", "alpha")
    assert checks[3]["detail"].startswith(str(folder / "state"))


@pytest.mark.daemon("sshd")
async def test_a_state_directory_in_the_local_home_gets_a_note_for_a_remote_cluster(shell, folder):
    shell.variables["HOME"] = str(folder)
    options = ["--ssh-config", testbed.SSH_CONFIG, "--state-directory", folder / "state"]
    remote = await shell("clusters", "add", "far", f"direct+ssh://{testbed.SSH_HOST}", *options)
    assert "change it to ~/state" in remote.stderr
    assert "change it" not in (await shell("clusters", "add", "near", "direct", *options[2:])).stderr


async def test_job_commands_take_the_default_and_campaigns_do_not(shell, folder):
    (added,) = await shell.json("clusters", "add", "lab", "direct", "--default", "--state-directory", folder / "lab")
    assert added["default"]
    assert (await shell("clusters")).stdout.splitlines()[1].split()[:3] == ["lab", "yes", "direct"]
    await shell("run", "true")
    assert len(await shell.json("status", "--on", "direct", "--state-directory", folder / "lab")) == 1
    assert await shell.json("status", "--state-directory", folder / "other") == []
    assert "did you mean 'lab'?" in (await shell("status", "--on", "lap", code=2)).stderr

    (folder / "sweep.yaml").write_text("jobs: [{name: a, command: 'true', params: [{}]}]")
    assert (await shell.json("campaign", "run", "sweep.yaml", "--dry-run"))["stages"][0]["clusters"] == ["direct"]
    await shell("campaign", "run", "sweep.yaml", "--on", "lab")
    assert "Pass --on lab" in (await shell("campaign", "run", "sweep.yaml", code=2)).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["slurm", "direct"], "is a scheduler's name"),
        (["a b", "direct"], "only letters"),
        (["a", "alpha"], "Error: url: must be SCHEDULER"),
        (["a", "direct+ssh://ada:secret@localhost"], "must not hold a password"),
        (["a", "direct", "--set", "password=secret"], "is no setting"),
        (["a", "direct", "--queue", "a b"], "Error: --queue: "),
    ],
)
async def test_a_wrong_add_saves_nothing(shell, words, cause):
    assert cause in (await shell("clusters", "add", *words, code=2)).stderr
    assert not shell.cluster_file.exists()


async def test_listing_checks_every_entry(shell):
    shell.cluster_file.write_text(
        '[clusters.z]\n[clusters.a]\nurl = "direct"\n[clusters.b]\nurl = "direct"\nprefx = ""'
    )
    message = f"{shell.cluster_file}: clusters.b.prefx: is not a known key; did you mean 'prefix'?"
    result = await shell("clusters", code=2)
    assert message in result.stderr
    assert "clusters.z.url: is required" in result.stderr
    assert result.stdout.splitlines()[1].split() == ["a", "direct"]


async def test_the_tab_key_in_bash_completes_subcommands_options_clusters_and_files(shell, folder):
    """Each line is completed as it is typed. Ctrl-A then turns it into a command that saves it."""
    shell.cluster_file.write_text('[clusters.alpha]\nurl = "slurm"\n[clusters.beta]\nurl = "direct"')
    (folder / "analysis.sh").touch()
    manual = (Path(__file__).parents[2] / "docs/command.md").read_text().splitlines()
    (switch_on,) = (line for line in manual if "bash_source" in line)
    typed = ["--on be\tclu\tad\t", "sta\t--o\tal\t--ssh-c\tana\t"]
    keys = "".join([f"{switch_on}\n", *(f"cerulean {line}\x01echo >>lines \n" for line in typed), "exit\n"])
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "HOME": str(folder), "TERM": "xterm"}
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    with (
        open(ours, "r+b", buffering=0) as keyboard,
        open(theirs, "r+b", buffering=0) as terminal,
        subprocess.Popen(
            ["bash", "--norc", "-i"],
            **dict.fromkeys(["stdin", "stdout", "stderr"], terminal),
            cwd=folder,
            env=shell.variables | variables,
            start_new_session=True,
        ) as bash,
    ):
        try:
            keyboard.write(keys.encode())
            await until(lambda: keyboard.read(65536) is None and bash.poll() is not None)
        finally:
            bash.kill()
    assert (folder / "lines").read_text().splitlines() == [
        "cerulean --on beta clusters add",
        "cerulean status --on alpha --ssh-config analysis.sh",
    ]


async def test_completion_is_silent_about_a_faulty_file_and_loads_nothing_heavy(shell):
    shell.cluster_file.write_text("not TOML")
    variables = {"_CERULEAN_COMPLETE": "bash_complete", "COMP_WORDS": "cerulean --on ", "COMP_CWORD": "2"}
    variables |= {"PYTHONPROFILEIMPORTTIME": "1"}
    command = Path(sys.executable).with_name("cerulean")
    result = subprocess.run([command], env=shell.variables | variables, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == ""
    assert "tomllib" in result.stderr
    assert "cerulean_async.terminals" not in result.stderr

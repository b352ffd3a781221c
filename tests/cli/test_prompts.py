"""Secrets are asked for on the terminal, and never shown."""

import shutil
import subprocess

import pytest

from tests.cli.shell import GATED, Shell
from tests.kit.sshd import KEY, private_sshd
from tests.kit.waiting import until


def shell_for(sshd, folder):
    return Shell(folder, f"direct+ssh://{sshd.alias}", ssh_config=sshd.ssh_config)


@pytest.fixture(scope="module")
def guarded():
    with private_sshd(password="open sésame", one_time_code=True) as sshd:
        yield sshd


async def test_a_password_and_a_code_are_asked_for_even_when_the_streams_lead_elsewhere(guarded, folder):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    async with shell_for(guarded, folder).on_a_terminal("run", "echo", "in", **pipes) as screen:
        await screen.answer("Password:", "open sésame\n")
        await screen.answer("One-time password", f"{(code := guarded.next_code())}\n")
        assert await screen.process.communicate() == (b"in\n", b"")
        assert "same" not in screen.text
        assert code not in screen.text
        assert screen.echoes


async def test_ctrl_c_at_a_question_leaves_the_terminal_as_it_was(guarded, folder):
    async with shell_for(guarded, folder).on_a_terminal("run", "true") as screen:
        await screen.answer("Password:", "half\x03")
        assert await screen.process.wait() == 130
        assert screen.text.strip() == "Password:"
        assert screen.echoes


async def test_without_a_terminal_the_error_says_that_one_is_needed(guarded, folder):
    assert "run this on a terminal" in (await shell_for(guarded, folder)("status", code=1)).stderr


async def test_a_passphrase_is_asked_for_once_however_often_the_link_is_lost(folder):
    key = shutil.copy(KEY, folder)
    subprocess.run(["ssh-keygen", "-p", "-a", "1", "-N", "hush hush", "-f", key], check=True, capture_output=True)
    with private_sshd() as sshd:
        sshd.configure_client(IdentityFile=key)
        async with shell_for(sshd, folder).on_a_terminal("run", "-C", folder, *GATED) as screen:
            await screen.answer("Enter passphrase", "hush hush\n")
            await until(lambda: "begun" in screen.text)
            sshd.restart()
            (folder / "gate").touch()
            await until(lambda: "over" in screen.text)
            assert await screen.process.wait() == 0
            assert (screen.text.count("Enter passphrase"), sshd.logins) == (1, 2)

"""Accounts as sites and users really set them up."""

import asyncio

import pytest

from cerulean_async import ConnectionLostError, OpenSshTerminal, SetupError, SshTerminal
from tests.kit.sshd import CHATTY
from tests.kit.waiting import until

PROFILES = {
    "chatty": {"profile": CHATTY},
    "not UTF-8": {"profile": r"printf '\377\376\0'; printf '\377' >&2"},
    "long banner": {"profile": "seq 100000; seq 100000 >&2"},
    "tcsh": {"shell": "/usr/bin/tcsh"},
    "chatty tcsh": {"shell": "/usr/bin/tcsh", "profile": "echo Welcome; echo Quota >/dev/stderr\n"},
    "dash": {"shell": "/bin/dash"},
    "reads its input": {"profile": "read -r answer"},
    "strict": {"profile": "set -euCf -o pipefail -o posix; IFS=:; trap 'echo failed' ERR; trap 'echo bye' EXIT"},
    "tracing": {"profile": "set -xv"},
    "aliases": {"profile": "shopt -s expand_aliases; alias cat=false read=false printf=false set=false"},
    "functions": {"profile": 'cd() { builtin cd "$@"; echo moved; }; cat() { echo meow; }; head() { false; }'},
    "moves away": {"profile": "cd /usr; export CDPATH=/"},
}
# The profile runs on the server, so the client matters only where it passes a command or noise on.
CASES = [(SshTerminal, name) for name in PROFILES] + [(OpenSshTerminal, name) for name in ("not UTF-8", "chatty tcsh")]


@pytest.mark.parametrize(("kind", "account"), CASES)
async def test_the_profile_and_the_login_shell_change_nothing(reach, start_sshd, account):
    sshd = start_sshd(**PROFILES[account])
    (sshd.home / "etc").mkdir()
    async with reach(sshd) as terminal:
        assert await terminal.run("printf '%s|'", ["a!b", "1\n2", "$x 'y'"]) == (0, "a!b|1\n2|$x 'y'|", "")
        assert await terminal.run("cat; echo err >&2; false", stdin="in") == (1, "in", "err\n")
        assert await terminal.run("pwd", working_directory="etc") == (0, f"{sshd.home}/etc\n", "")
        assert await terminal._transport.request("false; echo $unset e*", timeout=60) == (0, b"etc\n", b"")
    assert sshd.log.count("Starting session") == 1


async def test_commands_have_the_profiles_variables_and_functions(reach, start_sshd):
    async with reach(start_sshd(profile='export SITE=alpha; module() { echo "loaded $2"; }; IFS=:')) as terminal:
        assert await terminal.run("module load $SITE") == (0, "loaded alpha\n", "")


async def test_tmout_ends_idle_shells_but_no_command_and_no_login(reach, start_sshd):
    sshd = start_sshd(profile="readonly TMOUT=1; export TMOUT")
    async with reach(sshd) as terminal:
        assert await terminal.run("sleep 2; echo whole") == (0, "whole\n", "")
        await until(lambda: "Close session" in sshd.log)
        assert await terminal.run("echo next") == (0, "next\n", "")
    assert sshd.logins == 1


@pytest.mark.parametrize(
    ("account", "words"),
    [({"profile": "echo 'Account expired'; exit 1"}, "Account expired"), ({"shell": "/usr/sbin/nologin"}, "available")],
    ids=["profile exits", "no shell"],
)
async def test_an_account_that_gives_no_bash_is_an_error_with_its_words(reach, start_sshd, account, words):
    async with reach(start_sshd(**account)) as terminal:
        with pytest.raises(SetupError, match=f"bash did not start.*{words}"):
            await terminal.run("true")


async def test_where_bash_has_started_before_its_failure_counts_as_passing(reach, sshd):
    async with reach(sshd) as terminal:
        await terminal.run("echo 'echo going down; exit 1' >.bash_profile")
        sshd.restart()
        await asyncio.gather(terminal.run("true"), return_exceptions=True)
        with pytest.raises(ConnectionLostError, match="going down"):
            await terminal.run("true")


@pytest.mark.parametrize("sessions", [2, 1])
async def test_many_calls_succeed_on_one_login_however_few_sessions_are_allowed(reach, start_sshd, sessions):
    sshd = start_sshd(MaxSessions=sessions)
    async with reach(sshd) as terminal:
        results = await asyncio.gather(*(terminal.run("echo", [n]) for n in range(30)))
    assert [result.stdout for result in results] == [f"{n}\n" for n in range(30)]
    assert sshd.connections == 1
    await until(lambda: not sshd.processes())


async def test_the_only_session_is_free_again_after_a_cancelled_call(reach, start_sshd):
    sshd = start_sshd(MaxSessions=1)
    async with reach(sshd) as terminal:
        stuck = asyncio.create_task(terminal.run("touch began; sleep 300"))
        await until((sshd.home / "began").exists)
        queued = asyncio.create_task(terminal.run("echo next"))
        stuck.cancel()
        assert (await queued).stdout == "next\n"
    assert sshd.connections == 1

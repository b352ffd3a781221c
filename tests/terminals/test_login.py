"""Addresses, host keys and credentials."""

import asyncio
import contextlib
import logging
import os
import socket
import subprocess
import traceback

import pytest

from cerulean_async import (
    ConnectionLostError,
    HostKeyError,
    InvalidInputError,
    LoginError,
    OpenSshTerminal,
    SetupError,
    SshTerminal,
)
from tests.kit.processes import command_lines
from tests.kit.sshd import KEY
from tests.kit.waiting import until

PASSWORD, PASSPHRASE = "pa55 w'ord é", "open sesame 1001"


def new_key(folder, passphrase="", name="key"):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", folder / name], check=True)
    return folder / name


def use_key(sshd, passphrase=""):
    key = new_key(sshd.folder, passphrase)
    sshd.authorized_keys.write_text(key.with_suffix(".pub").read_text())
    sshd.configure_client(IdentityFile=key)
    return key


def in_process(sshd, **options):
    return SshTerminal(sshd.alias, ssh_config=sshd.ssh_config, **options)


async def user_on(terminal):
    async with terminal:
        return (await terminal.run("id -un")).stdout.strip()


def answering(answer):
    async def prompt(question):
        prompt.questions.append(question)
        return answer(question)

    prompt.questions = []
    return prompt


@contextlib.asynccontextmanager
async def listening(path, *command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **options) as process:
        try:
            await until(path.exists)
            yield process
        finally:
            process.terminate()


async def test_arguments_win_over_the_configuration(kind, sshd, start_sshd):
    sshd.configure_client(Port=start_sshd().port, User="nobody")
    assert await user_on(kind(sshd.alias, sshd.port, username=sshd.user, ssh_config=sshd.ssh_config)) == sshd.user


async def test_settings_meant_for_a_person_do_not_get_in_the_way(reach, sshd):
    sshd.configure_client(RequestTTY="force", RemoteCommand="tmux", LogLevel="DEBUG", IdentityFile="/missing")
    with sshd.ssh_config.open("a") as config:
        config.write(f"    IdentityFile {KEY}\n")
    async with reach(sshd) as terminal:
        assert await terminal.run("echo out; echo err >&2") == (0, "out\n", "err\n")


async def test_the_default_configuration_is_the_users(sshd, monkeypatch):
    (sshd.folder / ".ssh").mkdir()
    (sshd.folder / ".ssh/config").write_text(f"Include {sshd.ssh_config}\n")
    monkeypatch.setenv("HOME", str(sshd.folder))
    assert await user_on(SshTerminal(sshd.alias)) == sshd.user


@pytest.mark.parametrize("route", ["one", "two in a list", "two in a chain"])
async def test_jump_hosts_are_followed_with_one_login_each(reach, sshd, start_sshd, route):
    outer, inner = start_sshd(), start_sshd()
    sshd.ssh_config.write_text(
        sshd.host_entry(sshd.alias, ProxyJump="outer,inner" if route == "two in a list" else "inner")
        + inner.host_entry("inner", ProxyJump="outer" if route == "two in a chain" else None)
        + outer.host_entry("outer")
    )
    async with reach(sshd) as terminal:
        assert set(await asyncio.gather(*(terminal.run("id -un") for _ in range(10)))) == {(0, f"{sshd.user}\n", "")}
    assert (outer.logins, inner.logins, sshd.logins) == (route != "one", 1, 1)
    await until(lambda: not outer.processes() + inner.processes() + sshd.processes())


async def test_a_jump_host_may_be_given_with_its_user_and_port(reach, sshd, start_sshd):
    jump = start_sshd()
    sshd.ssh_config.write_text(
        sshd.host_entry(sshd.alias, ProxyJump=f"{jump.user}@jump:{jump.port}")
        + jump.host_entry("jump", User="nobody", Port=sshd.port)
    )
    assert await user_on(reach(sshd)) == sshd.user
    assert jump.logins == 1


async def test_a_jump_hosts_key_is_checked_too(reach, sshd, start_sshd):
    jump = start_sshd()
    jump.known_hosts.write_text("")
    sshd.ssh_config.write_text(sshd.host_entry(sshd.alias, ProxyJump="jump") + jump.host_entry("jump"))
    with pytest.raises(HostKeyError):
        await user_on(reach(sshd))
    assert jump.logins == 0


async def test_a_jump_host_may_ask_for_a_code(sshd, start_sshd):
    jump = start_sshd(one_time_code=True)
    sshd.ssh_config.write_text(sshd.host_entry(sshd.alias, ProxyJump="jump") + jump.host_entry("jump"))
    assert await user_on(in_process(sshd, prompt=answering(lambda _: jump.next_code()))) == sshd.user


async def test_a_proxy_command_is_used(reach, sshd, start_sshd):
    jump = start_sshd()
    sshd.configure_client(ProxyCommand=f"ssh -F {jump.ssh_config} -W %h:%p {jump.alias}")
    assert await user_on(reach(sshd)) == sshd.user
    assert jump.logins == 1


@pytest.mark.parametrize("identity", ["none", "locked key", "public key"])
async def test_a_key_in_the_agent_is_used(reach, sshd, monkeypatch, identity):
    key, agent = use_key(sshd), sshd.folder / "agent"
    named = {"none": "/missing", "locked key": key, "public key": f"{key}.pub"}[identity]
    sshd.configure_client(IdentityAgent=None, IdentityFile=named, IdentitiesOnly="no" if identity == "none" else "yes")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(agent))
    async with listening(agent, "ssh-agent", "-D", "-a", agent):
        subprocess.run(["ssh-add", "-q", key], check=True)
        subprocess.run(["ssh-keygen", "-q", "-p", "-a", "1", "-N", PASSPHRASE, "-f", key], check=True)
        assert await user_on(reach(sshd)) == sshd.user


async def test_client_keys_replace_the_configured_ones(sshd):
    key = use_key(sshd)
    sshd.configure_client()
    assert await user_on(in_process(sshd, client_keys=[key])) == sshd.user


async def test_a_locked_key_takes_its_passphrase_from_the_argument_or_the_prompt(sshd):
    key = use_key(sshd, PASSPHRASE)
    prompt = answering(lambda _: PASSPHRASE)
    assert await user_on(in_process(sshd, passphrase=PASSPHRASE)) == sshd.user
    assert await user_on(in_process(sshd, prompt=prompt)) == sshd.user
    assert prompt.questions == [f"Enter passphrase for key '{key}': "]


@pytest.mark.parametrize(
    "options", [{}, {"passphrase": "wrong"}, {"prompt": answering(lambda _: "wrong")}], ids=["none", "wrong", "prompt"]
)
async def test_a_key_that_stays_locked_is_named(sshd, options):
    key = use_key(sshd, PASSPHRASE)
    with pytest.raises(LoginError, match=f"{key}.*passphrase"):
        await user_on(in_process(sshd, **options))


async def test_a_password_comes_from_the_argument_or_the_prompt(start_sshd):
    sshd = start_sshd(password=PASSWORD)
    assert await user_on(in_process(sshd, password=PASSWORD)) == sshd.user
    assert await user_on(in_process(sshd, prompt=answering(lambda _: PASSWORD))) == sshd.user


async def test_a_password_that_is_given_is_offered_whatever_the_configuration_says(start_sshd):
    sshd = start_sshd(password=PASSWORD)
    sshd.configure_client(PasswordAuthentication="no")
    assert await user_on(in_process(sshd, password=PASSWORD)) == sshd.user


@pytest.mark.parametrize("password", [None, PASSWORD], ids=["after a key", "after a password"])
async def test_a_code_is_asked_once_for_each_login(start_sshd, password):
    sshd = start_sshd(password=password, one_time_code=True)
    prompt = answering(lambda _: sshd.next_code())
    async with in_process(sshd, password=password, prompt=prompt) as terminal:
        for logins in (1, 2):
            await asyncio.gather(*(terminal.run("true") for _ in range(10)))
            assert len(prompt.questions) == sshd.logins == logins
            await terminal.aclose()
    assert "One-time password" in prompt.questions[0]


async def test_a_code_that_nobody_can_give_says_how_to_log_in(kind, reach, start_sshd):
    with pytest.raises(LoginError, match="prompt=" if kind is SshTerminal else "log in again with `ssh -fNM private`"):
        await user_on(reach(start_sshd(one_time_code=True)))


async def test_a_wrong_code_is_not_asked_for_again(start_sshd):
    prompt = answering(lambda _: "000000")
    with pytest.raises(LoginError):
        await user_on(in_process(start_sshd(one_time_code=True), prompt=prompt))
    assert len(prompt.questions) == 1


@pytest.mark.parametrize(("answer", "words"), [(lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: 123456, "not int")])
async def test_a_faulty_prompt_is_reported(start_sshd, answer, words):
    with pytest.raises(LoginError, match=f"the prompt failed.*{words}"):
        await user_on(in_process(start_sshd(one_time_code=True), prompt=answering(answer)))


async def test_closing_ends_a_prompt_that_nobody_answers(start_sshd):
    asking = []

    async def prompt(_):
        asking.append(asyncio.current_task())
        await asyncio.Event().wait()

    async with in_process(start_sshd(one_time_code=True), prompt=prompt) as terminal:
        call = asyncio.create_task(terminal.run("true"))
        await until(lambda: asking)
    with pytest.raises(ConnectionLostError, match="closed"):
        await call
    await until(asking[0].done, timeout=10)


async def test_a_refused_key_is_not_offered_again_until_the_terminal_is_closed(reach, sshd):
    allowed = sshd.authorized_keys.read_text()
    sshd.authorized_keys.write_text("")
    async with reach(sshd) as terminal:
        errors = await asyncio.gather(*(terminal.run("true") for _ in range(20)), return_exceptions=True)
        assert {type(error) for error in errors} == {LoginError}
        with pytest.raises(PermissionError, match=r"Check the user name.*not tried again"):
            await terminal.run("true")
    assert sshd.connections == 1
    sshd.authorized_keys.write_text(allowed)
    assert await user_on(terminal) == sshd.user


async def test_a_wrong_password_is_offered_once(start_sshd):
    sshd = start_sshd(password=PASSWORD, AuthenticationMethods="any", PubkeyAuthentication="no")
    async with in_process(sshd, password="wrong") as terminal:
        for _ in range(2):
            with pytest.raises(LoginError):
                await terminal.run("true")
    assert sshd.log.count("Failed keyboard-interactive") + sshd.log.count("Failed password") == 1


@pytest.mark.parametrize("right", [True, False], ids=["accepted", "refused"])
async def test_no_password_or_passphrase_is_logged_or_shown(start_sshd, caplog, right):
    sshd = start_sshd(password=PASSWORD if right else "another", AuthenticationMethods="publickey,password")
    use_key(sshd, PASSPHRASE)
    caplog.set_level(logging.DEBUG)
    async with in_process(sshd, password=PASSWORD, passphrase=PASSPHRASE) as terminal:
        [result] = await asyncio.gather(terminal.run("true"), return_exceptions=True)
        shown = [repr(terminal), repr(result), repr(asyncio.all_tasks()), command_lines().decode(errors="replace")]
    assert isinstance(result, tuple if right else LoginError)
    assert "Trying password auth" in caplog.text
    shown += [caplog.text, *([] if right else traceback.format_exception(result))]
    assert not [text for text in shown if PASSWORD in text or PASSPHRASE in text]


@pytest.mark.parametrize("known", ["no file", "another host", "another key"])
async def test_an_unknown_or_changed_host_key_is_refused_before_any_credentials(reach, sshd, known):
    other = new_key(sshd.folder).with_suffix(".pub").read_text()
    sshd.known_hosts.write_text(f"[127.0.0.1]:{sshd.port} {other}" if known == "another key" else f"other {other}")
    if known == "no file":
        sshd.known_hosts.unlink()
    with pytest.raises(HostKeyError, match="Check its fingerprint"):
        await user_on(reach(sshd))
    assert "publickey" not in sshd.log


@pytest.mark.parametrize("setting", [{"StrictHostKeyChecking": "no"}, {"UserKnownHostsFile": "none"}])
async def test_only_its_own_argument_turns_the_host_key_check_off(sshd, setting):
    sshd.known_hosts.write_text("")
    sshd.configure_client(**setting)
    with pytest.raises(HostKeyError):
        await user_on(in_process(sshd))
    assert await user_on(in_process(sshd, check_host_key=False)) == sshd.user


async def test_known_hosts_replaces_the_configured_file(sshd):
    moved = sshd.known_hosts.rename(sshd.folder / "moved")
    assert await user_on(in_process(sshd, known_hosts=moved)) == sshd.user
    with pytest.raises(SetupError, match="missing"):
        await user_on(in_process(sshd, known_hosts=sshd.folder / "missing"))


async def test_a_master_opened_with_a_code_is_borrowed_left_open_and_missed_when_gone(start_sshd):
    sshd = start_sshd(one_time_code=True)
    sshd.configure_client(ControlPath=sshd.folder / "master-%p", ControlMaster="auto")
    (askpass := sshd.folder / "askpass").write_text(f"#!/bin/sh\necho {sshd.next_code()}\n")
    askpass.chmod(0o755)
    environment = {**os.environ, "SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    terminal = OpenSshTerminal(sshd.alias, ssh_config=sshd.ssh_config)
    ssh = ["ssh", "-F", sshd.ssh_config, "-NM", sshd.alias]
    async with terminal, listening(sshd.folder / f"master-{sshd.port}", *ssh, env=environment) as master:
        assert await user_on(terminal) == sshd.user
        await terminal.run("true")
        assert (master.poll(), sshd.connections) == (None, 1)
        master.terminate()
        await until(lambda: all(shell.closed for shell in terminal._transport._pools.get()._idle))
        for _ in range(2):
            with pytest.raises(LoginError, match="log in again"):
                await terminal.run("true")
        assert sshd.connections == 2

        askpass.write_text(f"#!/bin/sh\necho {sshd.next_code()}\n")
        async with listening(sshd.folder / f"master-{sshd.port}", *ssh, env=environment):
            assert (await terminal.run("echo back")).stdout == "back\n"


@pytest.fixture
def unplug_resolver(monkeypatch, tmp_path):
    """No name resolves, for asyncssh or for ssh, and no query leaves this machine."""

    def fail(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    def unplug():
        (shim := tmp_path / "ssh").write_text(
            '#!/bin/sh\ncase "$*" in *" -G "*) exec /usr/bin/ssh "$@" ;; esac\n'
            "echo 'ssh: Could not resolve hostname nowhere: Name or service not known' >&2; exit 255\n"
        )
        shim.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setattr(socket, "getaddrinfo", fail)

    return unplug


async def test_no_such_host_says_what_to_check(kind, unplug_resolver):
    unplug_resolver()
    with pytest.raises(SetupError, match=r"there is no host nowhere\.invalid.*Check the name") as caught:
        await user_on(kind("nowhere.invalid", ssh_config=os.devnull))
    assert isinstance(caught.value, ConnectionError)


async def test_a_name_that_resolved_before_is_only_a_lost_link(reach, sshd, unplug_resolver):
    sshd.configure_client(HostName="localhost", AddressFamily="inet", HostKeyAlias=f"[127.0.0.1]:{sshd.port}")
    await user_on(terminal := reach(sshd))
    unplug_resolver()
    with pytest.raises(ConnectionLostError, match="not known"):
        await user_on(terminal)


@pytest.mark.parametrize("text", [None, "Match nonsense\n"], ids=["missing", "malformed"])
async def test_a_bad_configuration_is_a_setup_error(kind, sshd, tmp_path, text):
    if text:
        (tmp_path / "config").write_text(text)
    with pytest.raises(SetupError, match="settings"):
        await user_on(kind("127.0.0.1", sshd.port, ssh_config=tmp_path / "config"))


async def test_jump_hosts_in_a_circle_are_a_setup_error(tmp_path):
    (tmp_path / "config").write_text("Host *\n    HostName 127.0.0.1\n    ProxyJump jump\n")
    with pytest.raises(SetupError, match="circle"):
        await user_on(SshTerminal("alpha", ssh_config=tmp_path / "config"))


async def test_a_jump_host_that_is_no_address_is_a_setup_error(monkeypatch, tmp_path):
    (tmp_path / "config").write_text("Host alpha\n    HostName 127.0.0.1\n    ProxyJump 127.0.0.1:port\n")
    monkeypatch.setenv("PATH", str(tmp_path))  # ssh would reject the file itself.
    with pytest.raises(SetupError, match="is not of the form"):
        await user_on(SshTerminal("alpha", ssh_config=tmp_path / "config"))


async def test_a_machine_without_ssh_is_told_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match="ssh is not on this machine's PATH"):
        await user_on(OpenSshTerminal("alpha"))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("host", host) for host in ("", "-oProxyCommand=x", "me@alpha", "a b", "a;b", "alpha:22", None)),
        *(("port", port) for port in (0, 65536, "22")),
        *(("username", name) for name in ("", "-x", "$(id)")),
        ("ssh_config", 5),
        ("keepalive", 0),
    ],
)
def test_a_bad_address_names_the_field(kind, field, value):
    with pytest.raises(InvalidInputError, match=f"^{field}: "):
        kind(**{"host": "alpha", field: value})


@pytest.mark.parametrize(
    ("field", "value"),
    [("known_hosts", None), ("prompt", "123456"), ("password", 5), ("passphrase", b"x"), ("client_keys", [5])],
)
def test_bad_credentials_name_the_field(field, value):
    with pytest.raises(InvalidInputError, match=f"^{field}: "):
        SshTerminal("alpha", **{field: value})

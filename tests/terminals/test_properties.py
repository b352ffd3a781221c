"""Quoting and framing, for any text."""

import asyncio
import itertools
import os
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cerulean_async import LocalTerminal
from cerulean_async.terminals.protocol import ReplyParser
from cerulean_async.terminals.quoting import encode, join, quote_path, shell_file

NONCE = b"~0123456789abcdef01234567"
EVERY_BYTE = range(2000)

shell_syntax = st.text("'\"\\$`!*?[]{}()<>|&;#~=%-^, \t\r\n\x01\x7fa0é")
any_bytes = st.binary().map(lambda data: data.replace(b"\0", b"").decode(errors="surrogateescape"))
texts = shell_syntax | any_bytes | st.text(st.characters(codec="utf-8", exclude_characters="\0"))
nonce_like = st.lists(st.binary(max_size=20) | st.sampled_from([b"\n", b"~", NONCE[:9], NONCE[:-1]])).map(b"".join)
noise = nonce_like.filter(lambda data: NONCE not in data)


def bash(script, **variables):
    return subprocess.run(["bash", "-s"], input=script, capture_output=True, env={**os.environ, **variables}).stdout


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@settings(max_examples=30)
@given(st.lists(texts, min_size=1, max_size=20))
@example([chr(code) for code in range(1, 128)])
@example(["\x011", "\x7f7", "a=b", "{a,b}", "%1", "\udcff\udc80"])
def test_any_text_passes_through_bash_unchanged(locale, words):
    script = rf"printf '%s\0' {join(words)}".encode("ascii")
    assert bash(script, LC_ALL=locale) == b"".join(encode(word) + b"\0" for word in words)


@given(st.sampled_from(["", "/", "~/", "~", "-"]), texts.filter(bool))
def test_a_path_is_data_except_for_the_home(start, rest):
    path = start + rest
    if path == "~" or path.startswith("~/"):
        expected = f"/my home/{path[2:]}"
    else:
        expected = path if path.startswith("/") else f"./{path}"
    assert bash(f"printf %s {quote_path(path)}".encode(), HOME="/my home") == encode(expected)


def test_any_arguments_and_input_pass_through_a_terminal_unchanged():
    terminal = LocalTerminal()

    @settings(max_examples=50)
    @given(texts, st.binary())
    def check(word, data):
        result = runner.run(terminal.run("cat; printf %s >&2", [word], stdin=data))
        assert result == (0, data.decode(errors="replace"), encode(word).decode(errors="replace"))

    with asyncio.Runner() as runner:
        check()


def feed_in_pieces(stream, cuts):
    parser = ReplyParser(NONCE)
    bounds = [0, *sorted(cut % (len(stream) + 1) for cut in cuts[: len(stream)]), len(stream)]
    return parser, b"".join(parser.feed(stream[start:end]) for start, end in itertools.pairwise(bounds))


@settings(max_examples=200)
@given(noise, noise, nonce_like, st.lists(st.integers(0, 2000)) | st.just(EVERY_BYTE))
@example(b"x" * 5000, b"out~", NONCE + b" 1\n", [4990, 5010])
def test_a_reply_survives_any_split_and_any_noise(before, output, after, cuts):
    parser, found = feed_in_pieces(b"%s%s\n%s%s 42\n%s" % (before, NONCE, output, NONCE, after), cuts)
    assert (found, parser.trailer) == (output, b" 42")


@given(noise, noise, st.integers(0, 2000), st.lists(st.integers(0, 2000)))
def test_a_reply_cut_short_is_never_whole(before, output, missing, cuts):
    stream = b"%s%s\n%s%s 137\n" % (before, NONCE, output, NONCE)
    parser, found = feed_in_pieces(stream[: -1 - missing % len(stream)], cuts)
    assert parser.trailer is None
    assert output.startswith(found)


@pytest.mark.parametrize("length", [13, 0], ids=["read in bulk", "read as an old bash does"])
def test_a_request_cut_at_any_byte_never_runs(length, tmp_path):
    serve = f"{{\n{shell_file('cerulean_async.terminals', 'serve.sh')}_cerulean_serve\n}}\n".encode()
    request = NONCE + b" 0 %d own\n: >ran\n: more\0" % length
    for size in range(len(request)):
        assert NONCE not in bash(serve + request[:size], HOME=str(tmp_path))
    assert not (tmp_path / "ran").exists()
    environment = {**os.environ, "HOME": str(tmp_path)}
    with subprocess.Popen(["bash", "-s"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as whole:
        whole.stdin.write(serve + request)
        whole.stdin.flush()
        assert [whole.stdout.readline(), whole.stdout.readline()] == [NONCE + b"\n", NONCE + b" 0\n"]
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("size", [0, 4])
def test_input_cut_short_does_not_end_before_the_command_does_however_slow_the_kill(tmp_path, size):
    script = (
        f"{shell_file('cerulean_async.terminals', 'serve.sh')}"
        'kill() { sleep 0.3; builtin kill "$@"; }\n'
        "_cerulean_feed 5 | { cat; : >whole; }"
    )
    feed = subprocess.run(["bash", "-c", script], input=bytes(size), cwd=tmp_path, start_new_session=True)
    assert (feed.returncode, os.listdir(tmp_path)) == (-9, [])

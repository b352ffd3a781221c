"""The request that watches the journal and the sizes of files, on real files and with no jobs."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest

from cerulean_async import DirectScheduler, LocalTerminal
from cerulean_async.schedulers.engine import file_watcher
from cerulean_async.schedulers.scheduler import backend_of
from tests.kit.requests import recorded_requests
from tests.kit.tools import every_bash, use_bash, use_busybox
from tests.kit.waiting import until


@contextlib.asynccontextmanager
async def watching(folder, journal_text=None):
    """A watcher, the journal's path, and the lines that it has reported."""
    async with LocalTerminal() as terminal, DirectScheduler(terminal, state_directory=folder) as scheduler:
        connection = backend_of(scheduler).engine.connection
        journal = Path((await connection.facts()).root, "journal")
        journal.parent.mkdir(parents=True)
        if journal_text is not None:
            journal.write_text(journal_text)
        watcher, lines = file_watcher.FileWatcher(connection), []
        await watcher.start(lambda: lines.extend(watcher.take_journal_lines()))
        watcher.keep_watching()
        yield watcher, journal, lines


def append(path, text):
    with path.open("a") as file:
        file.write(text)


async def check_one_request_reports_all(folder, journal_text):
    with recorded_requests() as scripts:
        async with watching(folder, journal_text) as (_, journal, lines):
            for count in (1, 2, 3):
                append(journal, f"tag {count}\n")
                await until(lambda: len(lines), count.__le__)
    assert lines == ["tag 1", "tag 2", "tag 3"]
    assert sum("cr_watch_files" in script for script in scripts) == 1


@every_bash
@pytest.mark.parametrize("journal_text", [None, "old 0\n"])
async def test_one_request_reports_each_new_line_once(bash, folder, monkeypatch, journal_text):
    use_bash(bash, folder, monkeypatch)
    await check_one_request_reports_all(folder, journal_text)


async def test_busybox_serves_as_well(folder, monkeypatch):
    (use_busybox(folder, monkeypatch) / "ps").unlink()  # A plain host needs procps.
    await check_one_request_reports_all(folder, "old 0\n")


@every_bash
async def test_looks_at_an_unchanged_journal_start_no_process(bash, folder, monkeypatch):
    counter, calls = use_bash(bash, folder, monkeypatch) / "wc", folder / "calls"
    counter.write_text(f'#!/bin/sh\necho >>{calls}\nexec {shutil.which("wc")} "$@"\n')
    counter.chmod(0o755)
    monkeypatch.setattr(file_watcher, "_DURATION", 2)
    with recorded_requests() as scripts:
        async with watching(folder, "old 0\n"):
            calls.write_text("")
            await until(lambda: sum("cr_watch_files" in script for script in scripts) >= 2)
    assert 1 <= calls.stat().st_size <= 2  # Each request measures the journal as it starts.


async def test_no_line_is_lost_between_two_requests(folder, monkeypatch):
    monkeypatch.setattr(file_watcher, "_DURATION", 0)
    async with watching(folder, "") as (_, journal, lines):
        for count in (1, 2, 3):
            append(journal, f"tag {count}\n")
            await until(lambda: len(lines), count.__le__)
    assert lines == ["tag 1", "tag 2", "tag 3"]


async def test_a_large_journal_is_emptied_and_watched_on(folder):
    async with watching(folder, "x" * (4 * 2**20 - 2) + "\n") as (_, journal, lines):
        append(journal, "last 0\n")
        await until(lambda: lines and journal.stat().st_size == 0)
        append(journal, "first 0\n")
        await until(lambda: lines, lambda lines: len(lines) == 2)
    assert lines == ["last 0", "first 0"]


@every_bash
async def test_sizes_are_reported_for_odd_names_and_only_for_regular_files(bash, folder, monkeypatch):
    use_bash(bash, folder, monkeypatch)
    odd = [folder / name for name in ("a b ", " 7 $(x) *", "-c", "total", os.fsdecode(b"caf\xe9"))]
    os.mkfifo(pipe := folder / "pipe")
    async with watching(folder) as (watcher, _, _):
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(watcher.new_file()) for _ in range(len(odd) + 1)]
            for file, path in zip(files, [pipe, *odd], strict=True):
                watcher.watch(file, str(path))
            await until(lambda: all(file.changed.is_set() for file in files))
            for file in files:
                file.changed.clear()

            for size, path in enumerate(odd):
                path.write_bytes(b"x" * size)

            await until(lambda: [file.size for file in files[1:]], [0, 1, 2, 3, 4].__eq__)
            assert [file.changed.is_set() for file in files] == [False, *[True] * len(odd)]

"""Maps that outlive their caller."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from cerulean_async import KeyConflictError, RecordError, SetupError, SubmitRefusedError, WorkerDiedError
from tests.functions.kit import BARE_PYTHON, gated_from, note, once_each, pass_gate, pool_on, runs, working_files
from tests.kit.cancelling import Call, both_ways
from tests.kit.waiting import until
from tests.kit.witness import HeldSubmit

PROGRAM = """
import asyncio, dataclasses, json, os, sys, time
from cerulean_async import FunctionPool, JobDescription, connect

VOWELS = {"a", "e", "i", "o", "u"}

@dataclasses.dataclass(frozen=True)
class Word:
    number: int
    letters: frozenset

def vowels(word):
    with open("ran", "a") as file:
        print(word.number, file=file)
    while word.number % 2 and os.path.exists("ran") and not os.path.exists("gate"):
        time.sleep(0.1)
    return Word(word.number, word.letters & VOWELS)

async def main(url, options, folder, python):
    words = [Word(number, frozenset(text)) for number, text in enumerate(["cerulean", "azure", "cobalt", "indigo"])]
    async with connect(url, **json.loads(options)) as scheduler:
        pool = FunctionPool(scheduler, python=python, job=JobDescription(working_directory=folder))
        found = await pool.map(vowels, words, chunk_size=2, key="vowels", retries=0)
    print(found == [Word(word.number, word.letters & VOWELS) for word in words])

asyncio.run(main(*sys.argv[1:]))
"""

FORMAT_1 = {
    "0-0.out": (
        b"H\x02\x00\x00\x00\x00\x00\x00\x00j\xd1\xbf\x0bvmR\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
        b"=\x05\x00\x00\x00\x00\x00\x00\x00\x12\xe9\x18\xf9\x80\x05K\x01.=\x05\x00\x00\x00\x00\x00\x00\x00\xd1"
        b"\xba5\xd2\x80\x05K\x02."
    ),
    "0.jobs": (b'["86906100762499"]'),
    "0.round": (b'{"job": {"name": "abs", "command": "..."}, "max_running": 2, "avoided": [], "tasks": [[0, 2]]}'),
    "finished": (b""),
    "manifest": (
        b'{"format": 1, "identity": "4059eecef4405a63529f", "python": "PYTHON", "count": 2, "chunk_size": 2, "'
        b'offsets": [0], "function": "b92aec2351b0e74b3ce0d091e50c415b", "items": "1c805dd69aa196193d8cbfab98f'
        b'6b0b3"}'
    ),
}


def start_program(cluster, seed, **overrides):
    """Each start has another order of sets, and other line numbers."""
    arguments = cluster.url, json.dumps(cluster.options | overrides, default=str), cluster.folder, BARE_PYTHON
    return asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "\n" * seed + PROGRAM, *arguments),
        env={**os.environ, "PYTHONHASHSEED": str(seed)},
        stdout=asyncio.subprocess.PIPE,
    )


async def kill_when(program, condition):
    try:
        await condition
    finally:
        program.kill()
        await program.communicate()


@pytest.mark.on("direct")
async def test_restarted_program_picks_up_finished_and_running_work(cluster):
    await kill_when(await start_program(cluster, 1), until(lambda: len(runs(cluster)) == 4))

    restarted = await start_program(cluster, 2)
    await cluster.open_gate()

    assert (await restarted.communicate())[0] == b"True\n"
    assert runs(cluster) == once_each(4)


@pytest.mark.on("slurm+ssh")
async def test_program_killed_in_the_middle_of_its_submit_runs_nothing_twice(cluster):
    held = HeldSubmit(cluster, "after")
    await kill_when(await start_program(cluster, 1, prefix=held.prefix), held.reached())
    held.release()
    await cluster.open_gate()

    assert (await (await start_program(cluster, 2)).communicate())[0] == b"True\n"
    assert runs(cluster) == once_each(4)


@pytest.mark.on("direct")
async def test_key_keeps_the_results_and_refuses_other_work_until_it_is_forgotten(cluster, scheduler):
    pool = pool_on(cluster, scheduler)
    assert await pool.map(note, [0, 1], key="k") == [1, 1]
    assert working_files(cluster) == ["0-0.out", "0-1.out", "0.jobs", "0.round", "finished", "manifest"]
    assert await scheduler.list_jobs() == []

    assert await pool_on(cluster).map(note, (0, 1), key="k", chunk_size=2) == [1, 1]
    with pytest.raises(KeyConflictError, match="other items"):
        await pool.map(note, [1, 0], key="k")
    with pytest.raises(KeyConflictError, match="another function"):
        await pool.map(abs, [0, 1], key="k")

    assert (await pool.forget("k"), await pool.forget("k"), working_files(cluster)) == (True, False, [])
    assert await pool.map(note, [0, 1], key="k") == [2, 2]


@pytest.mark.on("slurm+ssh")
@both_ways
async def test_cancelling_leaves_the_jobs_of_a_keyed_map_and_forgetting_ends_them(cluster, scheduler, way):
    pool = pool_on(cluster, scheduler)
    mapping = Call(way, pool.map(gated_from(0), [0], key="k"))
    await until(lambda: runs(cluster) and "0.jobs" in working_files(cluster))

    await mapping.cancelled()
    (job,) = await scheduler.list_jobs()
    assert job.outcome is None

    assert await pool.forget("k")
    assert (await scheduler.list_jobs(), working_files(cluster)) == ([], [])
    assert await cluster.shell("squeue -h -t running -j", job.job_id) == ""


@pytest.mark.on("direct")
async def test_two_callers_with_one_key_share_the_jobs(cluster):
    maps = asyncio.gather(*(pool_on(cluster).map(gated_from(0), range(2), key="k") for _ in range(2)))
    await until(lambda: len(runs(cluster)) == 2)
    await cluster.open_gate()

    assert await maps == [[0, 2], [0, 2]]
    assert runs(cluster) == once_each(2)


@pytest.mark.on("slurm+ssh")
async def test_same_key_goes_on_once_the_settings_are_corrected(cluster):
    def need_room(item):
        note(item)
        if item == 1 and not os.environ.get("ROOM"):
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    def attempt(retries=0, **settings):
        return pool_on(cluster, **settings).map(need_room, range(3), chunk_size=3, key="k", retries=retries)

    with pytest.raises(SubmitRefusedError):
        await attempt(queue_name="nowhere")
    with pytest.raises(SetupError):
        await attempt(python="/no/python")
    with pytest.raises(WorkerDiedError):
        await attempt()

    assert await attempt(retries=1, environment={"ROOM": 1}) == [0, 1, 2]
    assert runs(cluster) == {0: 1, 1: 2, 2: 1}


@pytest.mark.on("direct")
async def test_items_that_a_failure_cut_off_are_done_on_resuming_and_the_failure_stays(cluster):
    def invert(item):
        if note(item) == 1 and item == 1:
            pass_gate()
        return 1 / item

    with pytest.raises(ZeroDivisionError):
        await pool_on(cluster).map(invert, range(3), chunk_size=3, key="k")
    await cluster.open_gate()
    error, *rest = await pool_on(cluster).map(invert, range(3), key="k", retries=0, return_exceptions=True)

    assert (type(error), rest) == (ZeroDivisionError, [1, 0.5])
    assert (runs(cluster)[0], runs(cluster)[2]) == (1, 1)


@pytest.mark.on("direct")
@pytest.mark.parametrize("ids_stored", [True, False])
async def test_pruned_job_records_do_not_make_items_run_again(cluster, scheduler, ids_stored):
    def note_and_fail(item):
        raise ValueError(note(item))

    await pool_on(cluster).map(note_and_fail, [0], key="k", return_exceptions=True)
    assert len(await scheduler.prune(0)) == 1
    if not ids_stored:
        next(Path(cluster.folder).glob("state/functions/*/0.jobs")).unlink()

    (error,) = await pool_on(cluster).map(note_and_fail, [0], key="k", return_exceptions=True)
    assert (error.args, runs(cluster)) == ((1,), once_each(1))


@pytest.mark.on("direct")
async def test_map_in_a_later_format_or_a_damaged_one_is_refused(cluster):
    pool = pool_on(cluster)
    await pool.map(note, [0], key="k")
    (manifest,) = Path(cluster.folder).glob("state/functions/*/manifest")

    for content, words in (('{"format": 2}', r"format 2.*upgrade"), ('{"form', "damaged")):
        manifest.write_text(content)
        with pytest.raises(RecordError, match=words):
            await pool.map(note, [0], key="k")
    assert runs(cluster) == once_each(1)


@pytest.mark.on("direct")
async def test_map_stored_in_format_1_opens_and_never_runs_again_for_damage(cluster):
    """If this fails, users' stored maps do too: raise the format's version, and go on reading this one."""
    folder = Path(cluster.folder, "state/functions/key-6abd0e1753dc8e2b9782b804884cc8b5")
    folder.mkdir(parents=True)
    python = f"CPython 3.{sys.version_info.minor}"
    for name, content in FORMAT_1.items():
        (folder / name).write_bytes(content.replace(b"PYTHON", python.encode()))

    assert await pool_on(cluster).map(abs, [-1, -2], key="stored") == [1, 2]

    for name, words in (("0-0.out", "results are missing"), ("0.jobs", "is damaged")):
        (folder / name).write_bytes(FORMAT_1[name][:-1])
        with pytest.raises(RecordError, match=words):
            await pool_on(cluster).map(abs, [-1, -2], key="stored")

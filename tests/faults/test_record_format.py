"""Records that are damaged, or were written by another release."""

import asyncio
import re
import shutil
from pathlib import Path

import pytest

from cerulean_async import DirectScheduler, JobDescription, KeyConflictError, LocalTerminal, Outcome, RecordError
from tests.kit.watching import left_the_queue, record_folder
from tests.kit.witness import runs

pytestmark = pytest.mark.on("direct")

SAMPLE = Path(__file__).parent.parent / "recordings/format-1"


@pytest.fixture
def job(cluster):
    return cluster.job("echo once >>ran; exit 3")


@pytest.fixture
async def job_id(cluster, scheduler, job):
    """It has finished, and nobody has looked."""
    job_id = await scheduler.submit(job, key="k")
    await left_the_queue(cluster, job_id)
    return job_id


def edit(path, pattern, replacement):
    changed, count = re.subn(pattern, replacement, path.read_bytes(), count=1)
    assert count
    path.write_bytes(changed)


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "words"),
    [
        ("record", rb"(?s).*", b"", "damaged"),
        ("record", rb"(?s).*", b"\xff\x00\xfe junk\n", "damaged"),
        ("record", rb"(?s)fingerprint.*", b"fing", "damaged"),
        ("record", rb'"count": 1', b'"count": "1"', "damaged"),
        ("owner", rb"\d+", b"junk", "damaged"),
        ("owner", rb"(?s).*", b"", "damaged"),
        ("record", rb"record 2", b"record 3", "format 3; upgrade"),
    ],
    ids=["empty", "binary", "cut short", "wrong type", "bad id", "no id", "newer format"],
)
async def test_unusable_record_is_named_and_harms_no_other_job(
    cluster, scheduler, job, job_id, name, pattern, replacement, words
):
    folder = record_folder(cluster)
    other = await scheduler.submit(cluster.job("true"))
    edit(folder / name, pattern, replacement)

    *errors, info = await asyncio.gather(
        scheduler.wait(job_id),
        scheduler.get_info(job_id),
        scheduler.find("k"),
        scheduler.submit(job, key="k"),
        scheduler.wait(other),
        return_exceptions=True,
    )

    for error in errors:
        assert isinstance(error, RecordError)
        assert re.search(f"{folder} .*{words}", str(error))
    assert info.outcome is Outcome.SUCCEEDED
    assert await scheduler.prune(0) == [other]
    assert (folder.exists(), runs(cluster)) == (True, {"once": 1})


async def test_record_that_lost_its_id_does_not_run_the_job_again(cluster, scheduler, job, job_id):
    edit(record_folder(cluster) / "record", rb"(?s)\nattempt.*", b"")
    (record_folder(cluster) / "owner").unlink()

    info = await scheduler.run(job, key="k")

    assert (info.exit_code, runs(cluster)) == (3, {"once": 1})


async def test_key_whose_record_is_gone_does_not_run_the_job_again(cluster, scheduler, job, job_id):
    shutil.rmtree(record_folder(cluster))

    with pytest.raises(RecordError, match="may have run"):
        await scheduler.submit(job, key="k")

    assert runs(cluster) == {"once": 1}


@pytest.mark.parametrize(
    ("pattern", "replacement", "ending"),
    [
        (rb"(?s).*", b"\xff\x00\xfe junk", (Outcome.LOST, None)),
        (rb"(exit \d+) 3 - \.\n", rb"\1 0", (Outcome.LOST, None)),
        (rb"(exit \d+) 3", rb"\1 x", (Outcome.LOST, None)),
        (rb"launched .* \.", b"laun\x00\x00", (Outcome.FAILED, 3)),
        (rb"start \d+", b"start x", (Outcome.FAILED, 3)),
        (rb"\Z", b'\nend 1 SUCCEEDED {"exit_co', (Outcome.FAILED, 3)),
        (rb"\Z", b"\nnovelty 1 from a later release .\n", (Outcome.FAILED, 3)),
    ],
    ids=["binary", "half a receipt", "bad code", "bad middle", "bad start", "half an ending", "unknown event"],
)
async def test_damaged_events_give_the_true_ending_or_none(cluster, job_id, pattern, replacement, ending):
    edit(record_folder(cluster) / "0.events", pattern, replacement)

    info = await cluster.connect(grace_period=1).wait(job_id)

    assert (info.outcome, info.exit_code) == ending
    assert await cluster.connect().get_info(job_id) == info


async def test_outcome_from_a_later_release_asks_for_an_upgrade(cluster, scheduler, job_id):
    edit(record_folder(cluster) / "record", rb"\Z", b"\n0 4 end 1 EVAPORATED {} .\n")

    with pytest.raises(RecordError, match="EVAPORATED; upgrade"):
        await scheduler.get_info(job_id)


@pytest.mark.on("direct", "slurm+ssh")
async def test_a_job_and_an_array_leave_as_many_files_as_the_manual_says(cluster, scheduler):
    async def count_files():
        return len((await cluster.shell("find state/v1/*/{ids,jobs,keys} -mindepth 1")).splitlines())

    await scheduler.run(cluster.job("true"))
    assert await count_files() == 11

    infos = await asyncio.gather(*map(scheduler.wait, await scheduler.submit_many([cluster.job("true")] * 5)))
    gate_or_log_of_node = 1  # The testbed's Slurm nodes are one host.
    assert await count_files() == 11 + 8 + 3 * len(infos) + gate_or_log_of_node


async def submit_sample(scheduler):
    """The calls that made the sample. Neither they nor the sample may ever change."""
    single = JobDescription(
        name="single",
        command="printf '%s\\n'",
        arguments=["café", 1000],
        environment={"MODE": "a b"},
        working_directory="/",
        setup="true",
        queue_name="batch",
        time_reserved=600,
        memory="1.5G",
        cpus_per_process=2,
        rerunnable=True,
    )
    parent = await scheduler.submit(single, key="single")
    array = await scheduler.submit_many([JobDescription(command=f"exit {code}") for code in (0, 3, 0)], key="array")
    child = await scheduler.submit(JobDescription(name="child", command="true", after=[parent]), key="child")
    orphan = await scheduler.submit(JobDescription(name="orphan", command="true", after=[array[1]]), key="orphan")
    return [parent, *array, child, orphan]


async def test_records_of_format_1_still_open_whole(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "state")
    async with LocalTerminal() as terminal, DirectScheduler(terminal, state_directory=tmp_path / "state") as scheduler:
        listed = {info.job_id: info for info in await scheduler.list_jobs()}
        job_ids = await submit_sample(scheduler)
        assert sorted(job_ids) == sorted(listed)
        infos = [await scheduler.get_info(job_id) for job_id in job_ids]

        assert infos == [listed[job_id] for job_id in job_ids]
        assert [(info.key, info.name, info.outcome, info.exit_code) for info in infos] == [
            ("single", "single", Outcome.SUCCEEDED, 0),
            ("array", None, Outcome.SUCCEEDED, 0),
            ("array", None, Outcome.FAILED, 3),
            ("array", None, Outcome.SUCCEEDED, 0),
            ("child", "child", Outcome.SUCCEEDED, 0),
            ("orphan", "orphan", Outcome.DEPENDENCY_FAILED, None),
        ]
        assert all(info.submitted_at <= info.started_at <= info.ended_at and info.nodes for info in infos[:5])
        assert [text async for text in scheduler.follow(job_ids[0])] == ["café\n1000\n"]
        with pytest.raises(KeyConflictError):
            await scheduler.submit(JobDescription(command="true"), key="single")
        assert sorted(await scheduler.prune(0)) == sorted(job_ids)
        assert list(tmp_path.glob("state/v1/*/*/*")) == []

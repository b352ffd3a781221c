"""What HTCondor carries to a node that shares no files, and back. These jobs have no way to their test's folder."""

import asyncio
import base64
import json
import os
import signal
from pathlib import Path

import pytest

from cerulean_async import InvalidInputError, JobDescription, JobStateError, JobStatus, Outcome, SubmitRefusedError
from tests.kit.clusters import UNSHARED
from tests.kit.shims import Shims
from tests.kit.waiting import until
from tests.schedulers.contract.test_text import AWKWARD

pytestmark = pytest.mark.on(UNSHARED)


async def output_of(cluster, scheduler, job):
    info = await scheduler.run(job)
    assert (info.outcome, info.reason, await cluster.read(info.stderr_file)) == (Outcome.SUCCEEDED, None, "")
    return await cluster.read(info.stdout_file)


async def test_the_command_runs_in_the_scratch_folder_and_sees_no_other_file(cluster, scheduler):
    await cluster.shell("touch named unnamed")
    command = f'[[ $PWD == "$_CONDOR_SCRATCH_DIR" && $HOME == "$PWD" && ! -e {cluster.folder} ]] && ls && touch stray'
    job = cluster.scratch_job(command, input_files=["named"])

    # The pool's way to hide a folder leaves `var` there.
    assert await output_of(cluster, scheduler, job) == "named\nvar\n"
    assert not await cluster.exists("stray")


async def test_setup_then_environment_hold_and_their_output_is_whole(cluster, scheduler):
    job = JobDescription(
        command='greet; echo "$A $B"; echo last >&2',
        setup="set -u\nexport A=setup B=setup\ngreet() { echo hello; }\necho first >&2",
        environment={"B": "environment"},
    )
    info = await scheduler.run(job)
    assert await cluster.read(info.stdout_file) == "hello\nsetup environment\n"
    assert await cluster.read(info.stderr_file) == "first\nlast\n"


@pytest.mark.parametrize("streams", ["", "stream_output = false\nstream_error = false"])
async def test_awkward_text_and_names_arrive_byte_for_byte(cluster, scheduler, streams):
    odd = "it's a=b #%j * é漢🙂 (x) [y] @=z"
    directory = cluster.folder / f'"q", {odd}'
    (directory / f"-{odd}").mkdir(parents=True)
    (directory / f"-{odd}").chmod(0o777)
    directory.chmod(0o777)
    (directory / f"-{odd}/-in {odd}").write_text("from a file\0")
    (directory / f"stdin {odd}").write_text("from stdin\0")
    variables = {f"VALUE_{number}": value for number, value in enumerate(AWKWARD)}
    output = f"-{odd}/" + "".join(AWKWARD[1:-1]).replace("/", "").replace("\\", "")[:200]
    command = 'cat - ./-*/-in*; echo out >"./$OUT"; echo err >&2; printf "%s\\0" ' + " ".join(
        f'"${name}"' for name in variables
    )
    job = JobDescription(
        command=command,
        arguments=AWKWARD,
        environment={**variables, "OUT": output},
        working_directory=directory,
        input_files=[f"-{odd}/-in {odd}"],
        output_files=[output],
        stdin_file=f"stdin {odd}",
        stdout_file=f"new/{odd}",
        stderr_file="-err, too",
        extra_scheduler_options=streams,
    )
    info = await scheduler.run(job)

    assert (info.outcome, info.reason, info.stdout_file) == (Outcome.SUCCEEDED, None, f"{directory}/new/{odd}")
    words = base64.b64decode(await cluster.shell("base64 <", info.stdout_file)).decode(errors="surrogateescape")
    assert words.split("\0")[:-1] == ["from stdin", "from a file", *AWKWARD, *AWKWARD]
    assert ((directory / output).read_text(), (directory / "-err, too").read_text()) == ("out\n", "err\n")


async def test_each_task_of_an_array_has_its_own_files(cluster, scheduler):
    await cluster.shell("for n in 0 1 2; do mkdir -p $n/in; echo $n >$n/in/$n; done; echo far >outside")
    jobs = [
        cluster.scratch_job(
            f"cat in/* outside >out{n}",
            working_directory=cluster.folder / str(n),
            input_files=[f"in/{n}", "../outside"],
            output_files=[f"out{n}"],
        )
        for n in range(3)
    ]
    job_ids = await scheduler.submit_many(jobs)

    assert len({job_id.partition(".")[0] for job_id in job_ids}) == 1
    assert {info.outcome async for info in scheduler.as_completed(job_ids)} == {Outcome.SUCCEEDED}
    assert [await cluster.read(f"{n}/out{n}") for n in range(3)] == [f"{n}\nfar\n" for n in range(3)]


async def test_the_whole_working_directory_can_be_an_input_and_links_come_back_as_files(cluster, scheduler):
    await cluster.shell("mkdir -p work/sub; echo 1 >work/a; echo 2 >work/sub/b; printf 'cat a sub/b' >work/run")
    await cluster.shell("chmod +x work/run")
    command = "./run; mkdir out; ln -s ../sub out/link; ln -s a link"
    job = cluster.scratch_job(
        command, working_directory=cluster.folder / "work", input_files=[".", "sub/b"], output_files=["out", "link"]
    )

    assert await output_of(cluster, scheduler, job) == "1\n2\n"
    assert (await cluster.read("work/out/link/b"), await cluster.read("work/link")) == ("2\n", "1\n")


async def test_links_pipes_and_closed_folders_among_the_outputs_cost_no_file(cluster, scheduler):
    command = """
        echo 1 >model; ln -s model latest; echo 2 >last
        mkdir d d/closed; ln -s ../model d/link; ln -s /nowhere d/dangling; mkfifo d/pipe; ln -s /etc/hostname d/far
        echo 3 >d/closed/file; chmod a-w d/closed d
    """
    await output_of(cluster, scheduler, cluster.scratch_job(command, output_files=["model", "latest", "d", "last"]))

    assert [await cluster.read(path) for path in ("latest", "d/link", "d/closed/file", "last")] == [
        *("1\n", "1\n", "3\n", "2\n")
    ]
    assert await cluster.shell("ls d") == "closed\nfar\nlink\n"


async def test_an_output_that_cannot_be_collected_is_named_and_the_others_come_back(cluster, scheduler):
    job = cluster.scratch_job("mkdir d; ln -s .. d/loop; echo 1 >good", output_files=["d", "good"])
    info = await scheduler.run(job)
    assert (info.outcome, await cluster.read("good")) == (Outcome.FAILED, "1\n")
    assert info.reason.endswith("its output d could not be collected")


async def test_an_input_that_is_unchanged_does_not_replace_a_newer_file(cluster, scheduler):
    await cluster.shell(
        "mkdir -p work/out; cd work; for name in out/{theirs,ours,moved,log} spare; do echo old >$name; done"
    )
    await cluster.shell("echo spare >work/spare; chmod a-w work/out/theirs")
    gate = f"{cluster.back_door}/gate"
    wait = f"touch {gate}.reached; until [[ -e {gate} ]]; do sleep 0.1; done"
    command = f"echo new >out/ours; mv spare out/moved; echo log; {wait}"
    fields = {"input_files": ["."], "output_files": ["out", "out/log"], "stdout_file": "out/log", "time_reserved": 120}
    job_id = await scheduler.submit(cluster.scratch_job(command, working_directory=cluster.folder / "work", **fields))
    await until(lambda: cluster.exists("gate.reached"))
    await cluster.shell("rm -f work/out/theirs; echo newer >work/out/theirs; touch gate")

    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert await cluster.shell("cd work/out; cat theirs ours moved log") == "newer\nnew\nspare\nlog\n"


async def test_an_older_file_for_the_output_is_kept_until_the_job_starts(cluster, scheduler):
    await cluster.shell("echo precious >out")
    job = cluster.scratch_job("echo new", stdout_file="out", hold=True)
    withdrawn, released = await scheduler.submit(job), await scheduler.submit(job)
    assert await scheduler.withdraw(withdrawn)
    assert [text async for text in scheduler.follow(withdrawn)] == []
    assert await cluster.read("out") == "precious\n"

    await scheduler.release(released)
    assert [text async for text in scheduler.follow(released)] == ["new\n"]


async def test_inputs_that_only_the_cluster_shows_to_be_unfit_are_refused(cluster, scheduler):
    await cluster.shell("mkdir work; mkdir -m 555 work/closed; touch table work/table; ln -s .. work/link")
    for inputs, words in (
        ([".", "../table"], "work/table would share its name"),
        ([str(cluster.folder)], "holds the state directory"),
        (["link"], "is a link to a folder"),
        (["closed"], "a read-only folder"),
    ):
        job = cluster.scratch_job("true", working_directory=cluster.folder / "work", input_files=inputs)
        with pytest.raises(InvalidInputError, match=f"^input_files: .*{words}"):
            await scheduler.submit(job)


async def test_an_output_that_cannot_be_stored_fails_the_job_and_keeps_its_child_from_running(cluster):
    await cluster.shell("mkdir -m 555 closed")
    async with cluster.connect() as client:
        parent = await client.submit(cluster.scratch_job("echo 1 >closed/out", output_files=["closed/out"], hold=True))
        child = await cluster.connect(grace_period=1).submit(cluster.job("touch ran", after=[parent]))
        await client.release(parent)

    # No client looks, so the gate alone must remove the child.
    await until(lambda: cluster.shell(f"condor_q {parent} {child} -af ClusterId"), lambda ids: not ids)
    scheduler = cluster.connect()
    assert (await scheduler.get_info(child)).outcome is Outcome.DEPENDENCY_FAILED
    info = await scheduler.get_info(parent)
    assert info.outcome is Outcome.FAILED
    assert "closed/out" in info.reason
    assert not await cluster.exists("ran")


async def test_what_keeps_the_command_from_starting_is_refused_or_a_start_failure(cluster, scheduler):
    for field in ("working_directory", "stdin_file"):
        with pytest.raises(InvalidInputError, match=f"^{field}: {cluster.folder}/absent is missing"):
            await scheduler.submit(cluster.scratch_job("true", **{field: cluster.folder / "absent"}))
    with pytest.raises(SubmitRefusedError, match=r"/dev/null/out, .* cannot be written"):
        await scheduler.submit(cluster.job("touch ran", stdout_file="/dev/null/out"))
    reasons = {
        "no such module": cluster.job("touch ran", setup="echo 'no such module' >&2\nfalse\ntrue"),
        "no-such-tool": cluster.job("touch ran", setup=["true", "no-such-tool load"]),
        "setup": cluster.job("touch ran", setup="exit 0"),
        "syntax error": cluster.job("touch ran", setup="if then"),
        "environment": cluster.job("touch ran", environment={"UID": "5"}),
    }
    infos = dict(zip(reasons, await asyncio.gather(*map(scheduler.run, reasons.values())), strict=True))
    for reason, info in infos.items():
        assert (info.outcome, info.exit_code) == (Outcome.START_FAILURE, None), reason
        assert reason in info.reason
    assert await cluster.read(infos["no such module"].stderr_file) == "no such module\n"
    assert not await cluster.exists("ran")


async def test_a_job_that_removes_its_own_record_fails_and_says_so(cluster, scheduler):
    info = await scheduler.run(cluster.scratch_job("rm -r .cerulean"))
    assert info.outcome is Outcome.FAILED
    assert "removed .cerulean from its scratch folder" in info.reason


async def test_a_job_that_is_killed_keeps_its_output_so_far_and_its_time(cluster, scheduler):
    info = await scheduler.run(cluster.scratch_job("echo begun; sleep 600", time_reserved=5))
    assert (info.outcome, await cluster.read(info.stdout_file), len(info.nodes)) == (Outcome.TIMEOUT, "begun\n", 1)
    assert info.usage.wall_time == (info.ended_at - info.started_at).total_seconds() > 0
    assert (info.usage.cpu_time, info.usage.peak_memory) == (None, None)


async def test_the_end_of_a_long_output_is_not_lost_while_the_node_is_busy(cluster, scheduler):
    """The daemon that streams for the job is stopped until the job has ended, or waits for it."""
    job_id = await scheduler.submit(cluster.gated_job(setup="ps -o ppid= -p $PPID", then="seq 9000; touch written"))
    stdout = (await scheduler.get_info(job_id)).stdout_file
    starter = int(await until(lambda: cluster.read(stdout)))
    os.kill(starter, signal.SIGSTOP)
    try:
        await cluster.open_gate()
        await until(lambda: cluster.exists("written"))
        (wrapper,) = (await cluster.shell(f"ps -o pid= --ppid {starter}")).split()
        family = f"ps -o stat=,comm= -p {wrapper} --ppid {wrapper}"
        await until(lambda: cluster.shell(family), lambda text: text.startswith("Z") or "perl" in text)
    finally:
        os.kill(starter, signal.SIGCONT)
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
    assert (await cluster.read(stdout)).split()[1:] == [str(number) for number in range(1, 9001)]


async def test_pasted_files_may_be_named_after_the_job_and_be_followed_though_it_never_starts(cluster, scheduler):
    job = cluster.scratch_job("echo out", extra_scheduler_options="output = $(Cluster).$(Process).out", hold=True)
    ran, cancelled = await scheduler.submit_many([job] * 2)
    await asyncio.gather(scheduler.release(ran), scheduler.cancel(cancelled))
    assert [text async for text in scheduler.follow(ran)] == ["out\n"] == [await cluster.read(f"{ran}.out")]
    assert [text async for text in scheduler.follow(cancelled)] == []


async def test_where_the_pool_forbids_streaming_the_output_comes_at_the_end(cluster):
    shims = Shims(cluster)
    refusal = "echo 'ERROR: Streaming output is not allowed on this access point' >&2; exit 1"
    shims.replace("condor_submit", f'[[ $* == *stream_output=false* ]] || {{ {refusal}; }}; real "$@"')
    scheduler = shims.connect()
    job_id = await scheduler.submit(cluster.gated_job(setup="echo before", then="echo after"))
    await until(lambda: cluster.exists("gate.reached"))
    assert await cluster.read((await scheduler.get_info(job_id)).stdout_file) == ""

    await cluster.open_gate()
    assert "".join([text async for text in scheduler.follow(job_id)]) == "before\nafter\n"


async def test_pasted_lines_add_to_the_transfer_and_name_a_container(cluster, scheduler):
    await cluster.shell("echo 1 >ours; echo 2 >theirs")
    lines = ["transfer_input_files = theirs", "transfer_output_files = sum", 'transfer_output_remaps = "sum = moved"']
    job = cluster.scratch_job("cat ours theirs >sum", input_files=["ours"], extra_scheduler_options=lines)
    await output_of(cluster, scheduler, job)
    assert await cluster.read("moved") == "1\n2\n"

    job_id = await scheduler.submit(cluster.job("true", extra_scheduler_options="container_image = docker://python:3"))
    (ad,) = json.loads(await cluster.shell("condor_q -json", job_id))
    assert (ad["ContainerImage"], ad["WantContainer"]) == ("docker://python:3", True)
    assert ad.get("TransferExecutable") is not False


async def test_a_secret_reaches_the_job_but_no_ad_log_or_other_task(cluster, scheduler):
    secret = "secret-of-task-0"
    jobs = [
        cluster.gated_job(then='rev <<<"$TOKEN"', environment={"TOKEN": secret}),
        cluster.scratch_job("grep -rl secret-of-[t]ask . 2>/dev/null; true"),
    ]
    first, second = await scheduler.submit_many(jobs)
    await until(lambda: cluster.exists("gate.reached"))
    ads = await cluster.shell("condor_q -long", first)
    await cluster.open_gate()
    infos = await asyncio.gather(scheduler.wait(first), scheduler.wait(second))

    assert "cerulean" in ads
    assert secret not in ads
    assert [await cluster.read(info.stdout_file) for info in infos] == [f"{secret[::-1]}\n", ""]
    holders = [path for path in Path(cluster.back_door).rglob("*") if path.is_file() and secret in path.read_text()]
    assert {path.name: path.stat().st_mode & 0o077 for path in holders} == {"tasks": 0, "0.cerulean-task": 0}


async def test_a_signal_is_refused_and_leaves_the_job_be(cluster, scheduler):
    job_id = await scheduler.submit(cluster.gated_job())
    await until(lambda: scheduler.get_status(job_id), lambda status: status is JobStatus.RUNNING)
    assert not scheduler.supports("signal")
    with pytest.raises(JobStateError, match="without a shared file system"):
        await scheduler.signal(job_id, "USR1")
    await cluster.open_gate()
    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


async def test_a_waiter_learns_of_an_ending_from_the_journal(cluster, scheduler):
    job_id = await scheduler.submit(cluster.scratch_job("true"))
    await scheduler.wait(job_id)
    lines = (await cluster.shell("cat state/v1/*/journal")).splitlines()
    dialect = scheduler._dialect
    assert set(filter(None, map(dialect.job_in_journal, lines))) == {dialect.parse_id(job_id)}

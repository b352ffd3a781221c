"""Whom a warning or a `signal` reaches, in each way of writing a command. job.sh is the same on every scheduler."""

import asyncio
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from cerulean_async import JobStateError, JobStatus, Outcome, SchedulerUnavailableError
from cerulean_async.schedulers.shell import shell_code
from tests.kit.shims import Shims
from tests.kit.tools import every_bash, use_bash
from tests.kit.waiting import until
from tests.kit.watching import record_folder
from tests.schedulers.contract.test_long_runs import LISTENER

pytestmark = pytest.mark.on("direct")

TRAPS = "trap 'echo SIGUSR1 >NAME; exit 0' {}; touch NAME.ready; sleep 600 & wait"
# Each must end with 0 once NAME has heard the signal.
COMMANDS = {
    "a lone program": "./listen NAME",
    "a list": "cd . && ./listen NAME && true",
    "a subshell": "(cd . && ./listen NAME; true); true",
    "a pipeline": "set -o pipefail; ./listen NAME | tee NAME.log",
    "a substitution": 'text=$(./listen NAME); test -z "$text"',
    "a script of sh": "sh -c './listen NAME; true'; true",
    "a timed program": "/usr/bin/time timeout 600 ./listen NAME",
    "a timed pipeline": "set -o pipefail; /usr/bin/time ./listen NAME | tee NAME.log",
    "a log through tee": "exec > >(tee NAME.log); ./listen NAME & wait $! && echo still there",
    "a loop that waits": "set -e; ./listen NAME & while kill -0 $!; do sleep 0.3; done",
    "a trap in a comment": "trap true EXIT\n  # trap 'echo save' USR1\ntrap - USR1; ./listen NAME",
    "a trap in a loop": "trap true EXIT; for s in USR1; do " + TRAPS.format("$s; done"),
    "a trap on two lines": "trap true EXIT; " + TRAPS.format("\\\n USR1"),
    "a program in the background": "./listen NAME & wait $!",
    "a foreground beside a background": "./listen NAME.other & sleep 0.5; ./listen NAME && kill -0 $!",
    "a trap on EXIT": "trap 'touch NAME.left' EXIT; ./listen NAME --signal USR1",
    "a trap": TRAPS.format("USR1"),
    "a trap beside one on EXIT": "trap true EXIT; " + TRAPS.format("HUP SIGUSR1"),
    "a trap in a script": f'echo "trap true EXIT; {TRAPS.format("USR1")}" >NAME.sh; bash NAME.sh; true',
}


def install_listener(cluster):
    path = Path(cluster.folder, "listen")
    path.write_text(LISTENER)
    path.chmod(0o755)


async def signal_when_ready(cluster, scheduler, job_id, name, signal="USR1"):
    await until(lambda: cluster.exists(f"{name}.ready"))
    await until(lambda: scheduler.get_status(job_id), lambda status: status is JobStatus.RUNNING)
    await scheduler.signal(job_id, signal)
    return await scheduler.wait(job_id, timeout=90)


@every_bash
async def test_signal_reaches_the_trap_or_else_the_program_and_never_ends_a_shell(cluster, bash, monkeypatch):
    use_bash(bash, cluster.folder, monkeypatch)
    install_listener(cluster)
    scheduler = cluster.connect()

    async def result(number, command):
        job_id = await scheduler.submit(cluster.job(command.replace("NAME", f"n{number}")))
        info = await signal_when_ready(cluster, scheduler, job_id, f"n{number}")
        return info.exit_code, await cluster.exists(f"n{number}") and await cluster.read(f"n{number}")

    results = await asyncio.gather(*map(result, range(len(COMMANDS)), COMMANDS.values()))
    assert dict(zip(COMMANDS, results, strict=True)) == dict.fromkeys(COMMANDS, (0, "SIGUSR1\n"))


RESTLESS = """
import signal, time
signal.signal(signal.SIGUSR1, print)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
print(flush=True)
for _ in range(1_000_000):
    time.sleep(0.00005)
"""


@every_bash
def test_handler_is_found_in_a_program_that_keeps_waking_and_sleeping(bash):
    code = shell_code("job/foreground.sh")
    code += """
        for _ in {1..300}; do
            for name in USR1 USR2 HUP; do cr_has_signal "$1" 'Cgt|Blk' "$(kill -l $name)" && echo $name; done
        done
    """
    with subprocess.Popen([sys.executable, "-c", RESTLESS], stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        found = subprocess.run([bash, "-c", code, "bash", str(program.pid)], capture_output=True, text=True)
        program.kill()

    assert Counter(found.stdout.split()) == {"USR1": 300, "USR2": 300}


async def test_program_that_handles_no_signal_dies_of_it_and_its_shell_goes_on(cluster, scheduler):
    job_id = await scheduler.submit(cluster.job("touch n.ready; while sleep 600; do true; done; exit 5"))
    await until(lambda: cluster.shell("pgrep -fx 'sleep 600' | xargs -r pwdx | grep -F $PWD || true"))

    assert (await signal_when_ready(cluster, scheduler, job_id, "n")).exit_code == 5


async def test_warning_that_has_waited_for_setup_lets_the_program_install_its_handler(cluster, scheduler):
    install_listener(cluster)
    job = cluster.job("sleep 1 && ./listen n", setup="sleep 1", time_reserved=60, warn_before=59)

    assert (await scheduler.run(job)).outcome is Outcome.SUCCEEDED
    assert await cluster.read("n") == "SIGUSR1\n"


@pytest.mark.on("slurm+ssh")
async def test_requests_that_a_job_has_yet_to_take_are_in_the_order_of_their_calls(cluster):
    shims = Shims(cluster)
    scheduler = shims.connect()
    # Its size gets a sample noted, which shows that the monitor has made its first look for requests.
    job_id = await scheduler.submit(cluster.job("python3 -c", "import time; held = b'x' * 2**25; time.sleep(600)"))
    await until(lambda: any("\nsample " in log.read_text() for log in record_folder(cluster).glob("0.events")))
    await until(lambda: scheduler.get_status(job_id), lambda status: status is JobStatus.RUNNING)
    shims.replace("scancel", "true")  # So the job is not told to look, as on HTCondor and Grid Engine.
    names = ["USR2", "HUP", "USR1", "TERM", "INT"]

    for name in names:
        await scheduler.signal(job_id, name)

    assert [path.suffix[1:] for path in sorted(record_folder(cluster).glob("0.signals/*"))] == names


@pytest.mark.slow
@pytest.mark.on("slurm+ssh", launcher=["srun", "mpirun"])
async def test_warning_reaches_every_rank_behind_a_launcher(cluster, scheduler, launcher):
    Path(cluster.folder, "listen").write_text(LISTENER.replace("sys.argv[1]", 'f"rank-{os.getpid()}"'))
    Path(cluster.folder, "listen").chmod(0o755)
    size = {"num_nodes": 2, "mpi_processes_per_node": 1}
    job = cluster.job("./listen", launcher=launcher, time_reserved=3600, warn_before=3580, **size)
    job_id = await scheduler.submit(job)
    await until(lambda: len(list(cluster.folder.glob("rank-*.ready"))) == 2)

    info = await scheduler.wait(job_id)

    assert info.outcome is Outcome.SUCCEEDED
    assert [path.with_suffix("").read_text() for path in cluster.folder.glob("rank-*.ready")] == ["SIGUSR1\n"] * 2
    assert (info.usage.cpu_time, info.usage.peak_memory) == (None, None)  # The other node cannot be seen.


@pytest.mark.on("slurm+ssh")
async def test_signal_that_could_not_be_sent_is_not_delivered_later(cluster):
    install_listener(cluster)
    shims = Shims(cluster)
    scheduler = shims.connect()
    job_id = await scheduler.submit(cluster.job("./listen n"))
    shims.replace("scancel", "echo 'Unable to contact slurm controller' >&2; exit 1", times=1)

    with pytest.raises(SchedulerUnavailableError, match="Unable to contact"):
        await signal_when_ready(cluster, scheduler, job_id, "n", "USR2")
    await signal_when_ready(cluster, scheduler, job_id, "n")

    assert await cluster.read("n") == "SIGUSR1\n"


@pytest.mark.on("slurm+ssh", "gridengine+ssh")
async def test_job_that_was_submitted_by_other_means_gets_the_schedulers_own_signal_if_it_has_one(cluster, scheduler):
    install_listener(cluster)
    submit = {"slurm": "sbatch --parsable", "gridengine": "qsub -terse -cwd"}[cluster.kind]
    job_id = (await cluster.shell(submit, stdin="#!/bin/sh\nexec ./listen n\n")).strip()

    if cluster.kind == "slurm":
        assert (await signal_when_ready(cluster, scheduler, job_id, "n")).outcome is Outcome.SUCCEEDED
    else:
        with pytest.raises(JobStateError, match="has no command for signals"):
            await signal_when_ready(cluster, scheduler, job_id, "n")
        await scheduler.cancel(job_id)

"""A job gets the signals that a native batch script gets, and ends as that script does."""

import asyncio
import collections
import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from cerulean_async import Outcome
from tests.kit.private import private_cluster
from tests.kit.tools import every_bash
from tests.kit.waiting import until
from tests.kit.watching import left_the_queue, record_folder

CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD})

# `listen NAME` notes each signal in the file NAME, until there is a file `stop`.
LISTENER = """#!/usr/bin/python3
import os, signal, sys
signals = signal.valid_signals() - {signal.SIGCHLD}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
with open(sys.argv[1], "a", buffering=1) as notes:
    while os.path.exists(sys.argv[1]) and not os.path.exists("stop"):
        if caught := signal.sigtimedwait(signals, 0.1):
            print(int(caught.si_signo), file=notes)
"""
# The shell notes signals too. It waits for a worker, as a script must that wants its traps to run.
SCRIPT = """
for number in 1 2 10 12 15 24; do trap "echo $number >>{name}.shell" $number; done
: >{name}.shell
./listen {name}.worker &
while [[ ! -e stop ]] && kill -0 $!; do wait; done
exit 0
"""
PREEMPTION = """
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmctldParameters=preempt_send_user_signal
PartitionName=low Nodes=ALL PriorityTier=1 GraceTime=60
PartitionName=high Nodes=ALL PriorityTier=2
"""


def install_listener(cluster):
    path = Path(cluster.folder, "listen")
    path.write_text(LISTENER)
    path.chmod(0o755)


def heard(cluster, name):
    return [int(number) for number in Path(cluster.folder, name).read_text().split()]


async def listening(cluster, *names):
    await until(lambda: all(Path(cluster.folder, name).exists() for name in names))


async def submit_natively(cluster, script, option=""):
    await cluster.shell("cat >native.sh; chmod +x native.sh", stdin=f"#!/bin/bash\n{script}")
    command = {
        "slurm": f"sbatch --parsable {option} native.sh",
        "gridengine": f"qsub -terse -cwd -S /bin/bash {option} native.sh",
        "condor": f"printf '%s\\n' executable=native.sh {option} queue | condor_submit -terse",
    }[cluster.kind]
    return (await cluster.shell(command)).split()[0]


async def start_both(cluster, scheduler, script=SCRIPT, option=None):
    """The ids of a job of ours and of a native one, once their workers listen."""
    install_listener(cluster)
    ours = await scheduler.submit(cluster.job(script.format(name="ours"), extra_scheduler_options=option))
    native = await submit_natively(cluster, script.format(name="native"), option or "")
    await listening(cluster, "ours.worker", "native.worker")
    return ours, native


def assert_both_heard_the_same(cluster):
    tally = set if cluster.kind == "gridengine" else sorted  # It repeats its own warning now and then.
    for part in ("shell", "worker"):
        assert tally(heard(cluster, f"ours.{part}")) == tally(heard(cluster, f"native.{part}")), part


@pytest.mark.on("slurm+ssh")
async def test_warnings_from_scancel_reach_whom_they_reach_under_sbatch_and_the_job_still_succeeds(cluster, scheduler):
    ours, native = await start_both(cluster, scheduler)
    child = await scheduler.submit(cluster.job("true", after=[ours]))

    options = ["-b -s USR1", "-f -s USR2", "-b -s XCPU", "-b -s TERM", "-f -s HUP", "-b -s INT"]
    for count, option in enumerate(options, 1):
        await cluster.shell(f"scancel {option} {ours} {native}")
        await until(lambda n=count: min(len(heard(cluster, f"{name}.shell")) for name in ("ours", "native")) >= n)
    await cluster.open_gate("stop")
    await left_the_queue(cluster, native)
    await left_the_queue(cluster, child)

    assert_both_heard_the_same(cluster)
    assert await cluster.shell(f"squeue -h -t all -o %T -j {ours},{native}") == "COMPLETED\n" * 2
    assert [(await scheduler.wait(job_id)).outcome for job_id in (ours, child)] == [Outcome.SUCCEEDED] * 2


@pytest.mark.on("slurm+ssh", "condor+ssh", "gridengine+ssh")
async def test_signal_of_a_cancel_comes_as_it_does_natively_and_exit_0_is_still_no_success(cluster, scheduler):
    option, cancel = {
        "slurm": (None, "scancel"),
        "condor": ("kill_sig=SIGUSR1", "condor_rm"),
        "gridengine": ("-notify", "qdel"),
    }[cluster.kind]
    # It goes on for a while after the signal, in which a second one would show.
    script = SCRIPT.replace("while [[ ! -e stop ]] && kill -0 $!; do wait; done", "wait; sleep 1")
    ours, native = await start_both(cluster, scheduler, script, option)

    await scheduler.cancel(ours)
    await cluster.shell(cancel, native)
    await left_the_queue(cluster, native)
    await left_the_queue(cluster, ours)

    assert heard(cluster, "native.shell")
    assert_both_heard_the_same(cluster)
    assert (await scheduler.wait(ours)).outcome is Outcome.CANCELLED


@pytest.mark.on("gridengine+ssh")
async def test_job_that_exits_with_0_when_somebody_else_deletes_it_is_no_success(cluster, scheduler):
    job = cluster.job("trap 'exit 0' USR2; touch ready; sleep 600 & wait", extra_scheduler_options="-notify")
    job_id = await scheduler.submit(job)
    await listening(cluster, "ready")

    await cluster.shell("qdel", job_id)

    assert (await scheduler.wait(job_id)).outcome in (Outcome.CANCELLED, Outcome.FAILED)


async def test_slurm_job_that_exits_with_0_in_the_grace_time_of_a_preemption_is_no_success():
    async with private_cluster("slurm", MIN_JOB_AGE="2") as (cluster, daemons):
        await daemons.stop_controller()
        await daemons.admin(f'echo "{PREEMPTION}" >>"$SLURM_CONF"')
        await daemons.start_controller()
        scheduler = cluster.connect()
        command = "trap 'exit 0' TERM; touch ready; sleep 600 & wait"
        options = "--signal=B:TERM@1 --exclusive"
        job_id = await scheduler.submit(cluster.job(command, queue_name="low", extra_scheduler_options=options))
        await listening(cluster, "ready")

        await cluster.shell("sbatch -p high -N 2 --exclusive --wrap true")

        async def purged():
            return not await cluster.shell(f"squeue -h -t all -j {job_id},{job_id}")

        await until(purged, interval=0.5)
        info = await cluster.connect(grace_period=1).wait(job_id)
        assert info.outcome is Outcome.PREEMPTED


@pytest.mark.on("slurm+ssh", "condor+ssh", "direct")
async def test_program_in_the_foreground_of_a_cancelled_compound_command_can_save_its_state(cluster, scheduler):
    program = "trap 'sleep 0.5; touch saved; exit' TERM; touch ready; sleep 600 & wait"
    await cluster.shell("cat >program", stdin=program)
    job_id = await scheduler.submit(cluster.job("true && bash program; touch continued"))
    await listening(cluster, "ready")

    await scheduler.cancel(job_id)
    await left_the_queue(cluster, job_id)

    assert (await scheduler.wait(job_id)).outcome is Outcome.CANCELLED
    assert [await cluster.exists(name) for name in ("saved", "continued")] == [True, False]


@pytest.mark.on("slurm+ssh")
async def test_signal_during_setup_reaches_its_shell_alone(cluster, scheduler):
    def job(name, trap):
        wait = f"sleep 600 & touch {name}; wait $! || kill $!"
        return cluster.job(f"test -e {name}.warned", setup=f"{trap}\n{wait}")

    trapping = await scheduler.submit(job("trapping", "trap 'touch trapping.warned' URG"))
    plain = await scheduler.submit(job("plain", ""))
    await listening(cluster, "trapping", "plain")

    await cluster.shell(f"scancel -b -s URG {trapping}; scancel -b -s XCPU {plain}")

    assert (await scheduler.wait(trapping)).outcome is Outcome.SUCCEEDED
    assert f"in setup, with exit code {128 + signal.SIGXCPU}" in (await scheduler.wait(plain)).reason


@pytest.fixture
async def start_by_hand(cluster, scheduler):
    """Runs the script of a held job in a session of its own, so the test chooses the bash and whom to signal."""
    install_listener(cluster)
    started = []

    async def start(bash, command):
        job_id = await scheduler.submit(cluster.job(command, **await cluster.parked(scheduler)))
        environment = {"PATH": f"{cluster.folder}/bin:{os.defpath}", "PBS_JOBID": job_id}
        script = record_folder(cluster) / "job.sh"
        started.append(await asyncio.create_subprocess_exec(bash, script, env=environment, start_new_session=True))
        await listening(cluster, "program", "worker")
        return started[0]

    yield start
    await cluster.open_gate("stop")
    for wrapper in started:
        await wrapper.wait()


def processes_of_session(leader):
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            state, _, _, session = Path("/proc", name, "stat").read_text().rpartition(")")[2].split()[:4]
            if int(session) == leader and state != "Z":
                found.append(int(name))
    return found


def signal_all_but_the_leader(leader, number):
    for process in set(processes_of_session(leader)) - {leader}:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, number)


def signal_session(leader, number):
    """The leader comes last, so that it does not matter how long a busy machine takes over the others."""
    signal_all_but_the_leader(leader, number)
    os.kill(leader, number)


def has_taken_its_signals(process):
    status = Path("/proc", str(process), "status").read_text()
    return re.search(r"^State:\sS.*^ShdPnd:\s0+$", status, re.MULTILINE | re.DOTALL)


@every_bash
@pytest.mark.on("torque")
async def test_every_signal_arrives_once_however_it_is_sent(cluster, start_by_hand, bash):
    wrapper = await start_by_hand(bash, "./listen worker & exec ./listen program")
    spread = [signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTERM, signal.SIGURG]
    sends = [(send, number) for send in (os.killpg, signal_session) for number in spread]
    cont_last = sorted(CATCHABLE, key=lambda number: number == signal.SIGCONT)  # It is passed on after a stop signal.
    sends += [(os.kill, number) for number in cont_last]

    for count, (send, number) in enumerate(sends, 1):
        send(wrapper.pid, number)
        await until(lambda n=count: len(heard(cluster, "program")) >= n, timeout=30)
        # The program may hear a signal to the session before the wrapper does, and bash can lose one of two at once.
        await until(lambda: has_taken_its_signals(wrapper.pid), timeout=30)
    await cluster.open_gate("stop")

    assert await wrapper.wait() == 143  # Torque ends jobs with TERM, so one that has had it is no success.
    assert re.search(r"^exit \d+ 0 ", (record_folder(cluster) / "0.events").read_text(), re.MULTILINE)
    assert collections.Counter(heard(cluster, "program")) == collections.Counter(number for _, number in sends)
    assert sorted(heard(cluster, "worker")) == sorted(spread * 2)


@every_bash
@pytest.mark.on("torque")
async def test_signal_to_all_processes_that_reaches_the_wrapper_first_arrives_once(cluster, start_by_hand, bash):
    # This sleep makes the pause, in which the wrapper's helper waits for the rest, last until they have had theirs.
    pause = f"#!/bin/sh\ncd {cluster.folder}; : >paused; until [ -e sent -o -e stop ]; do /bin/sleep 0.05; done"
    await cluster.shell("mkdir bin; cat >bin/sleep; chmod +x bin/sleep", stdin=pause)
    wrapper = await start_by_hand(bash, "./listen worker & exec ./listen program")

    os.kill(wrapper.pid, signal.SIGURG)
    await listening(cluster, "paused")
    signal_all_but_the_leader(wrapper.pid, signal.SIGURG)
    await until(lambda: heard(cluster, "program"), timeout=30)
    await cluster.open_gate("sent")
    os.kill(wrapper.pid, signal.SIGWINCH)
    await until(lambda: signal.SIGWINCH in heard(cluster, "program"), timeout=30)

    assert heard(cluster, "program") == [signal.SIGURG, signal.SIGWINCH]


@every_bash
@pytest.mark.on("torque")
async def test_signal_that_comes_together_with_cont_arrives_and_does_not_end_the_job(cluster, start_by_hand, bash):
    wrapper = await start_by_hand(bash, "./listen worker & exec ./listen program")

    for count in range(1, 11):
        for number in (signal.SIGSTOP, signal.SIGUSR1, signal.SIGCONT):  # So the last two are pending at once.
            os.kill(wrapper.pid, number)
        await until(lambda n=count: heard(cluster, "program").count(signal.SIGUSR1) == n, timeout=30)
    await cluster.open_gate("stop")

    assert await wrapper.wait() == 0


@every_bash
@pytest.mark.on("torque", name=["USR1", "TERM"])
async def test_signal_at_the_moment_that_the_command_ends_does_not_hang_the_job(cluster, start_by_hand, bash, name):
    # On one CPU, and as a batch process, the wrapper mostly wakes only after both the signal and the exit.
    slow_wrapper = f"taskset -cp {min(os.sched_getaffinity(0))} $PPID; chrt -bp 0 $PPID"
    last_act = f"taskset -c {min(os.sched_getaffinity(0))} sh -c 'sleep 0.1; kill -{name} $PPID; exit 3'"
    wrapper = await start_by_hand(bash, f"{slow_wrapper}; : >program; : >worker; exec {last_act}")

    await until(lambda: wrapper.returncode is not None, timeout=30)

    receipts = re.findall(r"^exit \d+ (.*) \.$", (record_folder(cluster) / "0.events").read_text(), re.MULTILINE)
    assert receipts[0] in {"USR1": ["3 -", "138 -", "255 unknown"], "TERM": ["3 -", "3 TERM", "143 TERM"]}[name]


@pytest.mark.on("torque")
async def test_kill_to_the_wrapper_s_process_group_ends_the_command(start_by_hand):
    wrapper = await start_by_hand("bash", "./listen worker & exec ./listen program")

    os.killpg(wrapper.pid, signal.SIGKILL)

    await until(lambda: not processes_of_session(wrapper.pid), timeout=30)


@pytest.mark.on("direct")
async def test_direct_job_survives_a_warning_that_its_command_catches(cluster, scheduler):
    install_listener(cluster)
    job = cluster.job("echo $PPID >wrapper; ./listen worker & exec ./listen program", time_reserved=600)
    job_id = await scheduler.submit(job)
    await listening(cluster, "program", "worker")
    warnings = [signal.SIGHUP, signal.SIGALRM, signal.SIGUSR1]

    for number in warnings:
        os.kill(int(await cluster.read("wrapper")), number)
        await until(lambda number=number: number in heard(cluster, "program"), timeout=30)
    assert (heard(cluster, "program"), heard(cluster, "worker")) == (warnings, [])
    await cluster.open_gate("stop")

    assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED


@pytest.mark.on("direct")
async def test_direct_time_limit_says_why_in_the_system_err_file(cluster, scheduler):
    info = await scheduler.run(cluster.job("sleep 600", time_reserved=1, stderr_file="own", system_err_file="system"))

    assert info.outcome is Outcome.TIMEOUT
    assert "time limit of 1 s" in await cluster.read("system")

"""Whole programs that use the blocking API: Ctrl-C, the interpreter's exit, a fork, and a notebook."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import textwrap

import pytest
from jupyter_client.manager import start_new_async_kernel

from cerulean_async import JobStatus, Outcome
from tests.kit.processes import is_alive
from tests.kit.waiting import until


def preamble(cluster):
    options = {name: str(value) if name == "ssh_config" else value for name, value in cluster.options.items()}
    return textwrap.dedent(f"""
        import os, sys, threading
        from cerulean_async import JobDescription, blocking
        scheduler = blocking.connect({cluster.url!r}, **{options!r})
        folder = blocking.RemotePath(scheduler.terminal, {str(cluster.folder)!r})
        endless = JobDescription(command={cluster.gated_job().command!r}, working_directory=str(folder))
    """)


@contextlib.contextmanager
def program(cluster, code):
    command = [sys.executable, "-W", "error", "-c", preamble(cluster) + textwrap.dedent(code)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


async def ending(process):
    stdout, stderr = await asyncio.to_thread(process.communicate, timeout=90)
    return process.returncode, stdout, stderr


async def outcomes(scheduler):
    return [(await scheduler.wait(job.job_id, timeout=60)).outcome for job in await scheduler.list_jobs()]


@pytest.mark.on("slurm+ssh")
async def test_ctrl_c_cancels_the_job_of_a_run_without_a_key(cluster, scheduler):
    with program(cluster, "scheduler.run(endless)") as process:
        await until(lambda: cluster.exists("gate.reached"))
        process.send_signal(signal.SIGINT)
        code, _, stderr = await ending(process)
    assert (code, stderr.count("Traceback"), stderr.splitlines()[-1]) == (-signal.SIGINT, 1, "KeyboardInterrupt")
    assert await outcomes(scheduler) == [Outcome.CANCELLED]


@pytest.mark.on("direct")
async def test_a_second_ctrl_c_gives_up_on_the_clean_up(cluster):
    code = """
        import asyncio
        async def stubborn(done, total):
            try:
                print("copying", flush=True)
                await asyncio.Event().wait()
            finally:
                print("cleaning up", flush=True)
                await asyncio.Event().wait()
        try:
            blocking.copy(sys.executable, f"{folder}/copy", progress=stubborn)
        except KeyboardInterrupt:
            print(folder.exists())
    """
    with program(cluster, code) as process:
        for line in ("copying\n", "cleaning up\n"):
            assert await asyncio.to_thread(process.stdout.readline) == line
            process.send_signal(signal.SIGINT)
        assert await ending(process) == (0, "True\n", "")


@pytest.mark.on("direct")
async def test_ctrl_c_at_any_moment_of_a_call_cancels_it_and_leaves_the_loop_working(cluster):
    code = """
        import random, signal
        from cerulean_async.testing import FakeScheduler
        scheduler = blocking.BlockingScheduler(FakeScheduler())
        scheduler.submit(endless, key="stays")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda ignored: signal.setitimer(signal.ITIMER_REAL, 1e-3)  # It met a finalizer.
        for _ in range(2000):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 3e-4))
                scheduler.run(endless)
            except KeyboardInterrupt:
                pass
        print([job.key for job in scheduler.list_jobs(active=True)], len(scheduler.list_jobs()) > 1)
    """
    with program(cluster, code) as process:
        assert await ending(process) == (0, "['stays'] True\n", "")


@pytest.mark.on("direct+ssh", "direct+openssh", "direct")
async def test_the_exit_closes_what_was_left_open_and_says_nothing(cluster, scheduler):
    code = """
        keyed = scheduler.submit(endless, key="keyed")
        changes = scheduler.watch(keyed)
        next(changes)
        threading.Thread(target=scheduler.run, args=[endless], daemon=True).start()
        print(scheduler.terminal.run("echo $PPID").stdout, end="")
        sys.stdin.read()
    """
    with program(cluster, code) as process:
        await until(lambda: cluster.shell("cat gate.reached; true"), lambda lines: lines == "\n\n")
        code, shell, stderr = await ending(process)
    assert (code, stderr) == (0, "")
    await until(lambda: not is_alive(shell))
    keyed = await scheduler.find("keyed")
    assert keyed.status is JobStatus.RUNNING
    await cluster.open_gate()
    assert sorted(await outcomes(scheduler)) == [Outcome.CANCELLED, Outcome.SUCCEEDED]


@pytest.mark.on("direct+ssh")
async def test_a_thread_may_go_on_after_the_main_one_and_so_may_an_exit_handler(cluster):
    code = """
        import atexit
        def work():
            threading.main_thread().join()
            blocking.copy(os.__file__, folder / "copy")
        threading.Thread(target=work).start()
        atexit.register(lambda: print((folder / "copy").exists()))
    """
    with program(cluster, code) as process:
        assert await ending(process) == (0, "True\n", "")


@pytest.mark.on("direct+ssh", "direct+openssh", "direct")
async def test_a_forked_child_gets_a_connection_of_its_own_and_spares_its_parents(cluster):
    code = """
        import warnings
        warnings.filterwarnings("ignore", ".*multi-threaded.*")  # From Python 3.12 on.
        def login():
            return scheduler.terminal.run("echo $SSH_CONNECTION").stdout
        before = login()
        (folder / "file").touch()
        names = folder.iterdir()
        next(names)
        with scheduler:
            if not (child := os.fork()):
                assert not before.strip() or login() != before
                assert (folder / "file").exists()
                try:
                    next(names)
                except RuntimeError as error:
                    print(error)
                sys.exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
            assert login() == before
    """
    with program(cluster, code) as process:
        code, stdout, stderr = await ending(process)
    assert (code, stderr) == (0, "")
    assert "before a fork" in stdout


@pytest.mark.on("slurm+ssh")
async def test_a_notebook_keeps_its_login_from_cell_to_cell_and_can_be_interrupted(
    cluster, scheduler, tmp_path, monkeypatch
):
    for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    kernel, client = await start_new_async_kernel(cwd=tmp_path)

    async def cell(code):
        """What the cell prints, or the name of its error."""
        printed = []
        reply = await client.execute_interactive(code, output_hook=lambda message: printed.append(message["content"]))
        return reply["content"].get("ename") or "".join(content.get("text", "") for content in printed)

    try:
        assert await cell(preamble(cluster)) == ""
        assert await cell("import asyncio; print(asyncio.get_running_loop().is_running())") == "True\n"
        show_login = "print(scheduler.terminal.run('echo $SSH_CONNECTION').stdout)"
        login = await cell(show_login)
        assert len(login.split()) == 4

        running = asyncio.create_task(cell("scheduler.run(endless)"))
        await until(lambda: cluster.exists("gate.reached"))
        await kernel.interrupt_kernel()
        assert await running == "KeyboardInterrupt"
        assert await outcomes(scheduler) == [Outcome.CANCELLED]

        copy = "blocking.copy(os.__file__, folder / 'copy', progress=lambda done, total: print(done == total))"
        assert await cell(copy) == "False\nTrue\n"
        assert await cell(show_login) == login
    finally:
        client.stop_channels()
        await kernel.shutdown_kernel()

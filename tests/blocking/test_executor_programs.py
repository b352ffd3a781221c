"""Whole programs that use `ClusterExecutor`: the interpreter's exit, Ctrl-C, and a fork."""

import asyncio
import signal
import textwrap

import pytest

from cerulean_async import Outcome
from tests.blocking.test_programs import ending, outcomes, program
from tests.functions.kit import map_folders
from tests.kit.waiting import until


def executor_program(cluster, code):
    start = f"""
        import time
        from cerulean_async import ClusterExecutor
        job = JobDescription(working_directory=str(folder))
        executor = ClusterExecutor({cluster.url!r}, connect_options={cluster.options!r}, job=job, max_running=1)
        def gated():
            open("gate.reached", "w").close()
            while os.path.exists("gate.reached") and not os.path.exists("gate"):
                time.sleep(0.1)
            return "apple"
    """
    return program(cluster, textwrap.dedent(start) + textwrap.dedent(code))


@pytest.mark.on("direct", last=["", "executor.shutdown(wait=False)", "del executor"])
async def test_the_exit_waits_for_calls_and_their_callbacks(cluster, last):
    code = f"executor.submit(gated).add_done_callback(lambda future: print(future.result()))\n{last}"
    with executor_program(cluster, code) as process:
        await until(lambda: cluster.exists("gate.reached"))
        await cluster.open_gate()
        assert await ending(process) == (0, "apple\n", "")
    assert map_folders(cluster) == []


@pytest.mark.on("direct")
async def test_the_exit_needs_no_new_thread(cluster):
    """Python 3.12 refuses to start one then."""
    code = """
        future = executor.submit(gated)
        future.add_done_callback(lambda future: print(future.result()))
        while not future.running():
            time.sleep(0.05)
        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")
        threading.Thread.start = refuse
        open(f"{folder}/gate", "w").close()
    """
    with executor_program(cluster, code) as process:
        assert await ending(process) == (0, "apple\n", "")


@pytest.mark.on("direct", place=["block", "shutdown", "exit"])
async def test_ctrl_c_cancels_all_jobs(cluster, scheduler, place):
    submit = """
        submitted = [executor.submit(gated), executor.submit(gated)]
        while not submitted[0].running():
            time.sleep(0.05)
        kept_here = executor.submit(gated)
    """
    wait = {"block": "with executor: ready(); submitted[0].result()", "shutdown": "ready(); executor.shutdown()"}
    report = f"""
        ready = lambda: threading.Timer(0.5, print, ["ready"], {{"flush": True}}).start()
        try:
            {wait.get(place, "ready()")}
        except KeyboardInterrupt:
            print(*(type(future.exception(0)).__name__ for future in submitted), kept_here.cancelled())
    """
    with executor_program(cluster, textwrap.dedent(submit) + textwrap.dedent(report)) as process:
        assert await asyncio.to_thread(process.stdout.readline) == "ready\n"
        process.send_signal(signal.SIGINT)
        _, stdout, stderr = await ending(process)
    if place == "exit":
        assert (stderr.count("Traceback"), stderr.splitlines()[-1].strip(": ")) == (1, "KeyboardInterrupt")
    else:
        assert (stdout, stderr) == ("BrokenExecutor BrokenExecutor True\n", "")
    assert await outcomes(scheduler) == [Outcome.CANCELLED] * 2
    assert map_folders(cluster) == []


@pytest.mark.on("direct")
async def test_a_forked_child_can_use_it_and_leaves_the_parents_calls_alone(cluster):
    code = """
        import warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")
        future = executor.submit(gated)
        while not future.running():
            time.sleep(0.05)
        if not (child := os.fork()):
            with executor:
                print(executor.submit(abs, -1).result(), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        (folder / "gate").write_text("")
        print(future.result())
    """
    with executor_program(cluster, code) as process:
        assert await ending(process) == (0, "1\napple\n", "")

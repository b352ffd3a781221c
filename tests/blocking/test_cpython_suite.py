"""CPython's own tests of executors, run on `ClusterExecutor`. They are read from Debian's libpython3.11-testsuite.

Every test that CPython gives its thread pool or its process pool is run here, or is listed with the reason why not.
"""

import importlib.util
import os
import pickle
import sys
import time
import types
import unittest
from concurrent import futures
from pathlib import Path

import pytest

from cerulean_async import ClusterExecutor, RemoteError, WorkerDiedError

SOURCE = Path("/usr/lib/python3.11/test/test_concurrent_futures.py")

_INSIDES = "it reads the private threads, processes or queues of a standard executor"
_SHARED_MEMORY = "its calls share a list, an event or a lock with the test, which takes threads"
_PRINTS = "it expects what a call prints on the program's own output, but that goes to the job's log"
_NO_WORKERS = "it is about workers that stay from one call to the next"
DO_NOT_APPLY = {
    "InitializerMixin.test_initializer": f"{_NO_WORKERS}, and their `initializer`",
    "FailingInitializerMixin.test_initializer": f"{_NO_WORKERS}, and their `initializer`",
    "ExecutorShutdownTest.test_interpreter_shutdown": _PRINTS,
    "ExecutorShutdownTest.test_hang_gh83386": _PRINTS,
    "ThreadPoolShutdownTest.test_cancel_futures_wait_false": _PRINTS,
    "ThreadPoolShutdownTest.test_threads_terminate": _INSIDES,
    "ThreadPoolShutdownTest.test_context_manager_shutdown": _INSIDES,
    "ThreadPoolShutdownTest.test_del_shutdown": _INSIDES,
    "ThreadPoolShutdownTest.test_shutdown_no_wait": _INSIDES,
    "ThreadPoolShutdownTest.test_thread_names_assigned": _INSIDES,
    "ThreadPoolShutdownTest.test_thread_names_default": _INSIDES,
    "ProcessPoolShutdownTest.test_processes_terminate": _INSIDES,
    "ProcessPoolShutdownTest.test_context_manager_shutdown": _INSIDES,
    "ProcessPoolShutdownTest.test_del_shutdown": _INSIDES,
    "ProcessPoolShutdownTest.test_shutdown_no_wait": _INSIDES,
    "ThreadPoolWaitTests.test_pending_calls_race": _SHARED_MEMORY,
    "ExecutorTest.test_max_workers_negative": "it expects words about `max_workers`, but the limit is `max_running`",
    "ThreadPoolExecutorTest.test_map_submits_without_iteration": _SHARED_MEMORY,
    "ThreadPoolExecutorTest.test_default_workers": _INSIDES,
    "ThreadPoolExecutorTest.test_saturation": _INSIDES,
    "ThreadPoolExecutorTest.test_idle_thread_reuse": _INSIDES,
    "ThreadPoolExecutorTest.test_hang_global_shutdown_lock": "it makes and tests the two standard executors by name",
    "ThreadPoolExecutorTest.test_executor_map_current_future_cancel": _SHARED_MEMORY,
    "ProcessPoolExecutorTest.test_max_workers_too_large": "it is for Windows",
    "ProcessPoolExecutorTest.test_killed_child": _INSIDES,
    "ProcessPoolExecutorTest.test_traceback": "it expects the process pool's private class in place of RemoteTraceback",
    "ProcessPoolExecutorTest.test_ressources_gced_in_workers": "its call needs a `multiprocessing` manager of ours",
    "ProcessPoolExecutorTest.test_saturation": _INSIDES,
    "ProcessPoolExecutorTest.test_idle_process_reuse_one": _NO_WORKERS,
    "ProcessPoolExecutorTest.test_idle_process_reuse_multiple": _NO_WORKERS,
    "ProcessPoolExecutorTest.test_max_tasks_per_child": _NO_WORKERS,
    "ProcessPoolExecutorTest.test_max_tasks_per_child_defaults_to_spawn_context": _NO_WORKERS,
    "ProcessPoolExecutorTest.test_max_tasks_early_shutdown": _NO_WORKERS,
    "ExecutorDeadlockTest.test_shutdown_deadlock_pickle": _INSIDES,
}

# These expect an error that breaks a whole process pool, or a `SystemExit`. They run with our error in its place.
OTHER_ERRORS = {
    "test_exit_at_task_unpickle": RemoteError,
    "test_error_at_task_unpickle": pickle.UnpicklingError,
    "test_crash_at_task_unpickle": WorkerDiedError,
    "test_crash_during_func_exec_on_worker": WorkerDiedError,
    "test_exit_during_func_exec_on_worker": RemoteError,
    "test_crash_during_result_pickle_on_worker": WorkerDiedError,
    "test_exit_during_result_pickle_on_worker": WorkerDiedError,
    "test_error_during_result_unpickle_in_result_handler": pickle.UnpicklingError,
    "test_exit_during_result_unpickle_in_result_handler": RemoteError,
    "test_shutdown_deadlock": WorkerDiedError,
}

# These race a call against a sleep of a few seconds. If a busy machine loses that race, they get one more run in which
# all sleeps and time-outs are longer by the same factor.
RACES = {"test_first_completed", "test_first_exception", "test_first_exception_some_already_complete"}
RACES |= {"test_timeout", "test_map_timeout"}
STRETCH = 8


def load_suite():
    """A new copy of the module. It is not in `sys.modules`, so its functions go to the jobs by value."""
    spec = importlib.util.spec_from_file_location("cpython_executor_tests", SOURCE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def all_tests():
    """As `Class.test_name`, by the class that defines each. `FutureTests` makes no executor."""
    classes = [kind for kind in vars(load_suite()).values() if isinstance(kind, type)] if SOURCE.exists() else []
    names = [f"{kind.__name__}.{name}" for kind in classes for name in vars(kind) if name.startswith("test_")]
    return [name for name in names if not name.startswith("FutureTests.")]


ALL_TESTS = all_tests()


def test_the_suite_is_installed_and_has_the_tests_that_are_listed():
    if not SOURCE.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Debian's libpython3.11-testsuite")
    assert DO_NOT_APPLY.keys() < set(ALL_TESTS)
    assert {*OTHER_ERRORS, *RACES} < {name.partition(".")[2] for name in ALL_TESTS if name not in DO_NOT_APPLY}


@pytest.mark.on("direct")
@pytest.mark.parametrize("name", [name for name in ALL_TESTS if name not in DO_NOT_APPLY])
def test_cpython(cluster, name):
    try:
        run_test(cluster, name, stretch=1)
    except AssertionError:
        if name.partition(".")[2] not in RACES:
            raise
        run_test(cluster, name, stretch=STRETCH)


def run_test(cluster, name, stretch):
    suite = load_suite()
    class_name, _, method = name.partition(".")

    def cluster_executor(max_workers, mp_context=None):
        return ClusterExecutor(cluster.url, connect_options=cluster.options, max_running=max_workers)

    # One test starts a program, which imports the executor by this name from `concurrent.futures`.
    preamble = (
        "import concurrent.futures\n"
        "concurrent.futures.cluster_executor = lambda count: __import__('cerulean_async').ClusterExecutor("
        f"{cluster.url!r}, connect_options={cluster.options!r}, max_running=count)\n"
    )
    run_python = suite.assert_python_ok
    suite.assert_python_ok = lambda flag, code: run_python(flag, preamble + code, PYTHONPATH=os.pathsep.join(sys.path))
    if method in OTHER_ERRORS:
        suite.BrokenProcessPool = suite.SystemExit = OTHER_ERRORS[method]

    members = {"executor_type": staticmethod(cluster_executor), "get_context": lambda self: None}
    case = type("Case", (getattr(suite, class_name), suite.ExecutorMixin, unittest.TestCase), members)(method)
    case.setUp()
    try:
        if stretch > 1:
            slow_down(suite, case.executor, stretch)
        getattr(case, method)()
    except unittest.SkipTest as skip:
        pytest.fail(f"it skipped itself: {skip}")
    finally:
        case.tearDown()


def slow_down(suite, executor, factor):
    def with_longer_timeout(function):
        return lambda *args, timeout=None, **kwargs: function(*args, timeout=timeout and timeout * factor, **kwargs)

    suite.time = types.SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: time.sleep(seconds * factor))
    suite.futures = types.SimpleNamespace(**vars(futures) | {"wait": with_longer_timeout(futures.wait)})
    executor.map = with_longer_timeout(executor.map)

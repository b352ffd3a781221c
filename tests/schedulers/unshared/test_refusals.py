"""What cannot be carried is refused before anything is sent."""

import pytest

from cerulean_async import (
    CondorScheduler,
    FunctionPool,
    InvalidInputError,
    JobDescription,
    LocalTerminal,
    connect,
    python_environment,
)
from cerulean_async.dask import DaskCluster
from cerulean_async.schedulers.routes import read_settings, split_url
from cerulean_async.schedulers.scheduler import backend_of


def unshared(**settings):
    return CondorScheduler(LocalTerminal(), shared_file_system=False, **settings)


def check(scheduler, **fields):
    return backend_of(scheduler).check(JobDescription(command="true", **fields))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"input_files": ["a/x", "b/x"]}, "input_files: 'a/x' and 'b/x' would share the name 'x'"),
        ({"input_files": ["x", "/data/x"]}, "would share the name 'x'"),
        ({"input_files": ["data/x", "~/data"]}, "would share the name 'data'"),
        ({"input_files": ["a/x"], "stdin_file": "x"}, "stdin_file: .* would share the name 'x'"),
        ({"input_files": ["a,b"]}, "for its ','"),
        ({"input_files": ["$(Cluster)"]}, r"for its '\$'"),
        ({"input_files": ["a\nqueue 2"]}, r"for its '\\n'"),
        ({"input_files": ["a "]}, "for its ' '"),
        ({"input_files": [".."]}, "no name of its own"),
        ({"input_files": ["old/.job.ad"]}, "is taken"),
        ({"output_files": [".cerulean/x"]}, "is taken"),
        ({"working_directory": "$ENV(HOME)"}, "working_directory: "),
        ({"stdout_file": "out\\"}, "stdout_file: "),
        ({"stdout_file": "out", "working_directory": "a;b"}, "stdout_file: .* for its ';'"),
        ({"requeue_on": [75]}, "requeue_on: "),
        ({"extra_scheduler_options": "should_transfer_files = NO"}, "should_transfer_files cannot"),
        ({"extra_scheduler_options": "when_to_transfer_output = ON_SUCCESS"}, "when_to_transfer_output cannot"),
        ({"extra_scheduler_options": "log_xml = true"}, "log_xml cannot"),
        ({"extra_scheduler_options": "MY.Requirements = true"}, r"\+requirements cannot"),
        ({"extra_scheduler_options": '+TransferOutput = ""'}, r"\+transferoutput cannot"),
        ({"extra_scheduler_options": "max_idle = 5"}, "max_idle cannot"),
        ({"extra_scheduler_options": "universe = local"}, "the universe is"),
    ],
)
def test_only_a_pool_without_shared_files_refuses_these(fields, words):
    check(connect("condor"), **fields)
    with pytest.raises(InvalidInputError, match=words):
        check(unshared(), **fields)


@pytest.mark.parametrize(
    "inputs", [["a", "./a", "a/"], ["a", "a/x", "b/x"], ["x/data", "data/y"], [".", "a/x", "b/x", "/data/y"]]
)
def test_inputs_that_can_be_told_apart_pass(inputs):
    assert check(unshared(), input_files=inputs).input_files


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        *(({"output_files": [path]}, "not a relative path") for path in ("/tmp/x", "~/x", "../x", "a/../..", ".")),
        ({"input_files": ["osdf:///data/x"]}, "is a URL"),
        ({"input_files": "data"}, "a list"),
        ({"output_files": [" "]}, "output_files"),
    ],
)
def test_every_scheduler_refuses_these(fields, words):
    with pytest.raises(InvalidInputError, match=words):
        check(connect("direct"), **fields)


def test_a_state_directory_that_would_break_the_lists_is_refused():
    with pytest.raises(InvalidInputError, match=r"state_directory: .* for its ','"):
        unshared(state_directory="/a,b")


async def test_python_requirements_are_refused():
    with pytest.raises(InvalidInputError, match=r"requirements: .*container_image"):
        FunctionPool(unshared(), requirements=["numpy"])
    with pytest.raises(InvalidInputError, match=r"requirements: .*container_image"):
        await python_environment(unshared(), ["numpy"])


def test_the_setting_is_true_or_false_however_it_is_given():
    route = split_url("condor")
    for text, value in (("false", False), (" No", False), ("TRUE", True)):
        assert read_settings(route, {"shared_file_system": text}) == {"shared_file_system": value}
    with pytest.raises(InvalidInputError, match="shared_file_system: must be true or false"):
        read_settings(route, {"shared_file_system": "never"})
    with pytest.raises(InvalidInputError, match="shared_file_system"):
        connect("condor", shared_file_system="false")


async def test_a_dask_cluster_is_refused():
    with pytest.raises(InvalidInputError, match="needs a shared file system"):
        DaskCluster("condor", connect_options={"shared_file_system": False})

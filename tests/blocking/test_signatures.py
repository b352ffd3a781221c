"""The blocking API has all that the async one has, with the same parameters, and mypy sees its types."""

import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import attrs
import pytest

import cerulean_async
from cerulean_async import blocking, campaigns

PAIRS = [
    (cerulean_async.Scheduler, blocking.BlockingScheduler),
    (cerulean_async.Terminal, blocking.BlockingTerminal),
    (cerulean_async.RemotePath, blocking.RemotePath),
    (cerulean_async.FunctionPool, blocking.FunctionPool),
    (campaigns.Campaign, blocking.Campaign),
]
RENAMED = {"aclose": "close", "__aenter__": "__enter__", "__aexit__": "__exit__"}
OPERATORS = {"__str__", "__lt__", "__le__", "__gt__", "__ge__", "__truediv__", "__enter__", "__exit__"}


def members(kind):
    named = {RENAMED.get(name, name): getattr(kind, name) for name in dir(kind)}
    return {
        name: member
        for name, member in named.items()
        if not name.startswith("_") or (name in OPERATORS and member is not getattr(object, name, None))
    }


def parameters(function):
    """The name, kind, default and type of each. Types are compared as text, with no mark of their API."""
    found = []
    for each in inspect.signature(function).parameters.values():
        type_name = re.sub(r"[\w.]+\.|Blocking|'", "", str(each.annotation)).replace("Awaitable[bool]", "bool")
        found.append((each.name, each.kind, each.default, type_name.replace("Self", "RemotePath")))
    return found


def differences(original, counterpart):
    theirs, ours = members(original), members(counterpart)
    found = [f"{name} is on one side only" for name in theirs.keys() ^ ours.keys()]
    for name in theirs.keys() & ours.keys():
        one, other = theirs[name], ours[name]
        if callable(one) != callable(other) or inspect.iscoroutinefunction(other) or inspect.isasyncgenfunction(other):
            found.append(f"{name} is of the wrong kind")
        elif callable(one):
            versions = [[function, *typing.get_overloads(function)] for function in (one, other)]
            if [*map(parameters, versions[0])] != [*map(parameters, versions[1])]:
                found.append(f"{name} has other parameters")
    return found


@pytest.mark.parametrize(("original", "counterpart"), PAIRS, ids=lambda kind: kind.__name__)
def test_each_class_has_the_members_and_parameters_of_the_async_one(original, counterpart):
    assert differences(original, counterpart) == []


@pytest.mark.parametrize("name", ["connect", "copy", "python_environment", "RemotePath", "FunctionPool"])
def test_functions_and_constructors_have_the_parameters_of_the_async_ones(name):
    assert parameters(getattr(blocking, name)) == parameters(getattr(cerulean_async, name))


def test_a_campaign_takes_the_arguments_of_the_async_one():
    """There, attrs makes the constructor, and a default that has a factory shows as NOTHING."""
    theirs = [each for each in parameters(campaigns.Campaign) if not each[0].startswith("_")]
    expected = [(name, kind, None if default is attrs.NOTHING else default) for name, kind, default, _ in theirs]
    assert [each[:3] for each in parameters(blocking.Campaign)] == expected


@pytest.mark.parametrize(
    ("definition", "complaint"),
    [
        ("async def suspend(self): ...", "suspend is on one side only"),
        ("async def find(self, key: str, *, new: bool = False): ...", "find has other parameters"),
        ("async def find(self, key: bytes): ...", "find has other parameters"),
        ("async def find(self, key: str = ''): ...", "find has other parameters"),
    ],
)
def test_a_change_to_the_async_api_is_noticed(definition, complaint):
    exec(definition, {}, namespace := {})
    changed = type("Changed", (), {**vars(cerulean_async.Scheduler), **namespace})
    assert differences(changed, blocking.BlockingScheduler) == [complaint]


def test_mypy_sees_the_types_and_catches_wrong_calls(pytestconfig):
    """In strict mode an ignore that is not needed is an error, so each wrong call in that file must be caught."""
    program = Path(__file__).with_name("typed_program.py")
    command = [sys.executable, "-m", "mypy", "--strict", program]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    *findings, summary = result.stdout.splitlines()
    assert re.search(r"(found in|checked) 1 source file", summary), result.stdout + result.stderr
    assert [line for line in findings if "blocking/" in line] == []  # The other layers are left to `make lint`.

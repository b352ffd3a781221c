"""What a key takes for the same function and the same items."""

import collections
import decimal
import functools
import os
import subprocess
import sys
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cerulean_async.functions.packing.fingerprint import fingerprint

SCRIPT = """
import abc, argparse, collections, dataclasses, enum, functools, logging, pathlib, re, typing
from random import gauss
import attrs, numpy
from cerulean_async.functions.packing.fingerprint import fingerprint

T = typing.TypeVar("T")
SCALE, UNUSED = 2, object()
log, pattern, options = logging.getLogger("x"), re.compile("a+"), argparse.Namespace(tags={"p", "q", "r"})

class Colour(enum.Enum):
    RED = 1

class Shape(abc.ABC, typing.Generic[T]):
    sides = 4
    @property
    def size(self):
        return helper(self.sides)

@dataclasses.dataclass
class Box(Shape[int]):
    names: set = dataclasses.field(default_factory=lambda: {"a", "b", "c"})

@attrs.frozen
class Point:
    x: int = 0

class Pair(typing.NamedTuple):
    left: int

@functools.cache
def helper(n):
    return n and SCALE * helper(n - 1)

@functools.singledispatch
def show(value):
    return value

def work(item, power=3):
    log.info(pattern, options, T, show)
    return item in {"x", "y", "z"}, Box().size, Point(), Pair(1), Colour.RED, gauss(0, 1)

words = {"cerulean", "azure", "cobalt", "indigo"}
items = [words, {word: Box() for word in words}, collections.defaultdict(int, dict.fromkeys(words, 1)), numpy.eye(3).T]
print(fingerprint(work), fingerprint(items))
"""


@functools.cache
def digests(script, seed=1):
    environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()


def test_restart_with_other_hashes_comments_and_unused_variables_changes_nothing():
    edited = "# A comment.\n\n" + SCRIPT.replace("2, object()", "2, 'other'")
    edited = edited.replace("words = ", "show(helper(3))\nwords = ")

    assert digests(edited, seed=2) == digests(SCRIPT)


@pytest.mark.parametrize(
    ("old", "new"),
    [("2, object()", "3, object()"), ("n - 1", "n - 2"), ("power=3", "power=4"), ("sides = 4", "sides = 5")],
)
def test_change_in_anything_that_the_function_uses_is_noticed(old, new):
    assert digests(SCRIPT.replace(old, new))[0] != digests(SCRIPT)[0]


@pytest.mark.parametrize(
    "source",
    [
        "K = {}\ndef work(): return K",
        "def work(): return work.scale\nwork.scale = {}",
        "class work: __version__ = {}",
        "class work:\n @functools.cache\n def __call__(self): return {}",
        "@functools.singledispatch\ndef work(x): pass\nwork.register(int, lambda x: {})",
        "class Meta(type): scale = {}\nclass work(metaclass=Meta): pass",
        "@dataclasses.dataclass\nclass work: x: int = dataclasses.field(metadata=dict(unit={}))",
        "work = [type('Model', (), dict(k=k)) for k in ({0}, 3 - {0})]",
    ],
)
def test_change_is_noticed_in_odd_corners_and_in_code_that_was_loaded_from_a_path(source):
    first, second = modules = types.ModuleType("plug_in"), types.ModuleType("plug_in")
    for number, module in enumerate(modules, 1):
        exec("import dataclasses, functools\n" + source.format(number), vars(module))

    assert fingerprint(first.work) != fingerprint(second.work)
    assert fingerprint(first) != fingerprint(second)


def test_different_values_have_different_digests():
    def adder(amount):
        return lambda item: item + amount

    ring = [1]
    ring.append(ring)
    values = [
        *(1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: 1}, [[1], []], [[], [1]], ["a", "b"], ["ab"], ring, 10**5000),
        *(decimal.Decimal(1), range(1), np.ones(1), np.ones(1, int), np.ones((1, 1)), np.zeros(1), np.eye(4)[::2]),
        *([adder(1), adder(2)], [adder(2), adder(1)], functools.partial(max, 1), functools.partial(min, 1)),
        *(collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1)),
    ]

    assert len(set(map(fingerprint, values))) == len(values)


@settings(max_examples=30)
@given(
    st.recursive(
        st.integers() | st.text(), lambda part: st.lists(part) | st.dictionaries(st.text(), part), max_leaves=9
    )
)
def test_sharing_equal_objects_makes_no_difference(value):
    assert fingerprint([value, value]) == fingerprint([value, eval(repr(value))])


def test_stored_digests_of_data_hold_in_later_releases():
    assert fingerprint([1, 2.5, "é", b"\0", None, {"a": {1, 2}}, (True,)]) == "38f8fc3728d61cc1d3009feb38a8c5fc"

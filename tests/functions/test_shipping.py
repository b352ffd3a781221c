"""What travels to the nodes, and what is said about that which cannot."""

import asyncio
import importlib
import os
import random
import shutil
import sys
import threading
from random import random as draw

import cloudpickle
import numpy as np
import pytest

from cerulean_async import FunctionPool, InvalidInputError, JobDescription, SetupError, connect
from tests.functions.kit import pool_on

OWN_CODE = {
    "lab/__init__.py": "from lab import shapes",
    "lab/shapes.py": """
import dataclasses, enum, functools, typing
import lab

T, P, Metres = typing.TypeVar("T"), typing.ParamSpec("P"), typing.NewType("Metres", int)

class Kind(enum.Enum):
    SQUARE = 4

@dataclasses.dataclass
class Shape(typing.Generic[T]):
    kind: Kind
    side: Metres

    def grown(self):
        from .deep.sums import double
        return Shape(self.kind, double(self.next_side))

    @functools.cached_property
    def next_side(self):
        return grow(self.side)

@functools.singledispatch
def grow(side):
    raise TypeError

grow.register(int, lambda side: fibonacci(side))

@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
""",
    "lab/deep/sums.py": "import factors\ndef double(x): return factors.TWO * x",
    "lab/broken.py": "print 'nothing imports this'",
    "factors.py": "TWO = 2",
}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A package in a folder that is not on the path of the nodes' Python."""
    for name, source in OWN_CODE.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("lab")
    del sys.modules["lab"], sys.modules["lab.shapes"]


@pytest.mark.on("direct")
async def test_own_modules_travel_and_results_are_of_the_callers_own_classes(cluster, lab):
    shape, square, method = lab.shapes.Shape, lab.shapes.Kind.SQUARE, lab.shapes.Shape.grown

    results = await pool_on(cluster).map(
        lambda item: (item.grown(), isinstance(item, lab.shapes.Shape)), [shape(square, 10)]
    )

    assert results == [(shape(square, 110), True)]
    assert shape.grown is method
    assert cloudpickle.list_registry_pickle_by_value() == set()


@pytest.mark.on("direct")
async def test_functions_of_a_notebook_travel_and_jobs_draw_their_own_random_numbers(cluster):
    cell = {"__name__": "__main__", "draw": draw}
    exec("class Die:\n    def roll(self): return draw()\ndef roll(_): return Die(), Die().roll()", cell)
    random.seed(1)

    (die, first), (_, second) = await pool_on(cluster).map(cell["roll"], range(2))

    assert type(die) is cell["Die"]
    assert first != second


@pytest.mark.on("direct")
async def test_environment_and_numpys_generator_are_the_jobs_own_however_they_were_imported(cluster):
    environ, rand = os.environ, np.random.rand
    pool = pool_on(cluster, python=sys.executable, environment={"WHOSE": "the job's"})

    def look():
        np.random.seed(1)
        return environ.get("WHOSE"), rand()

    assert await pool.run(look) == ("the job's", np.random.RandomState(1).rand())


@pytest.mark.on("direct")
async def test_large_array_makes_the_round_trip(cluster):
    pool = pool_on(cluster, python=sys.executable)
    array = np.random.default_rng(1).random((1000, 2500))  # That is more than is fetched at once.

    negated, corner = await pool.run(lambda given: (np.negative(given, out=given).T, given[:2, ::999]), array)

    assert np.array_equal(negated, -array.T)
    assert np.array_equal(corner, -array[:2, ::999])
    assert negated.flags.writeable


@pytest.mark.on("direct")
async def test_package_that_the_nodes_lack_is_named_and_not_retried(cluster, scheduler):
    pool = pool_on(cluster, scheduler)

    def import_late():
        import hypothesis  # noqa: F401

    with pytest.raises(SetupError, match=r"lacks the package 'numpy'.*python= or job\.setup"):
        await pool.map(lambda item: np.sqrt(item), [1], return_exceptions=True)
    with pytest.raises(ModuleNotFoundError, match=r"(?s)hypothesis.*missing on the cluster.*requirements="):
        await pool.run(import_late)
    assert len(await scheduler.list_jobs()) == 2


@pytest.mark.on("direct")
async def test_missing_python_and_another_version_are_reported_with_the_cure_and_not_retried(cluster, scheduler):
    if not (other := shutil.which("pypy3", path="/usr/bin")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs the testbed's pypy3")
    version = (await cluster.shell(other, "-c", "import sys; print('%d.%d' % sys.version_info[:2])")).strip()

    missing, wrong = await asyncio.gather(
        *(
            pool_on(cluster, scheduler, python=python).map(abs, [1], return_exceptions=True)
            for python in ("python9", other)
        ),
        return_exceptions=True,
    )

    ours = f"CPython 3.{sys.version_info.minor}"
    assert [isinstance(error, SetupError) for error in (missing, wrong)] == [True, True]
    assert all(words in str(missing) for words in ("python9: command not found", ours, "python=", "job.setup"))
    assert all(words in str(wrong) for words in (f"PyPy {version} ({other})", ours, "python=", "job.setup"))
    assert len(await scheduler.list_jobs()) == 2


@pytest.fixture
def pool():
    """Any use of its cluster fails."""
    return FunctionPool(connect("slurm", prefix="false"))


async def test_what_cannot_be_pickled_is_named_before_the_cluster_is_used(pool):
    lock = threading.Lock()

    def guarded(item):
        with lock:
            return item

    with pytest.raises(InvalidInputError, match=r"function: .*guarded uses `lock`, which cannot be pickled"):
        await pool.map(guarded, [1])
    with pytest.raises(InvalidInputError, match=r"items\[70\]: this list cannot be pickled.*_thread\.lock"):
        await pool.map(abs, [*range(70), [lock], lock])
    with pytest.raises(InvalidInputError, match=r"kwargs\['key'\]: this generator"):
        await pool.run(max, 1, key=(item for item in ()))


async def test_empty_input_gives_an_empty_list_and_no_job(pool):
    assert await pool.map(abs, iter(()), key="k") == []
    assert [result async for result in pool.map_unordered(abs, [])] == []


@pytest.mark.parametrize(
    "bad",
    [{"function": "abs"}, {"items": 3}, {"chunk_size": 0}, {"retries": -1}, {"key": " "}, {"progress": "bar"}],
    ids=lambda bad: next(iter(bad)),
)
async def test_bad_argument_is_named(pool, bad):
    with pytest.raises(InvalidInputError) as raised:
        await pool.map(**{"function": abs, "items": [1], **bad})

    assert [raised.value.field] == list(bad)


@pytest.mark.parametrize(
    ("field", "value"), [("command", "true"), ("stdout_file", "out"), ("launcher", "srun"), ("memory", "much")]
)
def test_job_that_a_pool_cannot_use_is_refused_when_the_pool_is_made(field, value):
    with pytest.raises(InvalidInputError, match=field):
        FunctionPool(connect("slurm"), job=JobDescription(**{field: value}))


async def test_map_that_would_need_too_many_jobs_is_refused(pool):
    with pytest.raises(InvalidInputError, match="chunk_size: would make more than 100,000 jobs"):
        await pool.map(abs, range(100_001), chunk_size=1)

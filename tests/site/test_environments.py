"""An environment on NFS, for a Python that has no pip and reaches no index."""

import asyncio
import contextlib

import pytest

from cerulean_async import FunctionPool, JobDescription
from tests.environments.kit import pip_variables, serving_index, start_client
from tests.kit.waiting import until

NO_INDEX = "export PIP_NO_INDEX=1"


@pytest.mark.usefixtures("same_python")
@pytest.mark.parametrize("login1", ["actimeo=120"], indirect=True)
async def test_both_login_nodes_share_one_build_after_a_builder_is_killed(login1, tmp_path, monkeypatch):
    await login1.shell("! python3 -m pip --version && ! python3 -m ensurepip --version")
    async with contextlib.AsyncExitStack() as stack:
        index = stack.enter_context(serving_index(tmp_path / "index"))
        for name, value in pip_variables(index.url).items():
            monkeypatch.setenv(name, value)
        index.open.clear()
        killed = await start_client(stack, login1, NO_INDEX)
        await until(lambda: index.downloads)
        await killed.aclose()
        urls = [f"slurm+ssh://login{number}" for number in (1, 2, 1, 2)]
        clients = [await start_client(stack, login1, NO_INDEX, patience=15, url=url) for url in urls]
        await asyncio.gather(*(client.reaches("Building", "Waiting") for client in clients))
        index.open.set()
        (python,) = {await client.result() for client in clients}

    assert sum(client.builds for client in clients) == 1
    assert (await login1.shell("cd state/environments/*; ls")).split()[1:] == ["env"]
    pool = FunctionPool(login1.connect(), job=JobDescription(setup=NO_INDEX), requirements=["tinyapp"])
    assert await pool.run(lambda: (__import__("sys").executable, __import__("tinylib").VERSION)) == (python, "1.0")

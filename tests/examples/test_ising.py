import asyncio
import re
import sys
from pathlib import Path

import pytest


@pytest.mark.on("direct")
async def test_magnet_loses_its_order_near_the_critical_temperature(cluster, environment, examples):
    program = await asyncio.create_subprocess_exec(
        sys.executable, examples / "ising.py", cluster.url, env=environment, stdout=asyncio.subprocess.PIPE
    )
    output = (await program.communicate())[0].decode()

    assert program.returncode == 0
    coldest, *_, hottest = map(float, re.findall(r"m = (\S+)", output))
    assert coldest > 0.9 > 0.3 > hottest
    assert re.search(r"peaks at T = 2\.[35];", output)
    assert list(Path(cluster.folder, "state/functions").iterdir()) == []

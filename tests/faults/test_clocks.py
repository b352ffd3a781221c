"""Login nodes whose clocks disagree."""

import time

import pytest

from cerulean_async import CeruleanError, Outcome
from tests.kit.shims import Shims
from tests.kit.watching import record_folder
from tests.kit.witness import runs, witness

LENGTH = 4


@pytest.mark.on("torque")
@pytest.mark.parametrize("skew", [3600, -3600])
async def test_attempt_from_another_host_is_awaited_for_its_length_whatever_its_clock_says(cluster, skew):
    shims, job = Shims(cluster), witness(cluster, "job")
    shims.fail("qsub", "timed out")
    with pytest.raises(CeruleanError):
        await shims.connect(submit_timeout=0.1).submit(job, key="key")
    shims.replace("qsub", 'date +%s >"$here/called"; real "$@"')
    now = int(time.time())
    (record_folder(cluster) / "record.2").write_text(
        f"cerulean-record 2 crashed-host/0\nattempt {now + skew} {now + skew + LENGTH} crashed-host 1 .\n"
    )

    info = await shims.connect(submit_timeout=40).run(job, key="key")

    assert (info.outcome, runs(cluster)) == (Outcome.SUCCEEDED, {"job": 1})
    assert int((shims.folder / "called").read_text()) >= now + LENGTH

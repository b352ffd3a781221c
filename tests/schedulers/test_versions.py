"""A scheduler that is too old is named as such before anything is submitted."""

import pytest

from cerulean_async import JobStatus, SetupError
from tests.kit.shims import SUBMIT, Shims

# The command that tells the version, an edit of what it prints, the last version that is too old and the least.
VERSIONS = {
    "torque": ("qstat", "s/^Version: .*/Version: {}/", "4.1.7", "4.2"),
    "gridengine": ("qstat", "s/^SGE 8.*/GE {}/", "6.2u3", "6.2u4"),
    "condor": ("condor_config_val", "s/^[0-9]*[.][0-9]*[.][0-9]*$/{}/", "8.6.13", "8.8"),
}


@pytest.mark.on("torque", "gridengine+ssh", "condor+ssh")
async def test_the_least_version_works_and_the_one_before_is_refused(cluster):
    command, edit, too_old, least = VERSIONS[cluster.kind]
    shims = Shims(cluster)
    shims.restore(SUBMIT[cluster.kind])
    job = cluster.job("true", **await cluster.parked(None))

    shims.replace(command, f"real \"$@\" 2>&1 | sed '{edit.format(too_old)}'")
    with pytest.raises(SetupError, match=f"{too_old} is too old.* needs {least} or later"):
        await shims.connect().submit(job)
    assert shims.calls(SUBMIT[cluster.kind]) == 0

    shims.replace(command, f"real \"$@\" 2>&1 | sed '{edit.format(least)}'")
    scheduler = shims.connect()
    assert await scheduler.get_status(await scheduler.submit(job)) is JobStatus.WAITING

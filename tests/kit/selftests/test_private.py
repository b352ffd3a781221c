"""Private daemons that pass from one test to the next carry nothing over."""

import pytest

from tests.kit import private

pytestmark = pytest.mark.daemon("slurm")


async def test_a_slurm_is_reused_only_if_it_is_unchanged_and_lists_no_jobs():
    with private.private_daemons("slurm", MIN_JOB_AGE="1") as slurm:  # No other test has this setting.

        def pass_on():
            """Whether the next test would get the same controller."""
            pid_file = slurm.folder / "run/slurmctld.pid"
            before = pid_file.read_text()
            slurm.finish()
            slurm.start()
            return pid_file.read_text() == before

        assert pass_on()

        await slurm.admin("echo MessageTimeout=20 >>$SLURM_CONF")
        assert not pass_on()
        assert "MessageTimeout" not in (slurm.folder / "slurm.conf").read_text()

        slurm.run("sbatch", "--hold", "--output=/dev/null", "--wrap=true")  # As root's, it is not cancelled.
        assert not pass_on()
        assert slurm.run("squeue", "-h", "-t", "all") == ""

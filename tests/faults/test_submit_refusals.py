"""Which of Slurm's answers to a submit are final, and which are worth another try."""

import asyncio
import shlex

import pytest

from cerulean_async import Outcome, QueueFullError, SetupError, SubmitRefusedError
from tests.campaigns.kit import campaign, site, stage
from tests.kit.shims import Shims
from tests.kit.waiting import until

pytestmark = pytest.mark.on("slurm+ssh")

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = FAILED + "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("reply_is_lost", [False, True])
async def test_a_refusal_that_leaves_a_failed_row_is_a_refusal_and_frees_the_key(cluster, count, reply_is_lost):
    scheduler = (shims := Shims(cluster)).connect()
    if reply_is_lost:
        shims.replace("sbatch", 'real "$@" &>/dev/null; echo "Socket timed out" >&2; exit 1', times=1)
    with pytest.raises(SubmitRefusedError, match="Requested node configuration is not available"):
        await scheduler.submit_many([cluster.job("true", memory="64G")] * count, key="k")
    assert (await scheduler.find("k"), await scheduler.list_jobs()) == (None, [])
    assert (await scheduler.run(cluster.job("true"), key="k")).outcome is Outcome.SUCCEEDED


@pytest.mark.parametrize(
    "fields", [{"gpus_per_node": 9}, {"extra_scheduler_options": "-n1 : -n2 --mem=64G"}], ids=["gpus", "heterogeneous"]
)
async def test_other_requests_that_no_node_can_meet_are_refused_too(cluster, scheduler, fields):
    with pytest.raises(SubmitRefusedError, match="Requested node configuration is not available"):
        await scheduler.submit(cluster.job("true", **fields), key="k")
    assert await scheduler.find("k") is None


async def test_a_campaign_takes_such_a_refusal_for_one(cluster):
    sweep = campaign(cluster.folder, stage(2, resources={"mem": "64G"}), clusters={"slurm": site(cluster)})
    (failure,) = (await sweep.run()).failures
    assert [task.outcome for task in await sweep.tasks()] == ["REFUSED"] * 2
    assert "Requested node configuration is not available" in failure.reason


def as_the_only_client(cluster):
    """Other tests' jobs are the same user's, so the listing is narrowed to those named after this one's folder."""
    shims = Shims(cluster)
    shims.replace("squeue", f'real "$@" --name={cluster.folder.name}')
    return shims, shims.connect(), cluster.job("true", name=cluster.folder.name, extra_scheduler_options="--hold")


async def test_a_limit_on_the_users_jobs_is_a_full_queue_only_if_the_user_has_jobs(cluster):
    shims, scheduler, job = as_the_only_client(cluster)
    shims.fail("sbatch", f"sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}")
    with pytest.raises(SubmitRefusedError, match=r"`account`.*AssocMaxSubmitJobLimit") as refusal:
        await scheduler.submit_many([job] * 3, key="k")
    assert not isinstance(refusal.value, QueueFullError)

    shims.fail("sbatch", f"sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}", times=1)  # Its last job had just ended.
    await scheduler.submit(job, key="k")

    shims.fail("sbatch", f"sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}")
    with pytest.raises(QueueFullError):
        await scheduler.submit(job)


async def test_a_limit_is_a_full_queue_if_short_jobs_got_in_between_the_listings(cluster):
    shims, scheduler, job = as_the_only_client(cluster)
    limit = f"printf '%s\\n' AssocMaxSubmitJobLimit {shlex.quote(POLICY)} >&2; exit 1"
    shims.replace("sbatch", f'[[ $* == *--job-name=unlisted* ]] && {{ real "$@"; exit; }}; {limit}')
    # The second listing is the last before the second try, and the third is the one after it.
    gate = '(($(wc -l <"$here/squeue.calls") != 3)) || while [[ -d $here && ! -e $here/go ]]; do sleep 0.1; done'
    shims.replace("squeue", f'{gate}; real "$@" --name={cluster.folder.name}')
    turned_away = asyncio.create_task(scheduler.submit(job))
    await until(lambda: shims.calls("squeue") == 3)
    await scheduler.submit(cluster.job("true", name="unlisted"))
    (shims.folder / "go").touch()
    with pytest.raises(QueueFullError):
        await turned_away


async def test_a_limit_that_others_jobs_fill_is_a_full_queue(cluster):
    shims, scheduler, job = as_the_only_client(cluster)
    shims.fail("sbatch", f"sbatch: error: AssocGrpSubmitJobsLimit\n{POLICY}")
    with pytest.raises(QueueFullError, match="if this lasts, check `account`"):
        await scheduler.submit(job)
    shims.fail("sbatch", "sbatch: error: Slurm job queue full, sleeping and retrying", code=124)
    with pytest.raises(QueueFullError):
        await scheduler.submit(job)


@pytest.mark.parametrize(
    "words", ["Rate limit exceeded, please retry later", "Controller is in standby mode, try a different controller"]
)
async def test_a_request_that_the_controller_drops_is_sent_again(cluster, words):
    shims = Shims(cluster)
    shims.fail("sbatch", FAILED + words, times=2)
    assert (await shims.connect().run(cluster.job("true"))).outcome is Outcome.SUCCEEDED


@pytest.mark.parametrize("where", ["SLURM_VERSION", "slurm-wlm"], ids=["controller", "commands"])
async def test_a_slurm_that_is_too_old_is_refused_before_any_submit(cluster, where):
    shims = Shims(cluster)
    shims.replace("scontrol", f"""real "$@" | sed -E '/^{where}/s/[0-9.]+$/19.05.8/'""")
    shims.restore("sbatch")
    with pytest.raises(SetupError, match=r"19\.05\.8 is too old.*20\.02"):
        await shims.connect().submit(cluster.job("true"))
    assert shims.calls("sbatch") == 0
